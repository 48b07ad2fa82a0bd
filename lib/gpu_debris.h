/* Freeing GPU or pinned memory can wait for all work on the GPU, and so for a kernel that waits for
 * a peer. What a closing device gives up is therefore kept as debris, until a safe moment. */
#ifndef LIB_GPU_DEBRIS_H
#define LIB_GPU_DEBRIS_H

#include "lib/gpu.h"

struct remains {
    void *base, *address;
    size_t bytes;
};

/* Calls `release` with the GPU current: now, unless the device is closing. */
void gpu_discard(const struct device *device, void (*release)(struct remains),
                 struct remains remains);

/* Frees the debris of all devices on this GPU. It may wait for the GPU's work. */
void gpu_clear_debris(const struct device *device);

#endif
