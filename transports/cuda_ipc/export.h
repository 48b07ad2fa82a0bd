#ifndef TRANSPORTS_CUDA_IPC_EXPORT_H
#define TRANSPORTS_CUDA_IPC_EXPORT_H

#include "lib/device/deferred_free.h"
#include "transports/core/transport.h"

static inline struct remains region_remains(const struct region *region)
{
    return (struct remains){region->base, region->address, region->bytes, false};
}

extern const struct share_ops cuda_share_ops;
extern const struct transport cuda_ipc_transport;

#endif
