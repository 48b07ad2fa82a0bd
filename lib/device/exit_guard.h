/* Keeps the library's own threads out of the GPU driver while that shuts down at exit. */
#ifndef LIB_DEVICE_EXIT_GUARD_H
#define LIB_DEVICE_EXIT_GUARD_H

#include <stdbool.h>

/* Call it once the driver has started, so that the handler runs before the driver's own. */
void exit_guard_install(void);

/* Returns false if the process is exiting. Otherwise an exit waits a moment for the leave. */
bool exit_guard_enter(void);
void exit_guard_leave(void);

#endif
