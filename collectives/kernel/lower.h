/* Recognises the plans that the packet kernel can run. */
#ifndef COLLECTIVES_KERNEL_LOWER_H
#define COLLECTIVES_KERNEL_LOWER_H

#include "collectives/kernel/args.h"

/* The ranks must all be on one node. Returns false if the plan has another shape. */
bool lower_to_packets(const struct plan *plan, uint32_t size, struct packet_phases *phases);

#endif
