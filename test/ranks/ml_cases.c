/* The calls of chorale_ml.h. */
#include "test/ranks/ml_cases.h"

#include <math.h>

#include "test/harness/random.h"
#include "test/ranks/refusal.h"

#define MAX_BYTES (32 * MIB)

static char before[MAX_BYTES], after[MAX_BYTES];

struct ml_rank ml_rank_of(const struct team *team)
{
    return (struct ml_rank){team->rank, team->size, team->node_of};
}

bool ml_can_run(const struct team *team, enum ml_kind kind)
{
    return kind < ML_DYNAMIC || !strstr(team->layout->transports, "copy_engine");
}

struct ml_call ml_sample(const struct team *team, enum ml_kind kind, size_t elements, int variant)
{
    static const chorale_type types[] = {CHORALE_BFLOAT16, CHORALE_FLOAT16, CHORALE_FLOAT32,
                                         CHORALE_FLOAT8_E4M3, CHORALE_FLOAT8_E5M2};
    static const size_t widths[] = {1024, 7, 4096, 333, 9000};
    uint64_t state = seed_with(seed_of_layout(team), (uint64_t)variant);
    struct ml_call call = {kind, types[variant % (kind == ML_NORM ? 3 : LENGTH(types))],
                           .seed = state};
    if (kind == ML_EXPERTS) {
        call.top_k = 1 + random_below(&state, 6);
        call.experts = 1 + random_below(&state, 5 * team->size);
    }
    elements /= kind == ML_ALLREDUCE || kind == ML_NORM
                    ? 1
                    : (size_t)team->size * (call.top_k ? call.top_k : 1);
    call.width = max_u64(min_u64(widths[random_below(&state, LENGTH(widths))], elements), 1);
    call.rows = divide_up(elements, call.width);
    call.op = kind <= ML_REDUCE_SCATTER && random_below(&state, 2) ? CHORALE_AVG : CHORALE_SUM;
    call.accumulates = call.is_in_place = random_below(&state, 2);
    call.is_misaligned = !random_below(&state, 3);
    return call;
}

bool ml_load(const struct team *team, const struct ml_call *call, const struct device *device,
             char *memory)
{
    if (expect(ml_bytes(call, team->size) <= MAX_BYTES, "the call is too large for the test")) {
        ml_make_images(call, ml_rank_of(team), before, after);
        device->copy_now(memory, before, ml_bytes(call, team->size));
    }
    return team_is_ok(team);
}

static void compare(const struct team *team, const struct ml_call *call,
                    const struct device *device, char *memory)
{
    device->copy_now(before, memory, ml_bytes(call, team->size));
    const char *wrong = ml_find_difference(call, ml_rank_of(team), before, after);
    expect(!wrong, "%s is wrong after call %d of %zu rows of %zu %s, with top %d of %d%s%s", wrong,
           call->kind, call->rows, call->width, chorale_type_name(call->type), call->top_k,
           call->experts, call->is_misaligned ? ", misaligned" : "",
           call->accumulates ? ", adding or in place" : "");
}

bool ml_check(const struct team *team, const struct ml_call *call, const struct device *device,
              char *memory)
{
    if (!case_failed() && EXPECT_OK(team_wait(team)))
        compare(team, call, device, memory);
    return team_is_ok(team);
}

static chorale_status launch(const struct team *team, const struct ml_call *call)
{
    return ml_launch(call, ml_rank_of(team), batch_scratch(), team->comms[0],
                     team->device->streams[0]);
}

/* Every other one is in a group, beside calls that could be fused. */
static void run_samples(const struct team *team, enum ml_kind kind)
{
    const size_t most = min_u64(team->max_bytes, team->light ? MIB / 4 : MIB) / sizeof(float);
    const size_t sizes[] = {0, 50, 3000, most / 16, most};
    for (int i = 0; i < LENGTH(sizes) + (team->light ? 0 : 4); i++) {
        const struct ml_call call =
            ml_sample(team, kind, sizes[i < LENGTH(sizes) ? i : 1 + i % 3], i + team->size);
        if (!ml_load(team, &call, team->device, batch_scratch()))
            return;
        EXPECT_OK(chorale_group_begin());
        for (int barriers = 0; barriers < i % 2 * 3; barriers++)
            EXPECT_OK(chorale_barrier(team->comms[0], team->device->streams[0]));
        EXPECT_OK(launch(team, &call));
        EXPECT_OK(chorale_group_end());
        if (!ml_check(team, &call, team->device, batch_scratch()))
            return;
    }
}

