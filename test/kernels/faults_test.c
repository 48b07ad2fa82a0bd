/* What each kernel does about a mismatch, a refused call, an absent rank and an abort. */
#include <stdlib.h>
#include <time.h>

#include "test/kernels/calls.h"

TestSuite(faults, .timeout = TEST_SECONDS);

static const struct {
    struct setup setup;
    const char *kernel;
} collective_cases[] = {
    {{2, PACKETS, .blocks = 1}, "common_packets_2"},
    {{2, INTRANODE, .blocks = 1}, "intranode_2"},
    {{2, PIPELINE, .blocks = 1}, "pipeline"},
    {{2, INTRANODE, .blocks = 1, .registers = true}, "intranode_2"},
    {{2, PIPELINE, .blocks = 1, .registers = true}, "pipeline"},
    {{2, PACKETS, .blocks = 1, .ranks_per_node = 1, .slot_bytes = "16k"}, "stepwise"},
    {{3, PACKETS, .blocks = 1, .ranks_per_node = 2, .slot_bytes = "16k"}, "stepwise"},
    {{2, PIPELINE, .blocks = 1, .ranks_per_node = 1}, "pipeline"},
    {{3, PIPELINE, .blocks = 1, .ranks_per_node = 2}, "pipeline"}};

/* Rank 0 sends so many messages to rank 1. */
#define MAX_MESSAGES 129
static const struct transfer_case {
    enum path path;
    size_t count, bytes;
    const char *kernels;
} transfer_cases[] = {{PACKETS, 1, 2000, "aligned_small_transfers_4"},
                      {PACKETS, 2, 2000, "transfers_16"},
                      {INTRANODE, 1, 2000, "transfers_16"},
                      {PACKETS, MAX_MESSAGES, 2000, "(store_words )+run_transfers"}};

static struct call prepare_allreduce(void)
{
    return call_prepare((struct call){ALLREDUCE, 2000, CHORALE_FLOAT32, CHORALE_SUM});
}

static void join_with_messages(const struct transfer_case *with, struct message *messages)
{
    ranks_join((struct setup){2, with->path, .blocks = 1});
    for (size_t i = 0; i < with->count; i++)
        messages[i] = (struct message){0, 1, with->bytes};
    messages_prepare(messages, with->count);
}

static void expect_held(int rank)
{
    ranks_run_a_while();
    cr_assert(launches_are_pending(ranks.streams[rank]), "rank %d's stream has gone on", rank);
}

/* No output may be written, even once the stream goes on. */
static void expect_held_until_revoked(int rank)
{
    expect_held(rank);
    for (int each = 0; each < ranks.size; each++)
        ASSERT_OK(chorale_comm_revoke(ranks.comms[each]));
    ranks_finish(rank);
    ranks_compare(rank);
}

Test(faults, mismatched_collective_is_named_and_holds_the_stream)
{
    for (size_t i = 0; i < LENGTH(collective_cases); i++) {
        ranks_join(collective_cases[i].setup);
        struct call call = prepare_allreduce();
        for (int rank = 0; rank < ranks.size; rank++) {
            call.op = rank ? CHORALE_AVG : CHORALE_SUM;
            ASSERT_OK(call_make(&call, rank));
            ranks_expect_kernels(rank, collective_cases[i].kernel);
        }
        ranks_expect_failure(0, CHORALE_ERR_MISMATCH, "avg");
        expect_held_until_revoked(0);
        ranks_abort();
    }
}

Test(faults, late_root_finds_the_mismatch_with_one_that_has_run_ahead)
{
    ranks_join((struct setup){2, PACKETS, .blocks = 1});
    struct call call = call_prepare((struct call){BROADCAST, 100, CHORALE_FLOAT32});
    ASSERT_OK(call_make(&call, 0));
    ranks_finish(0);
    call.root = 1;
    ASSERT_OK(call_make(&call, 1));
    expect_held(1);
    ranks_expect_failure(1, CHORALE_ERR_MISMATCH, "root 1");
    ranks_abort();
}

/* The aborted receive takes one block, and the send behind it two. */
Test(faults, no_block_sends_what_follows_an_aborted_call)
{
    struct message messages[] = {{1, 0, 100}, {0, 1, 40000}};
    ranks_join((struct setup){2, PACKETS});
    messages_prepare(messages, LENGTH(messages));
    for (size_t i = 0; i < LENGTH(messages); i++)
        messages_make(&messages[i], 1, 0);
    messages_make(&messages[1], 1, 1);
    expect_held(0);
    ranks_abort_quietly(0);
    expect_held(1);
    ranks_compare(1);
    ranks_abort();
}

