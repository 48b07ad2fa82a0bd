/* Groups of small collectives, which share a launch. */
#include "test/kernels/scenarios.h"

TestSuite(fused, .timeout = TEST_SECONDS);

#define EVEN_COLLECTIVES SCAN /* those that can be fused */
#define MAX_CALLS 70

static void make_in_groups(const struct call *calls, int count, int group, int rank)
{
    for (int first = 0; first < count; first += group) {
        ASSERT_OK(chorale_group_begin());
        for (int i = first; i < first + group && i < count; i++)
            ASSERT_OK(call_make(&calls[i], rank));
        ASSERT_OK(chorale_group_end());
    }
}

static void model_and_check(const struct call *calls, int count)
{
    for (int i = 0; i < count; i++)
        call_model(&calls[i]);
    ranks_check();
}

static void run_group(const struct call *calls, int count, const char *kernels)
{
    for (int rank = 0; rank < ranks.size; rank++) {
        make_in_groups(calls, count, count, rank);
        ranks_expect_kernels(rank, kernels);
    }
    model_and_check(calls, count);
}

/* Every collective, with the sizes, types, operators, roots and placements in rotation. */
static void prepare_mixture(struct call *calls, int count, size_t most)
{
    static const chorale_op ops[] = {CHORALE_SUM, CHORALE_MAX, CHORALE_AVG, CHORALE_SUM,
                                     CHORALE_PROD};
    for (int i = 0; i < count; i++) {
        chorale_type type = i % (CHORALE_COMPLEX128 + 1);
        chorale_op op = type >= CHORALE_COMPLEX64 ? CHORALE_SUM : ops[i % LENGTH(ops)];
        calls[i] = call_prepare((struct call){i * 3 % EVEN_COLLECTIVES,
                                              (1 + i * 397 % most) / chorale_type_bytes(type), type,
                                              op, i % ranks.size, i % 7 < 3, i % 5 < 2});
    }
}

Test(fused, mixed_calls_share_one_launch)
{
    static const int sizes[] = {2, 3, 9};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        struct call calls[16];
        ranks_join((struct setup){sizes[i], PACKETS});
        prepare_mixture(calls, LENGTH(calls), 400);
        run_group(calls, LENGTH(calls), "fused");
        ranks_leave();
    }
}

Test(fused, every_common_build_is_right)
{
    static const struct {
        int size;
        const char *kernel;
    } builds[] = {{2, "common_fused_2"}, {3, "common_fused_4"}, {9, "common_fused_8"}};
    for (size_t i = 0; i < LENGTH(builds); i++) {
        struct call calls[EVEN_COLLECTIVES];
        ranks_join((struct setup){builds[i].size, PACKETS});
        for (int k = 0; k < EVEN_COLLECTIVES; k++)
            calls[k] =
                call_prepare((struct call){k, 132, common_types[k % LENGTH(common_types)],
                                           k % 2 ? CHORALE_AVG : CHORALE_SUM, 1, k % 3 == 0});
        run_group(calls, LENGTH(calls), builds[i].kernel);
        ranks_leave();
    }
}

Test(fused, long_group_takes_several_launches)
{
    struct call calls[MAX_CALLS];
    ranks_join((struct setup){2, PACKETS});
    prepare_mixture(calls, MAX_CALLS, 100);
    run_group(calls, MAX_CALLS, "fused fused");
    for (int i = 0; i < 12; i++) /* more than the boxes hold */
        calls[i] = call_prepare((struct call){ALLGATHER, 4000, CHORALE_INT32});
    run_group(calls, 12, "common_fused_2 common_fused_2");
    ranks_leave();
}

Test(fused, many_reductions_are_shared_out)
{
    struct call calls[12];
    ranks_join((struct setup){4, PACKETS});
    for (int i = 0; i < (int)LENGTH(calls); i++)
        calls[i] = call_prepare((struct call){
            i == 5 ? REDUCE : ALLREDUCE, i % 4 ? 900 + i : 10 + 250 * i, CHORALE_BFLOAT16,
            i % 2 ? CHORALE_AVG : CHORALE_SUM, .is_in_place = i % 3 == 0});
    run_group(calls, LENGTH(calls), "fused");
    ranks_leave();
}

