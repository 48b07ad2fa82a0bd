/* The choice of copy_engine, and the failure contract on it. */
#include <chorale/front.h>
#include <chorale_channel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/engines/bench.h"

TestSuite(engine_choice, .init = rig_open, .timeout = 60);
TestSuite(engine_faults, .init = rig_open, .timeout = 60);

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

/* Its own bells, its peer's porch, and its peer's board. */
Test(engine_choice, failure_to_pin_any_bells_leaves_no_mapping)
{
    for (int passes = 0; passes < 3; passes++) {
        engines_pinnings_left = passes;
        rig_join(2, "copy_engine");
        rig_expect_transport("cuda_ipc");
        rig_destroy();
        cr_assert_eq(count_shared_mappings(), 0, "after %d pinnings", passes);
    }
}

Test(engine_choice, ranks_of_one_process_do_not_get_it_unless_it_is_named)
{
    rig.shares_a_gpu = engines_lack_mps = true;
    rig_join(2, "^tcp");
    rig_expect_transport("cuda_ipc");
    rig_destroy();
}

Test(engine_choice, all_ranks_fall_back_if_one_has_no_stream_waits)
{
    engines_lacking_ordinal = 1;
    rig_join(3, "copy_engine");
    rig_expect_transport("cuda_ipc");
    cr_assert_eq(rig_count_in_log("not using copy_engine"), 3);
    cr_assert_eq(rig_count_in_log("GPU 1 has no 64-bit stream waits"), 1);
    rig_destroy();
}

Test(engine_choice, ranks_on_a_network_fall_back)
{
    rig_join(2, "tcp,copy_engine");
    rig_expect_transport("tcp");
    cr_assert_eq(rig_count_in_log("not using copy_engine: some ranks are linked by a network"), 2);
    rig_destroy();
}

Test(engine_choice, channels_follow_their_communicator)
{
    chorale_channel *channels[2];
    chorale_channel_handle handle;
    bench_begin(2);
    for (int rank = 0; rank < 2; rank++)
        SUCCEEDS(chorale_channel_open(bench.buffers[rank], HALF_BYTES, !rank, 0, rig.comms[rank],
                                      &channels[rank]));
    for (int rank = 0; rank < 2; rank++) {
        SUCCEEDS(chorale_channel_describe(channels[rank], &handle));
        cr_assert_eq(handle.path, CHORALE_PATH_COPY_ENGINE);
    }
    for (int rank = 0; rank < 2; rank++)
        chorale_channel_close(channels[rank]);
    bench_end();
}

static void expect_mismatch(struct piece piece, struct piece odd, const char *words)
{
    bench_begin(3);
    for (int rank = 0; rank < rig.size; rank++)
        piece_call(rank == 2 ? odd : piece, rank);
    for (int rank = 0; rank < rig.size; rank++) {
        bench_expect_failure(rank, CHORALE_ERR_MISMATCH, words);
        cr_assert(bench_is_held(rank));
        bench_expect_unchanged(rank);
    }
    bench_abort();
}

Test(engine_faults, a_mismatch_of_counts_holds_all_and_writes_nothing)
{
    expect_mismatch((struct piece){ALLGATHER, 5000, .type = CHORALE_UINT8},
                    (struct piece){ALLGATHER, 5001, .type = CHORALE_UINT8}, "count 5001");
}

Test(engine_faults, a_mismatch_of_a_large_and_a_small_sum_is_named)
{
    expect_mismatch((struct piece){ALLREDUCE, 7000, .type = CHORALE_FLOAT32},
                    (struct piece){ALLREDUCE, 8, .type = CHORALE_FLOAT32}, "count 7000");
}

/* Each waits for the other, so only the control threads can tell. */
Test(engine_faults, a_mismatch_in_which_nothing_is_sent_is_named)
{
    bench_begin(2);
    for (int rank = 0; rank < rig.size; rank++)
        piece_call((struct piece){GATHER, 64, CHORALE_UINT8, .root = rank}, rank);
    bench_expect_failure(0, CHORALE_ERR_MISMATCH, "root 1");
    bench_abort();
}

Test(engine_faults, a_mismatch_in_which_nothing_is_received_is_named)
{
    bench_begin(2);
    for (int rank = 0; rank < rig.size; rank++)
        piece_call((struct piece){SCATTER, 64, CHORALE_UINT8, .root = rank}, rank);
    bench_expect_failure(0, CHORALE_ERR_MISMATCH, "root 1");
    bench_abort();
}

Test(engine_faults, a_mismatch_of_listed_parts_is_named)
{
    bench_begin(2);
    for (int rank = 0; rank < rig.size; rank++)
        SUCCEEDS(chorale_alltoallv(bench.buffers[rank] + HALF_BYTES, (size_t[]){70, 70}, NULL,
                                   bench.buffers[rank], (size_t[]){70 + (size_t)rank, 70}, NULL,
                                   CHORALE_UINT8, rig.comms[rank], bench.streams[rank]));
    bench_expect_failure(1, CHORALE_ERR_MISMATCH, "a part of 71 bytes");
    bench_expect_unchanged(1);
    bench_abort();
}

static void send_to_1(size_t bytes)
{
    SUCCEEDS(
        chorale_send(bench.buffers[0], bytes, CHORALE_UINT8, 1, rig.comms[0], bench.streams[0]));
}

static void receive_from_0(size_t bytes)
{
    SUCCEEDS(
        chorale_recv(bench.buffers[1], bytes, CHORALE_UINT8, 0, rig.comms[1], bench.streams[1]));
}

