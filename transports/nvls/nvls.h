/* A multicast object starts with the memory that the executor stages through. The rest is its room,
 * where each rank binds its registered memory by itself, at the lowest offset that is free. So
 * ranks that register alike get the same offsets, which each call checks. */
#ifndef TRANSPORTS_NVLS_NVLS_H
#define TRANSPORTS_NVLS_NVLS_H

#include "lib/device/vmm.h"
#include "transports/core/multicast.h"

#ifdef DRIVER_HAS_MULTICAST

struct object {
    CUdevice gpu;
    CUmulticastObjectProp properties;
    size_t least_bytes, best_bytes; /* the two granularities */
    int fd;                         /* of the creator, until all have joined */
    bool is_held, is_bound, is_mapped;
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    struct gpu_buffer memory;

    pthread_mutex_t lock;
    struct berth *berths; /* in the room, by offset */
};

#define ROOM_WINDOWS_BYTES (CHORALE_WINDOWS * sizeof(struct chorale_window))

chorale_status room_admit(struct multicast *multicast, uint32_t key, void *address, size_t bytes);
void room_evict(struct multicast *multicast, uint32_t key);

/* The GPU must be current, and no kernel may still use the room. */
void room_clear(struct object *object);

#endif

#endif
