/* Keeps the library's own threads out of the GPU driver while that shuts down at exit. */
#ifndef LIB_DEVICE_EXIT_GUARD_H
#define LIB_DEVICE_EXIT_GUARD_H

#include "lib/device/device.h"

/* Call it once the driver has started, so that the handler runs before the driver's own. */
void exit_guard_install(void);

/* For a GPU, returns false if the process is exiting, and otherwise has an exit wait a moment for
 * the leave. */
bool exit_guard_enter(const struct device *device);
void exit_guard_leave(const struct device *device);

#endif
