/* The nvls transport: one CUDA multicast object for all GPUs of a node, served by an NVLink switch.
 *
 * The object starts with the executor's staging memory. In the rest, each rank binds its registered
 * buffers on its own, at the lowest free offset. Ranks that register alike therefore get the same
 * offsets, which each call checks. */
#ifndef TRANSPORTS_NVLS_NVLS_H
#define TRANSPORTS_NVLS_NVLS_H

#include <sys/queue.h>

#include "lib/device/vmm.h"
#include "transports/core/multicast.h"

#ifdef DRIVER_HAS_MULTICAST

struct mc_object {
    CUdevice gpu;
    CUmulticastObjectProp properties;
    size_t min_granularity, recommended_granularity;

    bool is_held, is_bound, is_mapped;
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    struct gpu_buffer memory;

    pthread_mutex_t lock;
    LIST_HEAD(, mc_binding) bindings; /* of registered buffers, by offset */
};

#define WINDOWS_BYTES (CHORALE_WINDOWS * sizeof(struct chorale_window))

chorale_status bindings_add(struct multicast *multicast, uint32_t key, void *address, size_t bytes);
void bindings_remove(struct multicast *multicast, uint32_t key);

/* The GPU must be current, and no kernel may still use a binding. */
void bindings_clear(struct mc_object *object);

#endif

#endif
