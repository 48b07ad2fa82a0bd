/* Calls over copy_engine give the reference's bits, and change nothing else. */
#include <stdlib.h>
#include <string.h>

#include "lib/base.h"
#include "test/engines/bench.h"
#include "test/support/reference.h"

TestSuite(engine_calls, .init = rig_open, .timeout = 60);

static void run_every_kind(int size)
{
    static const size_t counts[] = {0, 1, 257, 625, 1301};
    bench_begin(size);
    for (size_t i = 0; i < LENGTH(counts) * KINDS * 2; i++)
        piece_run((struct piece){i / 2 % KINDS, counts[i / 2 / KINDS], CHORALE_FLOAT32, CHORALE_SUM,
                                 (int)(i / 3) % size, i % 2, i % 5 < 2});
    bench_end();
}

Test(engine_calls, every_collective_is_exact_on_2_ranks)
{
    run_every_kind(2);
}

Test(engine_calls, every_collective_is_exact_on_3_ranks_that_share_a_gpu)
{
    rig.shares_a_gpu = true;
    run_every_kind(3);
}

Test(engine_calls, every_collective_is_exact_on_8_ranks)
{
    run_every_kind(8);
}

Test(engine_calls, every_type_and_operator_is_exact)
{
    bench_begin(3);
    for (chorale_type type = 0; type <= CHORALE_FLOAT8_E5M2; type++) {
        for (chorale_op op = 0; op <= REFERENCE_PREMUL_SUM; op++) {
            if (type > CHORALE_UINT64 && op >= CHORALE_BAND && op <= CHORALE_BXOR)
                continue;
            piece_run((struct piece){ALLREDUCE, 2600 / reference_type_bytes(type) + 1, type, op, 0,
                                     false, false});
            piece_run((struct piece){REDUCE, 203, type, op, 1, true, true});
        }
    }
    bench_end();
}

Test(engine_calls, a_sum_is_exact_when_its_blocks_take_several_turns)
{
    setenv("CHORALE_MAX_BLOCKS", "2", 1);
    bench.has_default_slots = true;
    bench_begin(3);
    for (int i = 0; i < 4; i++)
        piece_run((struct piece){i % 2 ? REDUCE_SCATTER : ALLREDUCE, 15003, CHORALE_BFLOAT16,
                                 CHORALE_AVG, .is_staggered = i / 2});
    bench_end();
}

/* Each call works on what the last one left. A rank that only gives may be far ahead. */
Test(engine_calls, a_long_queue_of_calls_is_exact_across_the_wrap)
{
    unsigned seed = 1;
    setenv("CHORALE_COUNTERS", "wrap", 1);
    bench_begin(3);
    engines_pause(1, true);
    for (int i = 0; i < 300; i++) {
        struct piece piece = {rand_r(&seed) % KINDS,
                              (size_t)rand_r(&seed) % 1500,
                              CHORALE_UINT32,
                              CHORALE_SUM,
                              i / 20 % 3,
                              i % 2,
                              false};
        piece.kind = i % 20 < 6 ? SCATTER : piece.kind;
        for (int rank = 0; rank < rig.size; rank++)
            piece_call(piece, rank);
        piece_expect(piece);
    }
    engines_pause(1, false);
    bench_check("the queue");
    bench_end();
}

Test(engine_calls, a_barrier_waits_for_the_last_rank)
{
    bench_begin(3);
    for (int rank = 0; rank < rig.size; rank++) {
        cr_assert_eq(bench_is_held(0), rank > 0);
        SUCCEEDS(chorale_barrier(rig.comms[rank], bench.streams[rank]));
    }
    bench_check("a barrier");
    bench_end();
}

Test(engine_calls, a_copy_takes_two_kernels_whatever_its_size)
{
    bench_begin(2);
    piece_run((struct piece){ALLGATHER, 40 * SLOT_BYTES, .type = CHORALE_UINT8});
    cr_assert_eq(engines_launches(), 2 * 2);
    cr_assert_eq(double_launches(0) + double_launches(1), 0);
    bench_end();
}

/* The bytes lie at `offset` in the giver's second half, and in the taker's first. */
static void give(int giver, int taker, size_t offset, size_t bytes)
{
    SUCCEEDS(chorale_send(bench.buffers[giver] + HALF_BYTES + offset, bytes, CHORALE_UINT8, taker,
                          rig.comms[giver], bench.streams[giver]));
}

static void take(int giver, int taker, size_t offset, size_t bytes)
{
    SUCCEEDS(chorale_recv(bench.buffers[taker] + offset, bytes, CHORALE_UINT8, giver,
                          rig.comms[taker], bench.streams[taker]));
}

static void expect_transfer(int giver, int taker, size_t offset, size_t bytes)
{
    memcpy(bench.wanted[taker] + offset, bench.wanted[giver] + HALF_BYTES + offset, bytes);
}

