/* Turns calls into kernel launches: one for all of a batch's transfers, and one for a collective.
 * Where parts are listed, the small ones go as packets and any others take a second launch.
 * A large call may have a gate before it; see gate.cu. */
#ifndef COLLECTIVES_GPU_KERNEL_LAUNCH_H
#define COLLECTIVES_GPU_KERNEL_LAUNCH_H

#include "collectives/gpu/kernel/launcher.h"

struct operands operands_of(const struct exec_context *ctx, const struct call *call);

/* The GPU must be current. */
chorale_status launch_call(struct launcher *launcher, const struct call *call);
chorale_status launch_transfers(struct launcher *launcher, const struct batch *batch);

#endif
