/* The choice of copy_engine, and the failure contract on it. */
#include <chorale/front.h>
#include <chorale_channel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/engines/ce_fixture.h"

TestSuite(engine_choice, .init = fixture_open, .timeout = 60);
TestSuite(engine_faults, .init = fixture_open, .timeout = 60);

static int count_shared_mappings(void)
{
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    cr_assert(maps);
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "memfd:chorale ") != NULL;
    fclose(maps);
    return count;
}

/* A rank pins three ranges: its own flags, the peer_flags at its peer, and its peer's
 * rank_flags. */
Test(engine_choice, failure_to_pin_any_flags_leaves_no_mapping)
{
    for (int passes = 0; passes < 3; passes++) {
        engines_pinnings_left = passes;
        fixture_join(2, "copy_engine");
        fixture_expect_transport("cuda_ipc");
        fixture_destroy();
        cr_assert_eq(count_shared_mappings(), 0, "after %d pinnings", passes);
    }
}

Test(engine_choice, ranks_of_one_process_do_not_get_it_unless_it_is_named)
{
    fixture.shares_a_gpu = engines_lack_mps = true;
    fixture_join(2, "^tcp");
    fixture_expect_transport("cuda_ipc");
    fixture_destroy();
}

Test(engine_choice, all_ranks_fall_back_if_one_has_no_stream_waits)
{
    engines_lacking_ordinal = 1;
    fixture_join(3, "copy_engine");
    fixture_expect_transport("cuda_ipc");
    cr_assert_eq(fixture_count_in_log("not using copy_engine"), 3);
    cr_assert_eq(fixture_count_in_log("GPU 1 has no 64-bit stream waits"), 1);
    fixture_destroy();
}

Test(engine_choice, ranks_on_a_network_fall_back)
{
    fixture_join(2, "tcp,copy_engine");
    fixture_expect_transport("tcp");
    cr_assert_eq(fixture_count_in_log("not using copy_engine: some ranks are linked by a network"),
                 2);
    fixture_destroy();
}

Test(engine_choice, channels_follow_their_communicator)
{
    chorale_channel *channels[2];
    chorale_channel_handle handle;
    ce_fixture_begin(2);
    for (int rank = 0; rank < 2; rank++)
        SUCCEEDS(chorale_channel_open(ce_fixture.buffers[rank], HALF_BYTES, !rank, 0,
                                      fixture.comms[rank], &channels[rank]));
    for (int rank = 0; rank < 2; rank++) {
        SUCCEEDS(chorale_channel_describe(channels[rank], &handle));
        cr_assert_eq(handle.path, CHORALE_PATH_COPY_ENGINE);
    }
    for (int rank = 0; rank < 2; rank++)
        chorale_channel_close(channels[rank]);
    ce_fixture_end();
}

static void expect_mismatch(struct call_case call, struct call_case odd, const char *words)
{
    ce_fixture_begin(3);
    for (int rank = 0; rank < fixture.size; rank++)
        call_case_enqueue(rank == 2 ? odd : call, rank);
    for (int rank = 0; rank < fixture.size; rank++) {
        ce_fixture_expect_failure(rank, CHORALE_ERR_MISMATCH, words);
        cr_assert(ce_fixture_is_held(rank));
        ce_fixture_expect_unchanged(rank);
    }
    ce_fixture_abort();
}

Test(engine_faults, a_mismatch_of_counts_holds_all_and_writes_nothing)
{
    expect_mismatch((struct call_case){ALLGATHER, 5000, .type = CHORALE_UINT8},
                    (struct call_case){ALLGATHER, 5001, .type = CHORALE_UINT8}, "count 5001");
}

Test(engine_faults, a_mismatch_of_a_large_and_a_small_sum_is_named)
{
    expect_mismatch((struct call_case){ALLREDUCE, 7000, .type = CHORALE_FLOAT32},
                    (struct call_case){ALLREDUCE, 8, .type = CHORALE_FLOAT32}, "count 7000");
}

/* Each waits for the other, so only the control threads can detect it. */
Test(engine_faults, a_mismatch_in_which_nothing_is_sent_is_named)
{
    ce_fixture_begin(2);
    for (int rank = 0; rank < fixture.size; rank++)
        call_case_enqueue((struct call_case){GATHER, 64, CHORALE_UINT8, .root = rank}, rank);
    ce_fixture_expect_failure(0, CHORALE_ERR_MISMATCH, "root 1");
    ce_fixture_abort();
}

