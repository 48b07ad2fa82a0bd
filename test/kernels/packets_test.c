/* Collectives on the packet kernel. */
#include <stdio.h>

#include "test/kernels/scenarios.h"

TestSuite(packets, .timeout = TEST_SECONDS);

Test(packets, every_collective_is_right)
{
    for (int size = 2; size <= 4; size++) {
        ranks_join((struct setup){size, PACKETS});
        run_collectives(COLLECTIVES, 4, ANY_PACKETS);
        run_collectives(COLLECTIVES, 2600, ANY_PACKETS);
        run_barrier(ANY_PACKETS);
        ranks_leave();
    }
}

Test(packets, every_build_is_right)
{
    static const struct {
        const char *name;
        struct call call;
    } builds[] = {{"packet_sums", {ALLREDUCE, 600, CHORALE_FLOAT32}},
                  {"ragged_packet_sums", {ALLREDUCE, 601, CHORALE_BFLOAT16, .is_misaligned = true}},
                  {"common_packets", {ALLREDUCE, 6720, CHORALE_FLOAT16}},
                  {"packets", {ALLREDUCE, 3001, CHORALE_INT8, CHORALE_MAX}}};
    static const int sizes[] = {2, 3, 5, 8}, capacities[] = {2, 4, 8, 8};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        ranks_join((struct setup){sizes[i], PACKETS});
        for (size_t build = 0; build < LENGTH(builds); build++) {
            char kernel[32];
            snprintf(kernel, sizeof kernel, "%s_%d", builds[build].name, capacities[i]);
            call_queue(builds[build].call, kernel);
        }
        ranks_leave();
    }
}

Test(packets, every_type_and_operator_is_right)
{
    ranks_join((struct setup){3, PACKETS});
    run_types_and_operators(320, ANY_PACKETS);
    run_types_and_operators(2688, ANY_PACKETS);
    ranks_leave();
}

/* Flags wrap, and the boxes are scrubbed, at the 16th call. */
Test(packets, dependent_calls_survive_the_wrap)
{
    run_across_the_wrap(PACKETS, 300);
    run_across_the_wrap(PACKETS, 3000);
}

Test(packets, late_rank_is_awaited)
{
    run_with_late_rank(PACKETS, 100);
    run_with_late_rank(PACKETS, 700);
}

/* The root needs nothing from the others but their signatures. */
Test(packets, root_does_not_overrun_its_peers)
{
    ranks_join((struct setup){3, PACKETS});
    for (int i = 0; i < 40; i++)
        call_queue((struct call){BROADCAST, 50, CHORALE_INT32}, ANY_PACKETS);
    ranks_leave();
}

/* Of a gatherv or scatterv, only the root knows of the others' parts. */
Test(packets, large_variable_parts_are_left_to_the_pipeline)
{
    ranks_join((struct setup){4, PACKETS});
    for (enum collective collective = REDUCE_SCATTERV; collective < COLLECTIVES; collective++) {
        call_queue((struct call){collective, 4001, CHORALE_INT64, .root = 1},
                   collective < GATHERV ? ANY_PACKETS " pipeline" : ANY_PACKETS "( pipeline)?");
        call_queue((struct call){ALLREDUCE, 9, CHORALE_FLOAT32}, ANY_PACKETS);
        ranks_check();
    }
    ranks_leave();
}

Test(packets, one_rank_needs_no_peer)
{
    ranks_join((struct setup){1, PACKETS});
    run_collectives(COLLECTIVES, 40, "[a-z_0-9]+");
    run_elementwise_reductions(48);
    ranks_leave();
}

Test(packets, root_names_a_count_that_differs_from_its_list)
{
    ranks_join((struct setup){3, PACKETS});
    struct call call = call_prepare((struct call){GATHERV, 70, CHORALE_UINT8});
    for (int rank = 0; rank < ranks.size; rank++) {
        call.count += rank == 2;
        ASSERT_OK(call_make(&call, rank));
    }
    ranks_expect_failure(0, CHORALE_ERR_MISMATCH, "71 bytes");
    ranks_expect_failure(1, CHORALE_ERR_MISMATCH, "70 bytes");
    ranks_abort();
}

Test(packets, scan_and_exclusive_scan_are_told_apart)
{
    ranks_join((struct setup){3, PACKETS});
    struct call call = call_prepare((struct call){SCAN, 64, CHORALE_INT8});
    for (int rank = 0; rank < ranks.size; rank++) {
        call.collective = rank == 2 ? EXSCAN : SCAN;
        ASSERT_OK(call_make(&call, rank));
    }
    ranks_expect_failure(0, CHORALE_ERR_MISMATCH, "exscan");
    ranks_abort();
}

/* The third call would overwrite the first, which the late rank has yet to read. */
Test(packets, a_rank_that_only_sends_runs_one_call_ahead_of_a_late_one)
{
    ranks_join((struct setup){3, PACKETS});
    for (enum collective collective = 0; collective < SCAN; collective++) {
        if (collective != BROADCAST && collective != SCATTER && collective != GATHER &&
            collective != REDUCE)
            continue;
        const int late = 2, root = collective == GATHER || collective == REDUCE ? late : 0;
        struct call calls[3];
        for (size_t i = 0; i < LENGTH(calls); i++)
            calls[i] = call_prepare((struct call){collective, 100, CHORALE_FLOAT32, .root = root});
        ASSERT_OK(call_make(&calls[0], 0));
        ranks_finish(0);
        for (int rank = 0; rank < ranks.size; rank++) {
            if (rank == late) {
                ranks_run_a_while();
                cr_assert(launches_are_pending(ranks.streams[0]));
            }
            for (size_t i = !rank; i < LENGTH(calls); i++)
                ASSERT_OK(call_make(&calls[i], rank));
        }
        for (size_t i = 0; i < LENGTH(calls); i++)
            call_model(&calls[i]);
        ranks_check();
    }
    ranks_leave();
}
