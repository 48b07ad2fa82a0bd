#include "collectives/gpu/kernel/multicast_start.h"

#include <string.h>

#include "collectives/gpu/kernel/multicast.h"
#include "collectives/plan/arith.h"
#include "lib/log.h"

_Static_assert(sizeof(struct muster) == BARRIER_BYTES, "the layout leaves room for musters");

union vector {
    uint32_t words[4];
    uint16_t halves[8];
};

/* The trial lies at the end of the memory, so it also shows that the binding reaches that far. */
struct trial {
    struct multicast *multicast;
    uint32_t rank, size;
    size_t offset, bytes;
    union vector vectors[TRIAL_ROWS * MAX_FAN];
};

/* The sum of what some ranks bring to an element. It is so small that it is exact in any order, and
 * shows if any one is missing. */
static float sum_of_ranks(uint32_t first, uint32_t end, uint32_t element)
{
    uint32_t sum = 0;
    for (uint32_t rank = first; rank < end; rank++)
        sum += (rank + element) % 7 + 1;
    return (float)sum;
}

/* The last row is all zeros. */
static void fill_sums(uint32_t first_rank, uint32_t end_rank, struct trial *trial)
{
    memset(trial->vectors, 0, sizeof trial->vectors);
    for (uint32_t owner = 0; owner < trial->size; owner++) {
        union vector *column = &trial->vectors[owner];
        for (uint32_t i = 0; i < LENGTH(column->halves); i++) {
            float sum = sum_of_ranks(first_rank, end_rank, owner + i);
            column[TRIAL_FLOAT32 * trial->size].words[i / 2] = f32_to_bits(sum);
            column[TRIAL_BFLOAT16 * trial->size].halves[i] = bf16_narrow(sum);
            column[TRIAL_FLOAT16 * trial->size].halves[i] = f16_narrow(sum);
        }
    }
}

/* These would change if a store took them for floats: two NaNs, a subnormal and -0. */
static union vector fragile_bits(uint32_t rank)
{
    return (union vector){{F32_INFINITY + 1 + rank, ~rank, 1 + rank, F32_SIGN}};
}

static chorale_status set_out(struct trial *trial)
{
    fill_sums(trial->rank, trial->rank + 1, trial);
    return gpu_copy(trial->multicast->device, trial->vectors, trial->bytes,
                    trial->multicast->own + trial->offset);
}

static chorale_status run(const struct trial *trial, CUfunction kernel)
{
    CUstream stream = trial->multicast->device->stream;
    struct multicast_trial_args args = {
        .all = trial->multicast->all + trial->offset, .rank = trial->rank, .size = trial->size};
    union vector bits = fragile_bits(trial->rank);
    memcpy(args.bits, &bits, sizeof args.bits);
    CUlaunchConfig config = {1, 1, 1, TRIAL_ROWS, 1, 1, 0, stream, NULL, 0};
    CUresult result = driver.cuLaunchKernelEx(&config, kernel, (void *[]){&args}, NULL);
    if (result == CUDA_SUCCESS)
        result = driver.cuStreamSynchronize(stream);
    return driver_check(result, "trying multicast");
}

static chorale_status judge(struct trial *trial)
{
    static const char *const rows[TRIAL_ROWS] = {"sum of float32", "sum of bfloat16",
                                                 "sum of float16", "copy"};
    union vector got[LENGTH(trial->vectors)];
    chorale_status status = gpu_copy(trial->multicast->device,
                                     trial->multicast->own + trial->offset, trial->bytes, got);
    fill_sums(0, trial->size, trial);
    for (uint32_t rank = 0; rank < trial->size; rank++)
        trial->vectors[TRIAL_BITS * trial->size + rank] = fragile_bits(rank);
    for (uint32_t i = 0; i < TRIAL_ROWS * trial->size && status == CHORALE_OK; i++)
        if (memcmp(got[i].words, trial->vectors[i].words, sizeof got[i].words) != 0)
            return fail(CHORALE_ERR_UNAVAILABLE, "a trial brought it a wrong %s from rank %u",
                        rows[i / trial->size], i % trial->size);
    return status;
}

static bool passes_trial(struct multicast *multicast, CUfunction kernel)
{
    const struct job *job = multicast->job;
    size_t bytes = TRIAL_ROWS * job->size * sizeof(union vector);
    struct trial trial = {multicast, job->rank, job->size, multicast->bytes - bytes,
                          .bytes = bytes};
    return multicast_vote(multicast, set_out(&trial)) &&
           multicast_vote(multicast, run(&trial, kernel)) &&
           multicast_vote(multicast, judge(&trial));
}

chorale_status multicast_start(struct launcher *launcher)
{
    struct exec_context *ctx = launcher->ctx;
    const struct inbox_layout *layout = &ctx->layout;
    struct multicast *multicast = &ctx->links.multicast;
    struct kernels *kernels = &launcher->kernels;
    if (!multicast->transport)
        return CHORALE_OK;
    multicast->shares_gpus = layout->shares_gpus;
    if (multicast_open(multicast, 2 * (size_t)layout->workers * layout->multicast_half_bytes) &&
        multicast_vote(multicast, kernels_load_multicast(&ctx->device, kernels)) &&
        passes_trial(multicast, kernels->multicast_trial))
        log_line(LOG_INFO, "%s: %s reaches all ranks, through %zu bytes of each",
                 ctx->job.fault.label, multicast->transport->name, multicast->bytes);
    return multicast->rendezvous;
}