Test(engine_faults, a_mismatch_in_which_nothing_is_received_is_named)
{
    ce_fixture_begin(2);
    for (int rank = 0; rank < fixture.size; rank++)
        call_case_enqueue((struct call_case){SCATTER, 64, CHORALE_UINT8, .root = rank}, rank);
    ce_fixture_expect_failure(0, CHORALE_ERR_MISMATCH, "root 1");
    ce_fixture_abort();
}

Test(engine_faults, a_mismatch_of_variable_counts_is_named)
{
    ce_fixture_begin(2);
    for (int rank = 0; rank < fixture.size; rank++)
        SUCCEEDS(chorale_alltoallv(ce_fixture.buffers[rank] + HALF_BYTES, (size_t[]){70, 70}, NULL,
                                   ce_fixture.buffers[rank], (size_t[]){70 + (size_t)rank, 70},
                                   NULL, CHORALE_UINT8, fixture.comms[rank],
                                   ce_fixture.streams[rank]));
    ce_fixture_expect_failure(1, CHORALE_ERR_MISMATCH, "a part of 71 bytes");
    ce_fixture_expect_unchanged(1);
    ce_fixture_abort();
}

static void send_to_1(size_t bytes)
{
    SUCCEEDS(chorale_send(ce_fixture.buffers[0], bytes, CHORALE_UINT8, 1, fixture.comms[0],
                          ce_fixture.streams[0]));
}

static void receive_from_0(size_t bytes)
{
    SUCCEEDS(chorale_recv(ce_fixture.buffers[1], bytes, CHORALE_UINT8, 0, fixture.comms[1],
                          ce_fixture.streams[1]));
}

Test(engine_faults, a_mismatch_of_transfer_sizes_is_named)
{
    ce_fixture_begin(2);
    send_to_1(1000);
    receive_from_0(999);
    ce_fixture_expect_failure(1, CHORALE_ERR_MISMATCH, "sent 1000 bytes");
    cr_assert(ce_fixture_is_held(1));
    ce_fixture_expect_unchanged(1);
    ce_fixture_abort();
}

Test(engine_faults, a_replay_counts_as_a_call)
{
    const struct call_case sum = {ALLREDUCE, 10, .type = CHORALE_FLOAT32};
    ce_fixture_begin(2);
    ce_fixture_begin_capture(0);
    call_case_enqueue(sum, 0);
    CUgraphExec graph = ce_fixture_end_capture(0);
    for (int i = 0; i < 3; i++) {
        cr_assert_eq(cuGraphLaunch(graph, ce_fixture.streams[0]), CUDA_SUCCESS);
        call_case_enqueue((struct call_case){ALLREDUCE, 10 + (i == 2), .type = CHORALE_FLOAT32}, 1);
    }
    ce_fixture_expect_failure(0, CHORALE_ERR_MISMATCH, "(count 10, float32, sum) as call 3");
    ce_fixture_abort();
}

Test(engine_faults, a_late_rank_is_named_and_may_still_come)
{
    const struct call_case sum = {ALLREDUCE, 3000, .type = CHORALE_UINT32};
    setenv("CHORALE_WARN_AFTER", "200ms", 1);
    ce_fixture_begin(3);
    call_case_enqueue(sum, 0);
    call_case_enqueue(sum, 2);
    for (int i = 0; i < 5000 && fixture_count_in_log("has waited") < 2; i++)
        usleep(1000);
    cr_assert_eq(fixture_count_in_log(" s for rank 1 "), 2);
    cr_assert_eq(fixture_count_in_log(" in allreduce(count 3000, uint32, sum)"), 2);
    call_case_enqueue(sum, 1);
    call_case_expect(sum);
    ce_fixture_check("a late call");
    ce_fixture_end();
}

Test(engine_faults, a_timeout_names_the_absent_receiver_and_holds_the_stream)
{
    setenv("CHORALE_TIMEOUT", "1", 1);
    ce_fixture_begin(2);
    setenv("CHORALE_TIMEOUT", "20", 1);
    send_to_1(5000);
    ce_fixture_expect_failure(0, CHORALE_ERR_TIMEOUT, "for rank 1");
    ce_fixture_expect_failure(0, CHORALE_ERR_TIMEOUT, "in a send of 5000 bytes");
    cr_assert(ce_fixture_is_held(0));
    ce_fixture_abort();
}

