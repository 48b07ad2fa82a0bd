/* The kernels of chorale_ml.h. */
#include <stdlib.h>
#include <string.h>

#include "test/kernels/norm_launch.h"
#include "test/kernels/scenarios.h"

TestSuite(ml, .timeout = TEST_SECONDS);

#define SUM_KERNELS "(gate )?float32_pipeline"
#define COUNTS_KERNELS "\\w+ place_rows row_pipeline"
#define EXPERTS_KERNELS "route_tokens " COUNTS_KERNELS " route_results row_pipeline( weigh)?"

static const struct {
    int size, blocks, ranks_per_node;
} shapes[] = {{1}, {5}, {4, 0, 2}, {3, 1, 2}, {2, 0, 1}};

static void join_shape(size_t i)
{
    ranks_join(
        (struct setup){shapes[i].size, INTRANODE, shapes[i].blocks, shapes[i].ranks_per_node});
}

Test(ml, sums_widen_in_the_pipeline)
{
    static const chorale_type types[] = {CHORALE_BFLOAT16, CHORALE_FLOAT8_E4M3, CHORALE_FLOAT16,
                                         CHORALE_FLOAT32, CHORALE_FLOAT8_E5M2};
    for (size_t i = 0; i < LENGTH(shapes); i++) {
        join_shape(i);
        for (size_t k = 0; k < 4; k++)
            ml_queue((struct ml_call){k % 2 ? ML_ALLREDUCE : ML_REDUCE_SCATTER,
                                      types[(i + k) % LENGTH(types)], 3, k == 3 ? 2051 : 1024,
                                      .op = (i + k) % 3 ? CHORALE_SUM : CHORALE_AVG,
                                      .accumulates = (i + k / 2) % 2, .is_misaligned = k == 2},
                     SUM_KERNELS);
        ranks_leave();
    }
}

Test(ml, small_sums_widen_first)
{
    ranks_join((struct setup){3, PACKETS});
    ml_queue((struct ml_call){ML_ALLREDUCE, CHORALE_BFLOAT16, 1, .width = 301},
             "widen \\w*packet\\w+");
    ml_queue((struct ml_call){ML_REDUCE_SCATTER, CHORALE_FLOAT8_E5M2, 1, 64, .op = CHORALE_AVG,
                              .accumulates = true},
             "widen \\w*packet\\w+ add");
    ranks_leave();
}

Test(ml, rms_norm_takes_rows_of_any_width)
{
    static const size_t widths[] = {1, 255, 2048, 8200, 20000, 8192, 4096, 8};
    static const chorale_type types[] = {CHORALE_FLOAT32, CHORALE_FLOAT16, CHORALE_BFLOAT16};
    ranks_join((struct setup){2, INTRANODE});
    for (size_t i = 0; i < LENGTH(widths); i++)
        ml_queue((struct ml_call){ML_NORM, types[i % LENGTH(types)], 2, widths[i],
                                  .is_in_place = i % 2, .is_misaligned = i == 3},
                 i == 2 || i >= 5 ? ".* aligned_norm_.*" : ".* any_norm");
    ranks_leave();
}

Test(ml, rms_norm_runs_beside_a_long_allreduce)
{
    setenv("MOCK_MULTIPROCESSORS", "32", 1);
    for (int size = 2; size <= 3; size++) {
        ranks_join((struct setup){size, INTRANODE});
        run_long_norms("intranode_. overlapped_norm");
        ranks_leave();
    }
}

/* Its blocks take most of the GPU. */
Test(ml, rms_norm_follows_an_allreduce_that_has_added_the_residual)
{
    ranks_join((struct setup){3, INTRANODE, .blocks = 5});
    run_long_norms("intranode_4 aligned_norm_.*");
    for (int rank = 0; rank < ranks.size; rank++)
        cr_assert_lt(norm_share_to_add(ranks.streams[rank]), 0.5);
    ranks_leave();
}

/* Some ranks own a short part, or none. */
Test(ml, rms_norm_takes_fewer_rows_than_ranks)
{
    ranks_join((struct setup){5, INTRANODE, .blocks = 1});
    for (size_t rows = 1; rows <= 4; rows++)
        ml_queue((struct ml_call){ML_NORM, CHORALE_FLOAT16, rows, .width = 2600},
                 ".* aligned_norm_f16");
    ranks_leave();
}

Test(ml, rms_norm_follows_a_direct_allreduce)
{
    setenv("MOCK_MULTIPROCESSORS", "32", 1);
    ranks_join((struct setup){2, INTRANODE, .registers = true});
    run_long_norms("intranode_2 aligned_norm_.*");
    cr_assert_eq(norm_share_to_add(ranks.streams[0]), 1);
    ranks_leave();
}

