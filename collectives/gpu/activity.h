/* Tells lib/device/deferred_free.h whether any of the library's kernels may be running on a GPU,
 * those of communicators that have been aborted included. The GPU must be current. */
#ifndef COLLECTIVES_GPU_ACTIVITY_H
#define COLLECTIVES_GPU_ACTIVITY_H

#include "collectives/gpu/watchdog.h"
#include "lib/device/driver.h"

struct activity;

/* *event follows the communicator's latest work. */
chorale_status activity_open(const struct device *device, const struct watchdog *watchdog,
                             CUevent *event, struct activity **activity);

/* If that work has not ended, it takes over the event and leaves NULL in its place. Until then it
 * keeps telling the kernels which peers have died. NULL is accepted. */
void activity_close(struct activity *activity);

#endif
