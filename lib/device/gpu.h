/* A GPU as a device. The library works in its primary context, as the CUDA runtime does. */
#ifndef LIB_DEVICE_GPU_H
#define LIB_DEVICE_GPU_H

#include "lib/device/device.h"
#include "lib/device/driver.h"

chorale_status gpu_count(int *count);
int gpu_current_or(int fallback);
chorale_status gpu_describe(int ordinal, chorale_device_info *info);
chorale_status gpu_open(int ordinal, struct device *device);

/* Between these two, the GPU is current, and calls that are not captured may be made while a
 * stream is being captured. Afterwards the thread is as it was. */
struct gpu_scope {
    bool pushed;
    CUstreamCaptureMode mode;
};

struct gpu_scope gpu_enter(const struct device *device);
void gpu_leave(struct gpu_scope visit);

/* These two have finished when they return. */
chorale_status gpu_zero(const struct device *device, void *memory, size_t bytes);
chorale_status gpu_copy(const struct device *device, const void *from, size_t bytes, void *to);

#endif
