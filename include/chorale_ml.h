/* Collectives for the layers of large models: sums that widen to float32, allreduce with RMSNorm,
 * and the exchanges of a mixture of experts. docs/ml.md gives their arithmetic.
 *
 * They are collectives like those of chorale.h, which explains the tags: they take any buffer, and
 * work in groups and graphs. Unless a function says otherwise, a buffer that it writes may overlap
 * no other. A row is `width` adjacent elements, and a buffer's rows lie one after another. A buffer
 * has at most INT32_MAX rows, divided by `top_k` if there is one. */
#ifndef CHORALE_ML_H
#define CHORALE_ML_H

#include <stdint.h>

#include "chorale.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As chorale_allreduce() and chorale_reduce_scatter() would be on `send` converted to float32.
 * `type` is that of `send`: fp8, fp16, bf16 or float32. `op` is CHORALE_SUM or CHORALE_AVG. Unless
 * `accumulates` is 0, the result is added to what `recv` holds; all ranks must agree on that.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_allreduce_to_float32(const void *send, float *recv, size_t count,
                                            chorale_type type, chorale_op op, int accumulates,
                                            chorale_comm *comm, chorale_stream stream);
chorale_status chorale_reduce_scatter_to_float32(const void *send, float *recv, size_t count,
                                                 chorale_type type, chorale_op op, int accumulates,
                                                 chorale_comm *comm, chorale_stream stream);

#define CHORALE_MAX_NORM_WIDTH 65536

/* Adds the sum of all ranks' `send` to `residual`, and gives `recv` each row of that divided by its
 * root mean square and multiplied by `weight`, which is one row. `epsilon` is added to the mean.
 * `type` is fp16, bf16 or float32. `recv` may be `send`. An unfinished call leaves `residual`
 * undefined too.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_allreduce_rms_norm(const void *send, void *recv, void *residual,
                                          const void *weight, size_t rows, size_t width,
                                          float epsilon, chorale_type type, chorale_comm *comm,
                                          chorale_stream stream);

/* An alltoall of rows whose counts are read when it runs, so they may come from an earlier kernel.
 * The first send_counts[0] rows of `send` go to rank 0, the next to rank 1, and so on. `recv` gets
 * the rows of rank 0, 1 and so on, and `recv_counts` their numbers. The capacities are the rows
 * that the buffers hold. Counts that exceed either fail the communicator with CHORALE_ERR_MISMATCH.
 * Processes that share a GPU need MPS for this call and the next two.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_alltoallv_dynamic(const void *send, const size_t *send_counts,
                                         size_t send_capacity, void *recv, size_t *recv_counts,
                                         size_t recv_capacity, size_t width, chorale_type type,
                                         chorale_comm *comm, chorale_stream stream);

#define CHORALE_MAX_TOP_K 32
#define CHORALE_MAX_EXPERTS 65536
#define CHORALE_NO_EXPERT (-1)

/* Where one layer's tokens go. Rank r has experts r * n up to (r + 1) * n, where n is `experts`
 * divided by the number of ranks, rounded up. The arrays are buffers: a call uses them when it
 * runs, but is done with this struct when it returns. */
typedef struct chorale_routing {
    int experts, top_k; /* the same on all ranks */
    size_t tokens;      /* that this rank sends */
    size_t capacity;    /* the most rows that it can receive */

    /* `top_k` for each token. Any may be CHORALE_NO_EXPERT, as for padding. */
    const int32_t *token_experts;

    /* Dispatch writes these, and combine reads them. Each of the `capacity` rows has its token's
     * `top_k` experts, numbered from this rank's first. Those of other ranks, and all of a row that
     * did not come, are CHORALE_NO_EXPERT. `row_counts` has the number of rows from each rank. */
    int32_t *row_experts;
    size_t *row_counts;
} chorale_routing;

/* Sends each token's row of `send` once to every rank that has any of its experts. `recv` gets them
 * in the order of their ranks, and then of their tokens. An expert that does not exist, or more
 * rows than the capacity, fail the communicator with CHORALE_ERR_MISMATCH.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_dispatch(const void *send, void *recv, size_t width, chorale_type type,
                                const chorale_routing *routing, chorale_comm *comm,
                                chorale_stream stream);

/* Returns the experts' results to the tokens of a dispatch. `send` has a row for each entry of
 * `row_experts`, which is read only if that names an expert. `weights` has a number for each entry
 * of `token_experts`. `recv` gets a row for each token: the weighted sum of its results. `type` is
 * that of `send`: fp8, fp16, bf16 or float32.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_combine(const void *send, float *recv, const float *weights, size_t width,
                               chorale_type type, const chorale_routing *routing,
                               chorale_comm *comm, chorale_stream stream);

#ifdef __cplusplus
}
#endif

#endif
