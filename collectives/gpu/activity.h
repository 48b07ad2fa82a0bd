/* Tracks whether any of the library's kernels may be running on a GPU, including those of aborted
 * communicators. lib/device/deferred_free.h asks before it frees memory, because a free waits for
 * every kernel. The GPU must be current. */
#ifndef COLLECTIVES_GPU_ACTIVITY_H
#define COLLECTIVES_GPU_ACTIVITY_H

#include "collectives/gpu/watchdog.h"
#include "lib/device/driver.h"

struct activity;

/* Starts tracking a communicator. *event must be recorded after its latest work. */
chorale_status activity_open(const struct device *device, const struct watchdog *watchdog,
                             CUevent *event, struct activity **activity);

/* Stops tracking. If a failed communicator's work still runs, the tracker takes over the event,
 * leaves NULL in its place, and keeps reporting dead peers to the kernels until they end. NULL is
 * accepted. */
void activity_close(struct activity *activity);

#endif
