/* Whether a network's boxes are in GPU memory, for the transports whose NICs can reach it. */
#ifndef TRANSPORTS_CORE_GPU_DIRECT_H
#define TRANSPORTS_CORE_GPU_DIRECT_H

#include "transports/core/net_conn.h"

/* Fails with the reason if a NIC at this distance from the GPU is to stay out of its memory. */
chorale_status gpu_direct_check(const struct net_context *ctx, unsigned distance,
                                unsigned max_distance);

/* These record the choice, and describe it for the log. `nic` is NULL if there is none. */
void gpu_direct_use(struct net_context *ctx, bool flushes);
void gpu_direct_decline(struct net_context *ctx, const char *nic, const char *reason);

#endif
