/* Exporting and mapping GPU memory that the user allocated. */
#ifndef TRANSPORTS_CUDA_IPC_EXPORT_H
#define TRANSPORTS_CUDA_IPC_EXPORT_H

#include "lib/device/deferred_free.h"
#include "transports/core/transport.h"

static inline struct gpu_buffer region_gpu_buffer(const struct region *region)
{
    return (struct gpu_buffer){region->base, region->address, region->bytes, false};
}

extern const struct ipc_ops cuda_ipc_ops;
extern const struct transport cuda_ipc_transport;

#endif
