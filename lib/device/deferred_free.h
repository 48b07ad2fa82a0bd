/* Deferred freeing of GPU and pinned memory.
 *
 * Freeing such memory can wait for all work on the GPU, and so for a kernel that waits for a peer.
 * The buffers of a closing device are therefore queued until none of the library's kernels is
 * running on that GPU. While a GPU has queued buffers, one thread polls for that moment on behalf
 * of all communicators. */
#ifndef LIB_DEVICE_DEFERRED_FREE_H
#define LIB_DEVICE_DEFERRED_FREE_H

#include "lib/device/gpu_context.h"

/* The argument of a release function, which alone gives the first three fields a meaning. */
struct gpu_buffer {
    void *base, *address;
    size_t bytes;
    bool waits_for_gpu; /* the release waits for all work on the GPU */
};

/* Calls `release` with the GPU current: at once if the device is open, and otherwise some time
 * after gpu_free_deferred(). */
void gpu_free_later(const struct device *device, void (*release)(struct gpu_buffer),
                    struct gpu_buffer buffer);

/* Frees the buffers of this device and of closed devices on its GPU. If the GPU is busy or the
 * device is abandoned, the thread frees them later. Except on an abandoned device, the call may
 * wait for the application's own work on the GPU. */
void gpu_free_deferred(const struct device *device);

/* Bracket a series of launches, and keep deferred frees out of it. A free blocks later launches, so
 * it must not start to wait for a kernel that depends on one of them. */
void deferred_free_pause(const struct device *device);
void deferred_free_resume(const struct device *device);

/* Sets the test for whether the library's kernels are running in a context. It is polled, with that
 * context current, while the GPU has queued buffers and its thread is not in a free. */
void deferred_free_set_guard(bool (*is_busy)(CUcontext));

#endif
