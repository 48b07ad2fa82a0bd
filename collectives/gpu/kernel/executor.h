/* The kernel executor, which runs each call of a GPU rank as a kernel on the caller's stream. */
#ifndef COLLECTIVES_GPU_KERNEL_EXECUTOR_H
#define COLLECTIVES_GPU_KERNEL_EXECUTOR_H

#include "collectives/exec/executor.h"

extern const struct executor_ops kernel_executor;

#endif
