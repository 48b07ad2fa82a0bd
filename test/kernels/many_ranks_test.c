/* The kernels' builds for more than 8 ranks on a node. */
#include <stdio.h>
#include <stdlib.h>

#include "test/kernels/scenarios.h"

TestSuite(many_ranks, .timeout = 3 * TEST_SECONDS);

static void run_packets(int size)
{
    ranks_join((struct setup){size, PACKETS, .blocks = 1});
    const char *kernels = size > 16 ? "[a-z_]*packet[a-z_]*_72" : "[a-z_]*packet[a-z_]*_16";
    run_collectives(SCAN, 8, kernels);
    for (enum collective collective = REDUCE_SCATTERV; collective < COLLECTIVES; collective++)
        call_queue((struct call){collective, 9, CHORALE_FLOAT16, .root = size - 2,
                                 .is_in_place = collective % 2,
                                 .is_misaligned = collective % 2 == 0},
                   kernels);
    call_queue((struct call){SCAN, 40, CHORALE_BFLOAT16}, ".*");
    call_queue((struct call){EXSCAN, 40, CHORALE_BFLOAT16, .is_in_place = true}, ".*");
    call_queue((struct call){ALLREDUCE, 1400, CHORALE_BFLOAT16}, kernels);
    call_queue((struct call){BROADCAST, 700, CHORALE_INT32, .root = size - 1}, kernels);
    call_queue((struct call){ALLREDUCE, 33, CHORALE_FLOAT8_E4M3, REFERENCE_PREMUL_SUM}, kernels);
    call_queue((struct call){ALLREDUCE, 33, CHORALE_INT64, CHORALE_MAX}, kernels);
    ranks_leave();
}

Test(many_ranks, packets_are_right_on_9_and_16)
{
    run_packets(9);
    run_packets(16);
}

Test(many_ranks, packets_are_right_on_72)
{
    run_packets(72);
}

Test(many_ranks, packets_name_a_mismatch_in_the_last_batch)
{
    ranks_join((struct setup){34, PACKETS, .blocks = 1});
    struct call call = call_prepare((struct call){ALLREDUCE, 8, CHORALE_FLOAT32});
    for (int rank = 0; rank < ranks.size; rank++) {
        call.count -= rank == ranks.size - 1;
        ASSERT_OK(call_make(&call, rank));
    }
    ranks_expect_failure(0, CHORALE_ERR_MISMATCH, "rank 33");
    ranks_compare(0);
    ranks_abort();
}

/* Each of these would go direct on registered buffers. */
static void run_symmetric_calls(chorale_type type, chorale_op op, const char *kernels)
{
    call_queue((struct call){ALLREDUCE, 2001, type, op}, kernels);
    call_queue((struct call){REDUCE_SCATTER, 64, type, op, .is_in_place = true}, kernels);
    call_queue((struct call){ALLGATHER, 9, type, .is_misaligned = true}, kernels);
    call_queue((struct call){ALLTOALL, 16, type}, kernels);
    ranks_check();
}

static void run_lanes(int size, enum path path, const char *kernels)
{
    ranks_join((struct setup){size, path, .blocks = 1, .registers = true});
    chorale_op op = path == PIPELINE ? REFERENCE_PREMUL_SUM : CHORALE_SUM;
    run_symmetric_calls(CHORALE_BFLOAT16, op, kernels);
    cr_assert_eq(ranks_zero_copies(size - 1), 4);
    char *registered = use_managed_buffer(size - 1);
    run_symmetric_calls(CHORALE_FLOAT32, op, kernels);
    restore_buffer(size - 1, registered);
    cr_assert_eq(ranks_zero_copies(0), 4);
    call_queue((struct call){REDUCE, 1300, CHORALE_FLOAT16, op, .root = size - 2}, kernels);
    call_queue((struct call){BROADCAST, 700, CHORALE_INT32, .root = size - 1}, kernels);
    ranks_leave();
}

Test(many_ranks, intranode_is_right_on_9_and_16)
{
    run_lanes(9, INTRANODE, "intranode_16");
    run_lanes(16, INTRANODE, "intranode_16");
}

Test(many_ranks, intranode_and_the_gate_are_right_on_72)
{
    setenv("CHORALE_GATE_BYTES", "8k", 1);
    run_lanes(72, INTRANODE, "(gate )?intranode_72");
}

Test(many_ranks, intranode_lanes_go_round_on_33)
{
    ranks_join((struct setup){33, INTRANODE, .blocks = 1});
    run_chain(INTRANODE, 33 * 3100, 1);
    ranks_leave();
}

Test(many_ranks, pipeline_is_right_on_72)
{
    run_lanes(72, PIPELINE, "wide_pipeline");
}

Test(many_ranks, pipeline_widens_sums_and_routes_tokens_on_33)
{
    ranks_join((struct setup){33, PACKETS, .blocks = 1});
    ml_queue((struct ml_call){ML_EXPERTS, CHORALE_BFLOAT16, 3, 8, 66, .top_k = 4},
             ".* wide_row_pipeline.*");
    ranks_leave();
    ranks_join((struct setup){33, INTRANODE, .blocks = 1});
    ml_queue((struct ml_call){ML_REDUCE_SCATTER, CHORALE_BFLOAT16, 1, .width = 9},
             "(gate )?wide_float32_pipeline");
    ranks_leave();
}

Test(many_ranks, pipeline_is_right_between_nodes_of_33)
{
    ranks_join((struct setup){66, PIPELINE, .blocks = 1, .ranks_per_node = 33, .registers = true});
    call_queue((struct call){REDUCE_SCATTER, 9, CHORALE_FLOAT32}, "wide_pipeline");
    call_queue((struct call){ALLGATHER, 9, CHORALE_FLOAT32}, "wide_pipeline");
    ranks_check();
    cr_assert_eq(ranks_zero_copies(65), 2);
    ranks_leave();
}
