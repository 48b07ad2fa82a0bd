/* Plain sums of the common floats have kernels of their own, in several builds. */
#include "test/ranks/cases.h"
#include "test/ranks/sharing.h"

/* The variants are whole vectors, an odd count, and a shifted pointer. */
static void common_sums_are_exact_on_every_path(struct team *team)
{
    static const enum call_kind kinds[] = {ALLREDUCE, REDUCE_SCATTER, REDUCE};
    static const chorale_type types[] = {CHORALE_FLOAT32, CHORALE_BFLOAT16, CHORALE_FLOAT16};
    const size_t sizes[] = {2 * KIB, 96 * KIB, team->max_bytes / 2};
    for (int i = 0; i < LENGTH(kinds) * LENGTH(sizes); i++) {
        for (int variant = 0; variant < 3; variant++) {
            int pick = i + i / LENGTH(sizes) + variant + team->size;
            struct call call = {.kind = kinds[i / LENGTH(sizes)],
                                .type = types[pick % LENGTH(types)],
                                .op = pick % 2 ? CHORALE_AVG : CHORALE_SUM,
                                .peer = pick % team->size,
                                .stagger = variant == 2,
                                .in_place = pick % 4 == 0,
                                .edges = true};
            call.count = sizes[i % LENGTH(sizes)] / chorale_type_bytes(call.type);
            call = call_divided(call, team->size);
            call.count = call.count / 64 * 64 + (variant == 1);
            batch_add(call);
        }
        if (i % LENGTH(sizes) == LENGTH(sizes) - 1)
            batch_run();
    }
}

/* In a reduce some ranks reduce nothing, and so may run another kernel than those that do. */
static void ranks_that_only_copy_pass_on_their_scale(struct team *team)
{
    for (int op = PREMUL_HOST; op < OPS; op++)
        for (size_t bytes = 2 * KIB; bytes <= team->max_bytes; bytes *= 64)
            batch_add((struct call){.kind = REDUCE,
                                    .type = CHORALE_FLOAT32,
                                    .op = op,
                                    .peer = op % team->size,
                                    .count = bytes / sizeof(float)});
    batch_run();
}

static void multicast_is_exact_and_skips_staging_if_all_have_registered(struct team *team)
{
    static const enum call_kind kinds[] = {ALLREDUCE, REDUCE_SCATTER, ALLGATHER, BROADCAST};
    static const chorale_type types[] = {CHORALE_FLOAT32, CHORALE_BFLOAT16, CHORALE_FLOAT16};
    const int calls = LENGTH(kinds) * LENGTH(types);
    chorale_config config = team_config(team);
    if (!team_reconnect(team, &config))
        return;
    /* One at a time, so that the buffers have the same offsets on all ranks. */
    for (int i = 0; i < calls; i++) {
        batch_add((struct call){.kind = kinds[i / LENGTH(types)],
                                .type = types[i % LENGTH(types)],
                                .peer = i % team->size,
                                .count = 400008,
                                .in_place = i % 2,
                                .edges = true});
        batch_run();
    }
    size_t wanted = team->layout->topics & ALL_REGISTERED ? calls : 0;
    size_t counted = case_failed() ? wanted : zero_copy_count(team);
    expect(counted == wanted, "%zu calls skipped staging, not %zu", counted, wanted);
}

const struct rank_case gpu_sum_cases[] = {
    CASE(multicast_is_exact_and_skips_staging_if_all_have_registered, MULTICAST, 2),
    CASE(ranks_that_only_copy_pass_on_their_scale, DATA, 2),
    CASE(common_sums_are_exact_on_every_path, DATA, 2),
    {0},
};