Test(engine_faults, a_mismatch_of_transfer_sizes_is_named)
{
    bench_begin(2);
    send_to_1(1000);
    receive_from_0(999);
    bench_expect_failure(1, CHORALE_ERR_MISMATCH, "sent 1000 bytes");
    cr_assert(bench_is_held(1));
    bench_expect_unchanged(1);
    bench_abort();
}

Test(engine_faults, a_replay_counts_as_a_call)
{
    const struct piece sum = {ALLREDUCE, 10, .type = CHORALE_FLOAT32};
    bench_begin(2);
    bench_begin_capture(0);
    piece_call(sum, 0);
    CUgraphExec graph = bench_end_capture(0);
    for (int i = 0; i < 3; i++) {
        cr_assert_eq(cuGraphLaunch(graph, bench.streams[0]), CUDA_SUCCESS);
        piece_call((struct piece){ALLREDUCE, 10 + (i == 2), .type = CHORALE_FLOAT32}, 1);
    }
    bench_expect_failure(0, CHORALE_ERR_MISMATCH, "(count 10, float32, sum) as call 3");
    bench_abort();
}

Test(engine_faults, a_late_rank_is_named_and_may_still_come)
{
    const struct piece sum = {ALLREDUCE, 3000, .type = CHORALE_UINT32};
    setenv("CHORALE_WARN_AFTER", "200ms", 1);
    bench_begin(3);
    piece_call(sum, 0);
    piece_call(sum, 2);
    for (int i = 0; i < 5000 && rig_count_in_log("has waited") < 2; i++)
        usleep(1000);
    cr_assert_eq(rig_count_in_log(" s for rank 1 "), 2);
    cr_assert_eq(rig_count_in_log(" in allreduce(count 3000, uint32, sum)"), 2);
    piece_call(sum, 1);
    piece_expect(sum);
    bench_check("a late call");
    bench_end();
}

Test(engine_faults, a_timeout_names_the_absent_receiver_and_holds_the_stream)
{
    setenv("CHORALE_TIMEOUT", "1", 1);
    bench_begin(2);
    setenv("CHORALE_TIMEOUT", "20", 1);
    send_to_1(5000);
    bench_expect_failure(0, CHORALE_ERR_TIMEOUT, "for rank 1");
    bench_expect_failure(0, CHORALE_ERR_TIMEOUT, "in a send of 5000 bytes");
    cr_assert(bench_is_held(0));
    bench_abort();
}

Test(engine_faults, a_stream_that_stays_held_ends_the_process, .exit_code = 1)
{
    setenv("CHORALE_HOLD_TIMEOUT", "100ms", 1);
    bench_begin(2);
    send_to_1(1000);
    receive_from_0(999);
    sleep(10);
}

Test(engine_faults, an_abort_ends_every_queued_wait_and_later_replays)
{
    bench_begin(3);
    bench_begin_capture(0);
    piece_call((struct piece){ALLTOALL, 9000, .type = CHORALE_UINT8}, 0);
    CUgraphExec graph = bench_end_capture(0);
    for (enum collective kind = 0; kind < KINDS; kind++)
        piece_call((struct piece){kind, 9000, .type = CHORALE_UINT8}, 0);
    send_to_1(9000);
    cr_assert(bench_is_held(0));
    SUCCEEDS(chorale_comm_revoke(rig.comms[0]));
    cr_assert_eq(cuGraphLaunch(graph, bench.streams[0]), CUDA_SUCCESS);
    cr_assert_not(bench_is_held(0));
    bench_expect_failure(0, CHORALE_ERR_ABORTED, "");
    bench_expect_failure(2, CHORALE_ERR_PEER, "rank 0");
    bench_abort();
}

/* Once released, rank 0 overwrites the two pieces that rank 1 has not read, and rings for both. */
static void expect_no_false_result(bool has_begun)
{
    const struct piece scatter = {SCATTER, 2 * SLOT_BYTES, .type = CHORALE_UINT8};
    bench_begin(2);
    for (int i = 0; i < 4; i++) /* so that old stamps would pass */
        piece_call(scatter, i % 2);
    engines_settle();
    engines_pause(0, !has_begun);
    engines_pause(1, true);
    piece_call(scatter, 0);
    piece_call(scatter, 0);
    piece_call(scatter, 1);
    engines_settle();
    SUCCEEDS(chorale_comm_revoke(rig.comms[0]));
    engines_pause(0, false);
    cr_assert_not(bench_is_held(0));
    engines_pause(1, false);
    cr_assert(bench_is_held(1));
    bench_expect_failure(1, CHORALE_ERR_PEER, "rank 0");
    bench_abort();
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
    bench_begin(2);
    engines_pause(1, true);
    if (is_collective) {
        for (int rank = 0; rank < 2; rank++)
            piece_call((struct piece){SCATTER, 4 * SLOT_BYTES, .type = CHORALE_UINT8}, rank);
    } else {
        send_to_1(4 * SLOT_BYTES);
        receive_from_0(4 * SLOT_BYTES);
    }
    engines_settle();
    engines_pause(0, true);
    engines_pause(1, false);
    cr_assert(bench_is_held(1));
    SUCCEEDS(chorale_comm_revoke(rig.comms[0]));
    engines_pause(0, false);
    cr_assert(bench_is_held(1));
    bench_abort();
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
    bench_begin(2);
    send_to_1(2 * SLOT_BYTES);
    cr_assert_not(bench_is_held(0));
    SUCCEEDS(chorale_comm_leave(rig.comms[0]));
    receive_from_0(2 * SLOT_BYTES);
    cr_assert_not(bench_is_held(1));
    cr_assert_arr_eq(bench.buffers[1], bench.buffers[0], 2 * SLOT_BYTES);
    bench_abort();
}