/* PyTorch aborts a communicator whose call has timed out, while other ranks may be idle. */
Test(faults, leaving_in_mid_call_fails_only_a_rank_that_goes_on_to_wait)
{
    for (size_t i = 0; i < 3; i++) {
        ranks_join(collective_cases[(size_t[]){0, 3, 7}[i]].setup);
        struct call call = prepare_allreduce();
        call_repeat(&call, ".*");
        ranks_check();
        call = prepare_allreduce();
        ASSERT_OK(call_make(&call, 0));
        expect_held(0);
        ranks_abort_quietly(0);
        nanosleep(&(struct timespec){.tv_nsec = 300000000}, NULL);
        ASSERT_OK(chorale_comm_status(ranks.comms[1]));
        for (int queued = 0; queued < 2; queued++)
            ASSERT_OK(call_make(&call, 1));
        ranks_expect_failure(1, CHORALE_ERR_PEER, "rank 0 (");
        expect_held(1);
        ranks_abort();
    }
}

/* The second size goes through the eager ring, where the receiver is not waiting. */
Test(faults, mismatched_message_is_named_and_holds_the_stream)
{
    for (size_t i = 0; i < 2 * LENGTH(transfer_cases); i++) {
        const struct transfer_case *with = &transfer_cases[i / 2];
        struct message messages[MAX_MESSAGES];
        join_with_messages(with, messages);
        messages_make(messages, with->count, 1);
        ranks_expect_kernels(1, with->kernels);
        messages[0].bytes = i % 2 ? 8 : 1992;
        messages_make(messages, 1, 0);
        ranks_expect_failure(1, CHORALE_ERR_MISMATCH, i % 2 ? "sent 8 bytes" : "sent 1992 bytes");
        expect_held_until_revoked(1);
        ranks_abort();
    }
}

static void refuse_collective(int rank)
{
    struct call call = prepare_allreduce();
    call.op = CHORALE_BXOR; /* not for floats */
    cr_assert_eq(call_make(&call, rank), CHORALE_ERR_ARGUMENT);
    ranks_expect_kernels(rank, "skip");
}

Test(faults, refused_collective_is_harmless_only_if_all_refuse_it)
{
    for (size_t i = 0; i < LENGTH(collective_cases); i++) {
        ranks_join(collective_cases[i].setup);
        for (int rank = 0; rank < ranks.size; rank++)
            refuse_collective(rank);
        struct call call = prepare_allreduce();
        call_repeat(&call, collective_cases[i].kernel);
        ranks_check();

        refuse_collective(0);
        call = prepare_allreduce();
        for (int rank = 0; rank < ranks.size; rank++)
            ASSERT_OK(call_make(&call, rank));
        ranks_expect_failure(1, CHORALE_ERR_MISMATCH, "");
        expect_held_until_revoked(1);
        ranks_abort();
    }
}

/* Rank 0's send, or rank 1's receive. */
static void refuse_transfer(int rank)
{
    chorale_comm *comm = ranks.comms[rank];
    cr_assert_eq(rank ? chorale_recv(NULL, 1, CHORALE_UINT8, 0, comm, ranks.streams[rank])
                      : chorale_send(NULL, 1, CHORALE_UINT8, 1, comm, ranks.streams[rank]),
                 CHORALE_ERR_ARGUMENT);
    ranks_expect_kernels(rank, "add_refusals");
}

Test(faults, refused_transfer_is_harmless_only_if_both_ends_refuse_it)
{
    for (enum path path = PACKETS; path <= INTRANODE; path++) {
        struct message message = {0, 1, 100};
        ranks_join((struct setup){2, path, .blocks = 1});
        refuse_transfer(0);
        refuse_transfer(1);
        messages_queue(&message, 1, path == PACKETS ? "eager_transfers_4" : "transfers_16");
        ranks_check();

        refuse_transfer(0);
        messages_prepare(&message, 1);
        for (int rank = 0; rank < ranks.size; rank++)
            messages_make(&message, 1, rank);
        ranks_expect_failure(1, CHORALE_ERR_MISMATCH, "refused");
        expect_held_until_revoked(1);
        ranks_abort();
    }
}

