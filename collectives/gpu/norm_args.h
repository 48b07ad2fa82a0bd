/* The arguments and shapes of the kernels in norm.cu. */
#ifndef COLLECTIVES_GPU_NORM_ARGS_H
#define COLLECTIVES_GPU_NORM_ARGS_H

#include "collectives/gpu/output_progress.h"
#include "collectives/gpu/status.h"

#define NORM_THREADS 1024 /* at most */
#define NORM_VECTOR_BYTES 16
#define OVERLAPPED_NORM_VECTORS 2 /* of a thread; in the other kernels it takes one at a time */

enum norm_kernel {
    NORM_ANY,
    NORM_OVERLAPPED,
    NORM_ALIGNED_F32,
    NORM_ALIGNED_F16,
    NORM_ALIGNED_BF16,
    NORM_KERNELS
};

struct norm_args {
    char *sums, *residual; /* the results replace the first */
    const char *weights;
    struct kernel_state state;
    uint32_t rows, width, row_bytes, type;
    float epsilon;
    uint32_t tiles;        /* of all parts of the allreduce */
    struct extent unadded; /* the allreduce has added its other sums to the residual itself */
    struct output_progress progress;
};

#endif
