/* The arguments and shapes of the kernels in stages.cu. */
#ifndef COLLECTIVES_GPU_STAGE_ARGS_H
#define COLLECTIVES_GPU_STAGE_ARGS_H

#include "collectives/gpu/status.h"

#define STAGE_THREADS 256
#define GROUP_ELEMENTS 8 /* that a thread takes at a time */

struct stage_args {
    struct kernel_state state;
    struct chorale_signature signature;
    struct compound call;
};

#endif
