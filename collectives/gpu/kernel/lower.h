/* Lowers a plan to the arguments of the kernels that take only some plans: packets, fused,
 * stepwise, intranode and multicast. */
#ifndef COLLECTIVES_GPU_KERNEL_LOWER_H
#define COLLECTIVES_GPU_KERNEL_LOWER_H

#include "collectives/exec/fusion.h"
#include "collectives/gpu/kernel/multicast.h"
#include "collectives/gpu/launcher.h"

/* Fills in the phases of `args` and the parts of `peers`, which start as zeros. The ranks must all
 * be on one node. Parts too large for packets are left out. Returns the bytes of the longest
 * range. */
uint32_t lower_to_packets(const struct inbox_layout *layout, const struct call *call,
                          const struct plan_iter *iter, struct packet_args *args,
                          struct packet_parts *peers);

/* Completes `args`, which has its job and is otherwise zeros. Returns whether the calls are all
 * aligned copies and common sums. */
bool lower_to_fused(const struct inbox_layout *layout, const struct call *calls,
                    const struct fusion *fusion, struct fused_args *args);

/* Returns the threads of a block, or 0 if the plan does not suit that kernel. All ranks agree on
 * whether it does. */
uint32_t lower_to_stepwise(const struct exec_context *ctx, const struct pipeline_args *args,
                           struct stepwise_args *packets);

/* Fills in `args`, which has only its call, and the lists for a build with that capacity. Returns
 * false if the plan does not suit that kernel. */
bool lower_to_intranode(const struct plan *plan, uint32_t capacity, struct intranode_args *args,
                        struct intranode_lists *lists);

/* Has the step that gathers an allreduce's sums add them to any norm's residual, which saves
 * writing and reading them. */
void lower_adding_to_intranode(struct launcher *launcher, const struct call *call,
                               const struct plan_iter *iter, struct intranode_args *args);

/* Completes `args`, which has its flat plan and the fields of its call that every kernel shares. */
void lower_to_multicast(struct exec_context *ctx, struct multicast_args *args);

#endif