/* Flags wrap, and the boxes are scrubbed, at the 16th call. */
Test(fused, ranks_may_group_their_calls_differently)
{
    static const int groups[][3] = {{1, 12, 12}, {12, 4, 12}, {3, 4, 6}, {4, 4, 4}, {12, 12, 1}};
    ranks_join((struct setup){3, PACKETS});
    for (size_t i = 0; i < LENGTH(groups); i++) {
        struct call calls[12];
        prepare_mixture(calls, LENGTH(calls), 3000);
        calls[2] =
            call_prepare((struct call){ALLREDUCE, 3501, CHORALE_FLOAT32}); /* split by itself */
        calls[9] = call_prepare((struct call){ALLREDUCE, 500, CHORALE_FLOAT32}); /* only if fused */
        for (int rank = 0; rank < ranks.size; rank++)
            make_in_groups(calls, LENGTH(calls), groups[i][rank], rank);
        model_and_check(calls, LENGTH(calls));
    }
    ranks_leave();
}

Test(fused, call_waits_for_an_earlier_one_that_uses_its_buffers)
{
    enum { READS_OUTPUT, WRITES_OUTPUT, WRITES_INPUT, WAYS };
    ranks_join((struct setup){2, PACKETS});
    for (int way = 0; way < WAYS; way++) {
        struct call calls[6];
        for (size_t i = 0; i < LENGTH(calls); i++)
            calls[i] = call_prepare((struct call){ALLREDUCE, 600, CHORALE_INT32});
        if (way == READS_OUTPUT)
            calls[3].input = calls[1].output;
        else
            calls[3].output = way == WRITES_OUTPUT ? calls[1].output : calls[1].input;
        run_group(calls, LENGTH(calls), "fused fused");
    }
    ranks_leave();
}

Test(fused, scans_and_elementwise_reductions_may_come_in_between)
{
    struct call calls[12];
    ranks_join((struct setup){3, PACKETS});
    prepare_mixture(calls, LENGTH(calls), 400);
    calls[2] = call_prepare((struct call){SCAN, 50, CHORALE_FLOAT32});
    calls[3] = call_prepare((struct call){EXSCAN, 50, CHORALE_FLOAT32});
    calls[7] = call_prepare((struct call){ALLREDUCE, 50, CHORALE_INT32, CHORALE_LOR});
    run_group(calls, LENGTH(calls), ".*fused.*");
    ranks_leave();
}

Test(fused, mismatch_within_a_group_is_named)
{
    struct call calls[4];
    ranks_join((struct setup){2, PACKETS});
    for (size_t i = 0; i < LENGTH(calls); i++)
        calls[i] = call_prepare((struct call){ALLREDUCE, 600, CHORALE_INT32});
    make_in_groups(calls, LENGTH(calls), LENGTH(calls), 0);
    ranks_expect_kernels(0, "fused");
    calls[2].op = CHORALE_MAX;
    make_in_groups(calls, LENGTH(calls), LENGTH(calls), 1);
    ranks_expect_failure(0, CHORALE_ERR_MISMATCH, "max");
    cr_assert(launches_are_pending(ranks.streams[0]), "the stream has gone on");
    ranks_abort();
}

Test(fused, abort_ends_the_wait_for_an_absent_rank)
{
    struct call calls[8];
    ranks_join((struct setup){2, PACKETS});
    for (size_t i = 0; i < LENGTH(calls); i++)
        calls[i] = call_prepare((struct call){ALLREDUCE, 600, CHORALE_INT32});
    make_in_groups(calls, LENGTH(calls), LENGTH(calls) / 2, 0);
    ranks_expect_kernels(0, "fused fused");
    ranks_run_a_while();
    cr_assert(launches_are_pending(ranks.streams[0]), "the stream has gone on");
    ranks_abort();
}

Test(fused, a_root_that_has_run_ahead_catches_up_first)
{
    ranks_join((struct setup){2, PACKETS});
    struct call calls[4];
    for (size_t i = 0; i < LENGTH(calls); i++)
        calls[i] =
            call_prepare((struct call){BROADCAST, i ? 200 : 2000, CHORALE_FLOAT32, .root = i > 0});
    for (int rank = 0; rank < ranks.size; rank++) {
        ASSERT_OK(call_make(&calls[0], rank));
        ranks_finish(rank);
        make_in_groups(calls + 1, 3, 3, rank);
        ranks_expect_kernels(rank, "common_packets_2 common_fused_2");
    }
    model_and_check(calls, LENGTH(calls));
    ranks_leave();
}
