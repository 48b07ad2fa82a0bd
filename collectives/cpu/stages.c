#include "collectives/cpu/stages.h"

#include "collectives/cpu/reduce.h"
#include "collectives/cpu/widen.h"
#include "collectives/exec/diagnose.h"
#include "collectives/plan/arith.h"
#include "collectives/plan/routing.h"

#define CHUNK 1024

/* The sum of a balanced tree with a leaf for each value. It overwrites them. */
static float sum_in_pairs(float *values, size_t count)
{
    for (; count > 1; count = divide_up(count, 2))
        for (size_t i = 0; i < count; i += 2)
            values[i / 2] = i + 1 < count ? values[i] + values[i + 1] : values[i];
    return values[0];
}

/* Returns the sum of the squares of the new residual. */
static float add_to_residual(const struct compound *call, uint64_t offset, size_t count)
{
    float sums[CHUNK], residuals[CHUNK];
    widen_elements(call->type, call->recv + offset, count, sums);
    widen_elements(call->type, call->residual + offset, count, residuals);
    for (size_t i = 0; i < count; i++)
        sums[i] += residuals[i];
    narrow_elements(call->type, sums, count, call->residual + offset);
    widen_elements(call->type, call->residual + offset, count, residuals);
    for (size_t i = 0; i < count; i++)
        residuals[i] *= residuals[i];
    return sum_in_pairs(residuals, count);
}

static void normalise_row(const struct compound *call, uint64_t row)
{
    const uint64_t bytes = call->element_bytes, start = row * call->width;
    float squares[CHORALE_MAX_NORM_WIDTH / CHUNK] = {0}, values[CHUNK], weights[CHUNK];
    for (uint64_t at = 0; at < call->width; at += CHUNK)
        squares[at / CHUNK] =
            add_to_residual(call, (start + at) * bytes, min_u64(CHUNK, call->width - at));
    const float scale = rms_scale(sum_in_pairs(squares, divide_up(call->width, CHUNK)),
                                  (uint32_t)call->width, call->epsilon);
    for (uint64_t at = 0; at < call->width; at += CHUNK) {
        const size_t count = min_u64(CHUNK, call->width - at);
        widen_elements(call->type, call->residual + (start + at) * bytes, count, values);
        widen_elements(call->type, call->weights + at * bytes, count, weights);
        for (size_t i = 0; i < count; i++)
            values[i] = values[i] * scale * weights[i];
        narrow_elements(call->type, values, count, call->recv + (start + at) * bytes);
    }
}

static void normalise(const void *compound)
{
    const struct compound *call = compound;
    for (uint64_t row = 0; row < call->rows; row++)
        normalise_row(call, row);
}

static void add_weighted(const struct compound *call, const char *result, float weight, float *sums)
{
    float values[CHUNK];
    for (uint64_t at = 0; at < call->width; at += CHUNK) {
        const size_t count = min_u64(CHUNK, call->width - at);
        widen_elements(call->type, result + at * call->element_bytes, count, values);
        for (size_t i = 0; i < count; i++)
            sums[at + i] += weight * values[i];
    }
}

static void weigh(const void *compound)
{
    const struct compound *call = compound;
    for (uint64_t entry = 0; entry < call->rows * call->top_k; entry++) {
        float *sums = (float *)call->recv + entry / call->top_k * call->width;
        const char *result = result_of_choice(call, entry);
        if (entry % call->top_k == 0)
            memset(sums, 0, call->width * sizeof *sums);
        if (result)
            add_weighted(call, result, ((const float *)call->weights)[entry], sums);
    }
}

static struct bad_data run_local(const struct compound *call, enum stage stage)
{
    const struct chorale_crew alone = {0, 1, 0};
    struct bad_data bad = {.kind = DATA_IS_GOOD};
    if (stage == STAGE_PLACE_ROWS)
        return place_rows(alone, call);
    if (stage == STAGE_NORMALISE || stage == STAGE_WEIGH) {
        reduce_in_default_modes(stage == STAGE_WEIGH ? weigh : normalise, call);
        return bad;
    }
    for (uint32_t rank = 0; rank < call->size && !bad.kind; rank++)
        bad = (stage == STAGE_ROUTE_TOKENS ? route_tokens : route_results)(alone, call, rank);
    return bad;
}

static chorale_status start(struct job *job, struct compound *compound, struct stage_run *run)
{
    if (!cpu_scratch_reserve(&run->scratch, stages_lay_out(NULL, false, compound)))
        return job_fail(job, fail_memory("a call's routes"));
    stages_lay_out(run->scratch.base, false, compound);
    run->next = stages_of(compound, false);
    return CHORALE_OK;
}

chorale_status stage_run_advance(struct job *job, const struct call *whole, struct stage_run *run)
{
    chorale_status status = run->next ? CHORALE_OK : start(job, whole->compound, run);
    if (!run->next)
        return status;
    for (; *run->next < LOCAL_STAGES; run->next++) {
        const struct bad_data bad = run_local(whole->compound, *run->next);
        if (bad.kind) {
            diagnose_bad_data(job, signature_of_call(whole), bad);
            return fault_report(&job->fault);
        }
    }
    if (*run->next == STAGE_END)
        run->next = NULL;
    else
        run->call = stage_call(whole, *run->next++);
    return CHORALE_OK;
}
