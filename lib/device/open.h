/* Counts, describes and opens devices. */
#ifndef LIB_DEVICE_OPEN_H
#define LIB_DEVICE_OPEN_H

#include "lib/device/device.h"

/* Fails with CHORALE_ERR_UNAVAILABLE, and the reason, if there is no GPU. */
chorale_status device_count_gpus(int *count);

/* `ordinal` is that of a visible GPU, or CHORALE_DEVICE_HOST. */
chorale_status device_describe(int ordinal, chorale_device_info *info);

/* Returns the calling thread's current GPU, or CHORALE_DEVICE_AUTO. Does not load the driver. */
int device_of_this_thread(void);

/* `wanted` is as in chorale_config. */
chorale_status device_open(int wanted, int node_rank, struct device *device);

#endif
