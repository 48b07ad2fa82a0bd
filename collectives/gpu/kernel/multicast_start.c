#include "collectives/gpu/kernel/multicast_start.h"

#include <string.h>

#include "collectives/gpu/kernel/multicast.h"
#include "collectives/plan/arith.h"
#include "lib/log.h"

_Static_assert(sizeof(struct multicast_barrier) == BARRIER_BYTES,
               "the layout leaves room for the barriers");

union vector {
    uint32_t words[4];
    uint16_t halves[8];
};

/* The self-test uses the end of the multicast memory, so it also shows that the binding reaches
 * that far. */
struct self_test {
    struct multicast *multicast;
    uint32_t rank, size;
    size_t offset, bytes;
    union vector vectors[SELF_TEST_ROWS * MAX_GPU_RANKS];
};

/* The sum of the values that ranks `first` to `end` - 1 give for an element. The values are small,
 * so the sum is exact in any order, and positive, so a missing rank shows. */
static float sum_of_ranks(uint32_t first, uint32_t end, uint32_t element)
{
    uint32_t sum = 0;
    for (uint32_t rank = first; rank < end; rank++)
        sum += (rank + element) % 7 + 1;
    return (float)sum;
}

/* The last row is all zeros. */
static void fill_sums(uint32_t first_rank, uint32_t end_rank, struct self_test *test)
{
    memset(test->vectors, 0, sizeof test->vectors);
    for (uint32_t owner = 0; owner < test->size; owner++) {
        union vector *column = &test->vectors[owner];
        for (uint32_t i = 0; i < LENGTH(column->halves); i++) {
            float sum = sum_of_ranks(first_rank, end_rank, owner + i);
            column[SELF_TEST_FLOAT32 * test->size].words[i / 2] = f32_to_bits(sum);
            column[SELF_TEST_BFLOAT16 * test->size].halves[i] = bf16_narrow(sum);
            column[SELF_TEST_FLOAT16 * test->size].halves[i] = f16_narrow(sum);
        }
    }
}

/* Bits that a store would change if it treated them as floats: two NaNs, a subnormal and -0. */
static union vector fragile_bits(uint32_t rank)
{
    return (union vector){{F32_INFINITY + 1 + rank, ~rank, 1 + rank, F32_SIGN}};
}

static chorale_status write_inputs(struct self_test *test)
{
    fill_sums(test->rank, test->rank + 1, test);
    return gpu_copy(test->multicast->device, test->vectors, test->bytes,
                    test->multicast->own + test->offset);
}

static chorale_status run(const struct self_test *test, CUfunction kernel)
{
    CUstream stream = test->multicast->device->stream;
    struct self_test_args args = {
        .all = test->multicast->all + test->offset, .rank = test->rank, .size = test->size};
    union vector bits = fragile_bits(test->rank);
    memcpy(args.bits, &bits, sizeof args.bits);
    CUlaunchConfig config = {1, 1, 1, SELF_TEST_ROWS, 1, 1, 0, stream, NULL, 0};
    CUresult result = driver.cuLaunchKernelEx(&config, kernel, (void *[]){&args}, NULL);
    if (result == CUDA_SUCCESS)
        result = driver.cuStreamSynchronize(stream);
    return driver_check(result, "testing multicast");
}

static chorale_status check_results(struct self_test *test)
{
    static const char *const rows[SELF_TEST_ROWS] = {"sum of float32", "sum of bfloat16",
                                                     "sum of float16", "copy"};
    union vector got[LENGTH(test->vectors)];
    chorale_status status =
        gpu_copy(test->multicast->device, test->multicast->own + test->offset, test->bytes, got);
    fill_sums(0, test->size, test);
    for (uint32_t rank = 0; rank < test->size; rank++)
        test->vectors[SELF_TEST_BITS * test->size + rank] = fragile_bits(rank);
    for (uint32_t i = 0; i < SELF_TEST_ROWS * test->size && status == CHORALE_OK; i++)
        if (memcmp(got[i].words, test->vectors[i].words, sizeof got[i].words) != 0)
            return fail(CHORALE_ERR_UNAVAILABLE, "the self-test gave it a wrong %s from rank %u",
                        rows[i / test->size], multicast_member(test->multicast, i % test->size));
    return status;
}

static bool passes_self_test(struct multicast *multicast, CUfunction kernel)
{
    size_t bytes = SELF_TEST_ROWS * multicast->size * sizeof(union vector);
    struct self_test test = {multicast, multicast->rank, multicast->size, multicast->bytes - bytes,
                             .bytes = bytes};
    return multicast_vote(multicast, write_inputs(&test)) &&
           multicast_vote(multicast, run(&test, kernel)) &&
           multicast_vote(multicast, check_results(&test));
}

chorale_status multicast_start(struct exec_context *ctx, int ptx_version,
                               struct kernel_table *kernels)
{
    const struct inbox_layout *layout = &ctx->layout;
    struct multicast *multicast = &ctx->links.multicast;
    if (!multicast->transport)
        return CHORALE_OK;
    multicast->shares_gpus = layout->gpu_ranks > 1;
    if (multicast_open(multicast, layout->multicast.bytes) &&
        multicast_vote(multicast,
                       gpu_zero(&ctx->device, multicast->own, layout->multicast.slots_offset)) &&
        multicast_vote(multicast,
                       kernel_table_load_multicast(&ctx->device, ptx_version, kernels)) &&
        passes_self_test(multicast, kernels->multicast_self_test))
        log_line(LOG_INFO, "%s: %s reaches all ranks of the node, through %zu bytes of each",
                 ctx->job.fault.label, multicast->transport->name, multicast->bytes);
    return multicast->start_status;
}