Test(engine_faults, a_stream_that_stays_held_ends_the_process, .exit_code = 1)
{
    setenv("CHORALE_HOLD_TIMEOUT", "100ms", 1);
    ce_fixture_begin(2);
    send_to_1(1000);
    receive_from_0(999);
    sleep(10);
}

Test(engine_faults, an_abort_ends_every_queued_wait_and_later_replays)
{
    ce_fixture_begin(3);
    ce_fixture_begin_capture(0);
    call_case_enqueue((struct call_case){ALLTOALL, 9000, .type = CHORALE_UINT8}, 0);
    CUgraphExec graph = ce_fixture_end_capture(0);
    for (enum collective kind = 0; kind < KINDS; kind++)
        call_case_enqueue((struct call_case){kind, 9000, .type = CHORALE_UINT8}, 0);
    send_to_1(9000);
    cr_assert(ce_fixture_is_held(0));
    SUCCEEDS(chorale_comm_revoke(fixture.comms[0]));
    cr_assert_eq(cuGraphLaunch(graph, ce_fixture.streams[0]), CUDA_SUCCESS);
    cr_assert_not(ce_fixture_is_held(0));
    ce_fixture_expect_failure(0, CHORALE_ERR_ABORTED, "");
    ce_fixture_expect_failure(2, CHORALE_ERR_PEER, "rank 0");
    ce_fixture_abort();
}

/* Once released, rank 0 overwrites the two pieces that rank 1 has not read, and sets both flags. */
static void expect_no_false_result(bool has_begun)
{
    const struct call_case scatter = {SCATTER, 2 * SLOT_BYTES, .type = CHORALE_UINT8};
    ce_fixture_begin(2);
    for (int i = 0; i < 4; i++) /* so that old signatures would pass */
        call_case_enqueue(scatter, i % 2);
    engines_settle();
    engines_pause(0, !has_begun);
    engines_pause(1, true);
    call_case_enqueue(scatter, 0);
    call_case_enqueue(scatter, 0);
    call_case_enqueue(scatter, 1);
    engines_settle();
    SUCCEEDS(chorale_comm_revoke(fixture.comms[0]));
    engines_pause(0, false);
    cr_assert_not(ce_fixture_is_held(0));
    engines_pause(1, false);
    cr_assert(ce_fixture_is_held(1));
    ce_fixture_expect_failure(1, CHORALE_ERR_PEER, "rank 0");
    ce_fixture_abort();
}

Test(engine_faults, what_an_aborted_rank_still_sends_is_no_result)
{
    expect_no_false_result(true);
}

Test(engine_faults, a_call_that_begins_after_its_abort_gives_no_result)
{
    expect_no_false_result(false);
}

/* Rank 1 has checked the signature and has two pieces. The other two come after the abort. */
static void expect_no_false_rest(bool is_collective)
{
    ce_fixture_begin(2);
    engines_pause(1, true);
    if (is_collective) {
        for (int rank = 0; rank < 2; rank++)
            call_case_enqueue((struct call_case){SCATTER, 4 * SLOT_BYTES, .type = CHORALE_UINT8},
                              rank);
    } else {
        send_to_1(4 * SLOT_BYTES);
        receive_from_0(4 * SLOT_BYTES);
    }
    engines_settle();
    engines_pause(0, true);
    engines_pause(1, false);
    cr_assert(ce_fixture_is_held(1));
    SUCCEEDS(chorale_comm_revoke(fixture.comms[0]));
    engines_pause(0, false);
    cr_assert(ce_fixture_is_held(1));
    ce_fixture_abort();
}

Test(engine_faults, a_transfer_that_has_passed_its_check_is_held_if_its_sender_aborts)
{
    expect_no_false_rest(false);
}

Test(engine_faults, a_collective_that_has_passed_its_check_is_held_if_its_root_aborts)
{
    expect_no_false_rest(true);
}

Test(engine_faults, a_rank_that_has_finished_may_leave_before_its_data_is_read)
{
    ce_fixture_begin(2);
    send_to_1(2 * SLOT_BYTES);
    cr_assert_not(ce_fixture_is_held(0));
    SUCCEEDS(chorale_comm_leave(fixture.comms[0]));
    receive_from_0(2 * SLOT_BYTES);
    cr_assert_not(ce_fixture_is_held(1));
    cr_assert_arr_eq(ce_fixture.buffers[1], ce_fixture.buffers[0], 2 * SLOT_BYTES);
    ce_fixture_abort();
}
