/* Start-up of multicast for the kernel executor. */
#ifndef COLLECTIVES_GPU_KERNEL_MULTICAST_START_H
#define COLLECTIVES_GPU_KERNEL_MULTICAST_START_H

#include "collectives/exec/executor.h"
#include "collectives/gpu/kernel/table.h"

/* If a multicast transport is named, opens it and checks it on known answers, or has all ranks fall
 * back. It fails only if the ranks cannot exchange their results. The GPU must be current. */
chorale_status multicast_start(struct exec_context *ctx, int ptx_version,
                               struct kernel_table *kernels);

#endif
