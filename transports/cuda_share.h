#ifndef TRANSPORTS_CUDA_SHARE_H
#define TRANSPORTS_CUDA_SHARE_H

#include "lib/gpu_debris.h"
#include "transports/transport.h"

static inline struct remains region_remains(const struct region *region)
{
    return (struct remains){region->base, region->address, region->bytes, false};
}

extern const struct share_ops cuda_share_ops;
extern const struct transport cuda_ipc_transport;

#endif