/* Four from each rank to each, itself included. */
static void visit_transfers(int rank, void (*visit)(int, int, size_t, size_t), bool gives)
{
    static const size_t sizes[] = {5 * SLOT_BYTES + 1, 0, 3, SLOT_BYTES};
    for (int i = 0; i < 4 * rig.size; i++) {
        int giver = gives ? rank : i / 4, taker = gives ? i / 4 : rank;
        visit(giver, taker, (size_t)(giver * 4 + i % 4) * (5 * SLOT_BYTES + 7),
              sizes[(i + giver + 2 * taker) % 4]);
    }
}

static const struct piece sum_in_group = {ALLREDUCE, 900, .type = CHORALE_UINT8};

static void trade_with_all(int rank)
{
    SUCCEEDS(chorale_group_begin());
    visit_transfers(rank, take, false);
    piece_call(sum_in_group, rank);
    visit_transfers(rank, give, true);
    SUCCEEDS(chorale_group_end());
}

static void check_trade(void)
{
    piece_expect(sum_in_group);
    for (int rank = 0; rank < rig.size; rank++)
        visit_transfers(rank, expect_transfer, true);
    bench_check("a group");
}

Test(engine_calls, a_group_trades_with_every_rank)
{
    bench_begin(4);
    for (int rank = 0; rank < rig.size; rank++)
        trade_with_all(rank);
    check_trade();
    bench_end();
}

/* Rank 0's receive can start only when its send has ended, and then the other way round. Rank 3
 * makes no call. */
Test(engine_calls, the_queues_of_a_group_do_not_wait_for_each_other)
{
    const size_t bytes = 9 * SLOT_BYTES;
    engines_hardware_queues = 1;
    bench_begin(4);
    for (int is_reversed = 0; is_reversed < 2; is_reversed++) {
        bench_load(CHORALE_UINT8, CHORALE_SUM);
        SUCCEEDS(chorale_group_begin());
        give(0, 1, 0, bytes);
        take(2, 0, 0, bytes);
        SUCCEEDS(chorale_group_end());
        (is_reversed ? give : take)(is_reversed ? 2 : 0, is_reversed ? 0 : 1, 0, bytes);
        give(1 + is_reversed, 2 - is_reversed, bytes, 1);
        take(1 + is_reversed, 2 - is_reversed, bytes, 1);
        (is_reversed ? take : give)(is_reversed ? 0 : 2, is_reversed ? 1 : 0, 0, bytes);
        expect_transfer(0, 1, 0, bytes);
        expect_transfer(2, 0, 0, bytes);
        expect_transfer(1 + is_reversed, 2 - is_reversed, bytes, 1);
        bench_check("a chain");
    }
    bench_end();
}

Test(engine_calls, small_sends_go_ahead_of_their_receives)
{
    bench_begin(2);
    bench_load(CHORALE_UINT8, CHORALE_SUM);
    for (size_t i = 0; i < 64; i++)
        give(0, 1, i * 1024, 1024);
    cr_assert(!bench_is_held(0), "the sends wait for their receives");
    for (size_t i = 0; i < 64; i++) {
        take(0, 1, i * 1024, 1024);
        expect_transfer(0, 1, i * 1024, 1024);
    }
    bench_check("the sends");
    bench_end();
}

Test(engine_calls, a_group_takes_more_transfers_than_it_has_rounds)
{
    bench_begin(2);
    bench_load(CHORALE_UINT8, CHORALE_SUM);
    SUCCEEDS(chorale_group_begin());
    for (size_t i = 0; i < 30000; i++) {
        give(0, 1, 3 * i, 3);
        take(0, 1, 3 * i, 3);
        expect_transfer(0, 1, 3 * i, 3);
    }
    SUCCEEDS(chorale_group_end());
    bench_check("the group");
    bench_end();
}

/* The last rank has no graph. */
Test(engine_calls, replays_meet_eager_calls)
{
    const struct piece between = {BROADCAST, 700, CHORALE_FLOAT32, .root = 1};
    CUgraphExec graphs[2];
    bench_begin(3);
    for (int rank = 0; rank < 2; rank++) {
        bench_begin_capture(rank);
        trade_with_all(rank);
        graphs[rank] = bench_end_capture(rank);
    }
    bench_check("a capture");
    for (int round = 0; round < 5; round++) {
        bench_load(CHORALE_UINT8, CHORALE_SUM);
        for (int rank = 0; rank < 2; rank++)
            cr_assert_eq(cuGraphLaunch(graphs[rank], bench.streams[rank]), CUDA_SUCCESS);
        trade_with_all(2);
        check_trade();
        if (round % 2)
            piece_run(between);
    }
    bench_end();
}

Test(engine_calls, an_eager_group_may_come_during_a_capture)
{
    CUstream captured;
    bench_begin(2);
    cuCtxPushCurrent(double_context(0));
    cr_assert_eq(cuStreamCreate(&captured, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
    CUstream eager = bench.streams[0];
    bench.streams[0] = captured;
    bench_begin_capture(0);
    trade_with_all(0);
    bench.streams[0] = eager;
    trade_with_all(0);
    trade_with_all(1);
    check_trade();
    cr_assert_eq(cuStreamEndCapture(captured, &(CUgraph){NULL}), CUDA_SUCCESS);
    cuStreamDestroy(captured);
    bench_end();
}