static void sums_to_float32_are_those_of_widened_inputs(struct team *team)
{
    run_samples(team, ML_ALLREDUCE);
    run_samples(team, ML_REDUCE_SCATTER);
}

static void rms_norm_follows_its_stated_order(struct team *team)
{
    run_samples(team, ML_NORM);
}

/* A GPU's kernels share this work in other ways than that of a few rows. */
static void rms_norm_of_many_rows_follows_its_stated_order(struct team *team)
{
    static const size_t widths[] = {2888, 4096, 520};
    const size_t bytes = min_u64(team->max_bytes, team->light ? MIB / 8 : 2 * MIB);
    struct ml_call call = ml_sample(team, ML_NORM, 1, team->size);
    call.width = widths[call.seed % LENGTH(widths)];
    call.rows = bytes / call.width / chorale_type_bytes(call.type);
    call.is_misaligned = false;
    if (ml_load(team, &call, team->device, batch_scratch()) && EXPECT_OK(launch(team, &call)))
        ml_check(team, &call, team->device, batch_scratch());
}

static bool skips_rows(const struct team *team)
{
    const bool skips = !ml_can_run(team, ML_DYNAMIC);
    if (skips)
        skip("copy engines cannot read counts");
    return skips;
}

static void rows_go_by_their_counts_and_experts(struct team *team)
{
    if (skips_rows(team))
        return;
    run_samples(team, ML_DYNAMIC);
    run_samples(team, ML_EXPERTS);
}

/* The failure may reach a rank only after its own calls. */
static void expect_failure(struct team *team, const struct ml_call *call, const char *words)
{
    const chorale_config config = team_config(team);
    if (!ml_can_run(team, call->kind) || !ml_load(team, call, team->device, batch_scratch()))
        return;
    chorale_status status = launch(team, call);
    if (status == CHORALE_OK && (status = chorale_comm_sync(team->comms[0])) == CHORALE_OK)
        status = await_failure(team);
    if (expect_status(status, CHORALE_ERR_MISMATCH, words)) {
        expect_mention(words);
        expect_rank_mention(team->size - 1);
    }
    if (team_disconnect(team) && call->flaw)
        compare(team, call, team->device, batch_scratch());
    team_connect(team, &config, 0);
}

static void unfit_counts_and_experts_are_named_and_write_nothing_out_of_bounds(struct team *team)
{
    if (skips_rows(team))
        return;
    struct ml_call call = {ML_EXPERTS, CHORALE_BFLOAT16,         40, 100, 2 * team->size,
                           3,          .flaw = ML_NO_SUCH_EXPERT};
    expect_failure(team, &call, "token 1 has expert");
    call.flaw = ML_SMALL_CAPACITY;
    expect_failure(team, &call, "capacity is 1");
    call.flaw = ML_OTHER_ROUTING;
    expect_failure(team, &call, "called combine");
    expect_failure(team,
                   &(struct ml_call){ML_DYNAMIC, CHORALE_INT8, 40, 100, .flaw = ML_HUGE_COUNT},
                   "that it sends");
}

static void mismatch_of_compound_calls_is_named(struct team *team)
{
    const bool is_odd = team->rank == team->size - 1;
    expect_failure(team,
                   &(struct ml_call){ML_EXPERTS, CHORALE_FLOAT16, 4, 8, 16 + is_odd, .top_k = 2},
                   "17 experts");
    expect_failure(
        team, &(struct ml_call){is_odd ? ML_NORM : ML_ALLREDUCE, CHORALE_FLOAT32, 4, .width = 8},
        "allreduce_rms_norm");
    expect_failure(
        team,
        &(struct ml_call){ML_REDUCE_SCATTER, CHORALE_BFLOAT16, 100, 1000, .accumulates = is_odd},
        "accumulating");
}

