/* A layer over the mock driver that runs the kernel executor's kernels on the emulator of
 * test/kernels.
 *
 * Launches are queued by stream, and advance only in launches_step(), which the driver's queries
 * and waits also call. So a test decides who is late, and a failure repeats. A launch that allows
 * it starts before the one ahead has ended. Copies and memsets do not wait for launches, and no
 * stream can wait for another. The host can read device memory. */
#ifndef TEST_DRIVER_LAUNCHES_H
#define TEST_DRIVER_LAUNCHES_H

#include <cuda.h>
#include <stdbool.h>

/* Lets the kernels of all GPUs run briefly. */
void launches_step(void);

/* The kernels of a paused stream do not run. */
void launches_pause(CUstream stream, bool is_paused);

bool launches_are_pending(CUstream stream);

/* The stream's kernels since the last call, without "chorale_" and separated by spaces. The text
 * lasts until the next launch. */
const char *launches_take_names(CUstream stream);

/* The first argument of the stream's latest kernel. It lasts until the next launch. */
const void *launches_latest_argument(CUstream stream);

#endif