/* The call that is queued behind must end too. */
Test(faults, abort_ends_collectives_that_wait_for_an_absent_rank)
{
    for (size_t i = 0; i < LENGTH(collective_cases); i++) {
        ranks_join(collective_cases[i].setup);
        struct call call = prepare_allreduce();
        for (int queued = 0; queued < 2; queued++) {
            ASSERT_OK(call_make(&call, 0));
            ranks_expect_kernels(0, collective_cases[i].kernel);
        }
        expect_held_until_revoked(0);
        ranks_expect_failure(0, CHORALE_ERR_ABORTED, "");
        ranks_abort();
    }
}

/* The last receive is skipped, although its message has come. */
Test(faults, abort_ends_receives_that_wait_for_an_absent_rank)
{
    for (size_t i = 0; i < LENGTH(transfer_cases); i++) {
        const struct transfer_case *with = &transfer_cases[i];
        struct message messages[MAX_MESSAGES], to_itself = {1, 1, 100};
        join_with_messages(with, messages);
        messages_prepare(&to_itself, 1);
        messages_make(messages, with->count, 1);
        ranks_expect_kernels(1, with->kernels);
        messages_make(&to_itself, 1, 1);
        expect_held_until_revoked(1);
        ranks_abort();
    }
}

/* Rank 0 offers its buffer and aborts, and only then does rank 1's kernel start. That kernel
 * must neither write the buffer nor finish with what it finds there. */
static void abort_before_the_peer_starts(void)
{
    launches_pause(ranks.streams[1], true);
    ranks_run_a_while();
    ranks_abort_quietly(0);
    launches_pause(ranks.streams[1], false);
    ranks_expect_failure(1, CHORALE_ERR_PEER, "rank 0 (");
    expect_held(1);
    ranks_compare(0);
    ranks_abort();
}

Test(faults, late_peer_leaves_the_buffers_of_an_aborted_collective_alone)
{
    for (enum path path = INTRANODE; path <= PIPELINE; path++) {
        ranks_join((struct setup){2, path, .blocks = 1, .registers = true});
        struct call call = prepare_allreduce();
        for (int rank = 0; rank < ranks.size; rank++)
            ASSERT_OK(call_make(&call, rank));
        abort_before_the_peer_starts();
    }
}

/* Both ranks of a node have gone direct, and wait for the other node. Rank 0's abort must not have
 * to wait for rank 1's, and rank 1 must not take what it has for a result. */
static void abort_beside_a_waiting_peer(bool has_failed)
{
    ranks_run_a_while();
    ranks_abort_quietly(0);
    if (!has_failed)
        ranks_expect_failure(1, CHORALE_ERR_PEER, "rank 0 (");
    expect_held(1);
    ranks_compare(0);
    ranks_abort();
}

Test(faults, peer_that_waits_for_the_network_lets_go_of_an_aborted_collective)
{
    for (int mismatches = 0; mismatches < 2; mismatches++) {
        ranks_join(
            (struct setup){4, PIPELINE, .blocks = 1, .ranks_per_node = 2, .registers = true});
        struct call call = call_prepare((struct call){ALLREDUCE, 8000, CHORALE_FLOAT32});
        for (int rank = 0; rank < (mismatches ? 4 : 2); rank++) {
            call.op = rank < 2 ? CHORALE_SUM : CHORALE_AVG;
            ASSERT_OK(call_make(&call, rank));
        }
        if (mismatches)
            ranks_expect_failure(1, CHORALE_ERR_MISMATCH, "avg");
        abort_beside_a_waiting_peer(mismatches);
    }
}

Test(faults, late_peer_does_not_read_the_buffer_of_an_aborted_send)
{
    struct message message = {0, 1, 40000};
    ranks_join((struct setup){2, PACKETS, .blocks = 1, .registers = true});
    messages_prepare(&message, 1);
    for (int rank = 0; rank < ranks.size; rank++)
        messages_make(&message, 1, rank);
    abort_before_the_peer_starts();
}

Test(faults, timeout_names_the_absent_rank)
{
    setenv("CHORALE_TIMEOUT", "1", 1);
    for (enum path path = PACKETS; path <= PIPELINE; path++) {
        ranks_join((struct setup){2, path, .blocks = 1});
        struct call call = prepare_allreduce();
        ASSERT_OK(call_make(&call, 0));
        ranks_expect_failure(0, CHORALE_ERR_TIMEOUT, "for rank 1");
        ranks_abort();
    }
    struct message message = {0, 1, 40000};
    ranks_join((struct setup){2, PACKETS, .blocks = 1});
    messages_prepare(&message, 1);
    messages_make(&message, 1, 0);
    ranks_expect_failure(0, CHORALE_ERR_TIMEOUT, "for rank 1");
    ranks_abort();
}
