/* Rewrites a plan for the kernels that do not walk it themselves. */
#ifndef COLLECTIVES_GPU_KERNEL_LOWER_H
#define COLLECTIVES_GPU_KERNEL_LOWER_H

#include "collectives/exec/executor.h"
#include "collectives/gpu/kernel/multicast.h"

/* The ranks must all be on one node. `args` has its rank, and zeros for the phases. Parts that are
 * too large for packets are left out. Returns the bytes of the longest range. */
uint32_t lower_to_packets(const struct inbox_layout *layout, const struct call *call,
                          const struct plan_iter *iter, struct packet_args *args);

/* `args` has its call, and zeros for the rest. Returns false if the plan is not for that kernel. */
bool lower_to_intranode(const struct plan *plan, struct intranode_args *args);

/* All ranks get the same answer. */
bool multicast_suits(const struct call *call, const struct flat_plan *flat_plan);

/* `args` has its outline, and those parts of its call that do not depend on the way. */
void lower_to_multicast(struct exec_context *ctx, struct multicast_args *args);

#endif