Test(ml, norms_behind_an_aborted_call_store_nothing)
{
    static const struct {
        size_t rows, width;
        const char *kernels;
    } cases[] = {
        {2, 64, ".* aligned_norm_.*"}, {2, 63, ".* any_norm"}, {40, 1024, ".* overlapped_norm"}};
    setenv("MOCK_MULTIPROCESSORS", "32", 1);
    ranks_join((struct setup){2, INTRANODE});
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const struct ml_call call = {ML_NORM, CHORALE_FLOAT32, cases[i].rows, cases[i].width};
        const size_t bytes = ml_bytes(&call, 2), at = ranks_reserve(bytes, "norm %zu", i);
        ml_make_images(&call, ml_rank_at(0), ranks.buffers[0] + at, ranks.expected[0] + at);
        memcpy(ranks.expected[0] + at, ranks.buffers[0] + at, bytes);
        ASSERT_OK(ml_launch(&call, ml_rank_at(0), ranks.buffers[0] + at, ranks.comms[0],
                            ranks.streams[0]));
        ranks_expect_kernels(0, cases[i].kernels);
    }
    ranks_run_a_while();
    ASSERT_OK(chorale_comm_revoke(ranks.comms[0]));
    ranks_finish(0);
    ranks_compare(0);
    ranks_abort();
}

Test(ml, rows_go_by_their_counts_and_experts)
{
    for (size_t i = 0; i < LENGTH(shapes); i++) {
        join_shape(i);
        ml_queue((struct ml_call){ML_DYNAMIC, CHORALE_INT8, 9, 1001, .seed = i}, COUNTS_KERNELS);
        ml_queue(
            (struct ml_call){ML_EXPERTS, CHORALE_BFLOAT16, 5, i % 2 ? 1024 : 333, 7, 3, .seed = i},
            EXPERTS_KERNELS);
        ranks_leave();
    }
}

/* A warp's unit holds many of the shortest rows, and parts of the longest. */
Test(ml, aligned_rows_of_any_length_are_gathered)
{
    static const size_t widths[] = {8, 24, 264, 2888};
    ranks_join((struct setup){2, PIPELINE});
    for (size_t i = 0; i < LENGTH(widths); i++)
        ml_queue((struct ml_call){ML_EXPERTS, CHORALE_BFLOAT16, i < 2 ? 200 : 11, widths[i], 6, 2,
                                  .seed = i},
                 EXPERTS_KERNELS);
    ranks_leave();
}

/* The experts take several workers and pieces, so some workers start on the rows before others. */
Test(ml, rows_follow_long_lists_of_experts)
{
    for (int ranks_per_node = 1; ranks_per_node <= 2; ranks_per_node++) {
        ranks_join((struct setup){2, PIPELINE, 3, ranks_per_node, .slot_bytes = "1K"});
        ml_queue((struct ml_call){ML_EXPERTS, CHORALE_FLOAT16, 250, 8, 64, .top_k = 32},
                 EXPERTS_KERNELS);
        ranks_leave();
    }
}

Test(ml, tokens_may_outnumber_a_block)
{
    ranks_join((struct setup){2, PACKETS, .blocks = 1});
    ml_queue((struct ml_call){ML_EXPERTS, CHORALE_FLOAT8_E4M3, 300, 1, 4, .top_k = 2},
             EXPERTS_KERNELS);
    ranks_leave();
}

Test(ml, unfit_data_is_named_and_holds_the_stream)
{
    static const char *const words[] = {[ML_NO_SUCH_EXPERT] = "token 1 has expert 4",
                                        [ML_SMALL_CAPACITY] = "capacity is 1",
                                        [ML_HUGE_COUNT] = "sends come to 4294967",
                                        [ML_OTHER_ROUTING] = "not that of a dispatch"};
    for (enum ml_flaw flaw = ML_NO_SUCH_EXPERT; flaw <= ML_OTHER_ROUTING; flaw++) {
        ranks_join((struct setup){2, PACKETS});
        const struct ml_call call = {flaw == ML_HUGE_COUNT ? ML_DYNAMIC : ML_EXPERTS,
                                     CHORALE_FLOAT16,
                                     9,
                                     40,
                                     4,
                                     2,
                                     .flaw = flaw};
        const size_t at = ml_queue(call, ".*");
        ranks_expect_failure(1, CHORALE_ERR_MISMATCH, words[flaw]);
        cr_assert(launches_are_pending(ranks.streams[1]));
        for (int rank = 0; rank < ranks.size; rank++) {
            ASSERT_OK(chorale_comm_revoke(ranks.comms[rank]));
            ranks_finish(rank);
            cr_assert_null(ml_find_difference(&call, ml_rank_at(rank), ranks.buffers[rank] + at,
                                              ranks.expected[rank] + at));
        }
        ranks_abort();
    }
}
