/* Rewrites a plan as the phases of the packet kernel. */
#ifndef COLLECTIVES_KERNEL_LOWER_H
#define COLLECTIVES_KERNEL_LOWER_H

#include "collectives/exec/layout.h"
#include "collectives/kernel/args.h"

/* The ranks must all be on one node. `args` has its rank, and zeros for the phases. Parts that are
 * too large for packets are left out. Returns the bytes of the longest range. */
uint32_t lower_to_packets(const struct layout *layout, const struct call *call,
                          const struct walk *walk, struct packet_args *args);

#endif