static void pass_bad_sums(struct arguments a)
{
    float *out = (float *)a.out;
    char *residual = a.out + 4096, *weight = a.in + 4096;
    EXPECT_REFUSAL(
        "op", chorale_allreduce_to_float32(a.in, out, 8, F32, CHORALE_MAX, 0, a.comm, a.stream));
    EXPECT_REFUSAL("int32", chorale_allreduce_to_float32(a.in, out, 8, CHORALE_INT32, SUM, 0,
                                                         a.comm, a.stream));
    EXPECT_REFUSAL("overlap",
                   chorale_allreduce_to_float32(out, out, 8, F32, SUM, 0, a.comm, a.stream));
    EXPECT_REFUSAL("count", chorale_reduce_scatter_to_float32(a.in, out, SIZE_MAX / 2 + 1, F32, SUM,
                                                              0, a.comm, a.stream));
    EXPECT_REFUSAL("1099511627776", chorale_allreduce_to_float32(a.in, out, SIZE_MAX / 8, F32, SUM,
                                                                 0, a.comm, a.stream));
    EXPECT_REFUSAL("weight", chorale_allreduce_rms_norm(a.in, out, residual, NULL, 1, 8, 0, F32,
                                                        a.comm, a.stream));
    EXPECT_REFUSAL("overlap", chorale_allreduce_rms_norm(a.in, out, a.in, weight, 1, 8, 0, F32,
                                                         a.comm, a.stream));
    EXPECT_REFUSAL("epsilon", chorale_allreduce_rms_norm(a.in, out, residual, weight, 1, 8, NAN,
                                                         F32, a.comm, a.stream));
    EXPECT_REFUSAL("65536", chorale_allreduce_rms_norm(a.in, out, residual, weight, 1, 65537, 0,
                                                       F32, a.comm, a.stream));
    EXPECT_REFUSAL("rows", chorale_allreduce_rms_norm(a.in, out, residual, weight, SIZE_MAX / 8 + 1,
                                                      8, 0, F32, a.comm, a.stream));
}

static void pass_bad_routings(struct arguments a)
{
    const chorale_routing good = {
        8, 2, 4, 4, (int32_t *)(a.in + 4096), (int32_t *)(a.out + 4096), (size_t *)(a.out + 8192)};
    chorale_routing bad[] = {good, good, good, good, good};
    const char *const words[] = {"experts is 0", "top_k is 33", "tokens", "row_counts", "overlap"};
    bad[0].experts = 0;
    bad[1].top_k = CHORALE_MAX_TOP_K + 1;
    bad[2].tokens = (size_t)1 << 30;
    bad[3].row_counts = NULL;
    bad[4].row_experts = (int32_t *)a.out;
    for (int i = 0; i < LENGTH(bad); i++)
        EXPECT_REFUSAL(words[i], chorale_dispatch(a.in, a.out, 8, F32, &bad[i], a.comm, a.stream));
    EXPECT_REFUSAL("routing", chorale_dispatch(a.in, a.out, 8, F32, NULL, a.comm, a.stream));
    EXPECT_REFUSAL("weights",
                   chorale_combine(a.in, (float *)a.out, NULL, 8, F32, &good, a.comm, a.stream));
}

static void pass_counts_to_copy_engines(struct arguments a)
{
    EXPECT_MISUSE(chorale_alltoallv_dynamic(NULL, (size_t *)a.in, 0, NULL, (size_t *)a.out, 0, 1,
                                            F32, a.comm, a.stream));
    expect_mention("MPS");
}

static void bad_arguments_of_compound_calls_are_refused(struct team *team)
{
    try_on_all_ranks(team, pass_bad_sums);
    try_on_all_ranks(team, ml_can_run(team, ML_EXPERTS) ? pass_bad_routings
                                                        : pass_counts_to_copy_engines);
}

const struct rank_case ml_cases[] = {
    CASE(sums_to_float32_are_those_of_widened_inputs, DATA, 1),
    CASE(rms_norm_follows_its_stated_order, DATA, 1),
    CASE(rms_norm_of_many_rows_follows_its_stated_order, DATA, 1),
    CASE(rows_go_by_their_counts_and_experts, DATA, 1),
    CASE(unfit_counts_and_experts_are_named_and_write_nothing_out_of_bounds, INTERFACE, 2),
    CASE(mismatch_of_compound_calls_is_named, INTERFACE, 2),
    CASE(bad_arguments_of_compound_calls_are_refused, INTERFACE, 1),
    {0},
};
