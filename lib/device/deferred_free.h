/* Freeing GPU or pinned memory can wait for all work on the GPU, and so for a kernel that waits for
 * a peer. What a closing device gives up is therefore kept as debris, until none of the
 * library's kernels is running there. A thread watches for that moment while there is any. */
#ifndef LIB_DEVICE_DEFERRED_FREE_H
#define LIB_DEVICE_DEFERRED_FREE_H

#include "lib/device/gpu.h"

struct gpu_buffer {
    void *base, *address;
    size_t bytes;
    bool waits_for_gpu; /* whether releasing them waits for all work on the GPU */
};

/* Calls `release` with the GPU current: now, unless the device is closing. */
void gpu_free_later(const struct device *device, void (*release)(struct gpu_buffer),
                    struct gpu_buffer gpu_buffer);

/* No debris is freed between these two. A free also holds up later launches, so it must not come
 * to wait for a kernel that needs one of them. */
void deferred_free_pause(const struct device *device);
void deferred_free_resume(const struct device *device);

/* `is_busy` is asked with that GPU current, now and then for as long as the GPU has debris. */
void deferred_free_set_guard(bool (*is_busy)(struct CUctx_st *));

/* Frees the debris of this device and of closed ones on its GPU, or else leaves that to the thread.
 * Unless the device is abandoned, it may wait for the application's own work on the GPU. */
void gpu_free_deferred(const struct device *device);

#endif
