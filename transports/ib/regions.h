/* Registering users' memory on every rail. A key has one word for each. */
#ifndef TRANSPORTS_IB_REGIONS_H
#define TRANSPORTS_IB_REGIONS_H

#include "transports/ib/conn.h"

/* Fails with the reason unless the ports should reach the GPU's memory. */
chorale_status regions_check_gpu_direct(const struct net_context *ctx);

/* The `register_memory` and `deregister_memory` of struct net_ops. */
chorale_status regions_register(struct net_context *ctx, void *address, size_t bytes,
                                bool is_on_gpu, struct net_region *region);
void regions_deregister(struct net_region *region);

#endif
