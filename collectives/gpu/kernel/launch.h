/* Turns calls into kernel launches: one for each collective, and one for all of a batch's sends and
 * receives. A call with variable counts sends its small parts as packets, and any others take a
 * second launch. A large call may be preceded by the gate kernel; see gate.cu. */
#ifndef COLLECTIVES_GPU_KERNEL_LAUNCH_H
#define COLLECTIVES_GPU_KERNEL_LAUNCH_H

#include "collectives/gpu/executor.h"
#include "collectives/gpu/kernel/table.h"

struct kernel_executor {
    struct gpu_executor base; /* first, so that the two convert by a cast */
    struct kernel_table kernels;
};

/* For enqueue_ops. `base` belongs to a kernel_executor. */
chorale_status launch_call(struct gpu_executor *base, const struct call *call);
chorale_status launch_fused(struct gpu_executor *base, const struct call *calls,
                            const struct fusion *fusion);
chorale_status launch_transfers(struct gpu_executor *base, const struct batch *batch);
chorale_status launch_transformed(struct gpu_executor *base, const struct call *earlier,
                                  const struct call *given);

#endif
