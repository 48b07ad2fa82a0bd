/* Chooses the host or a GPU for each local rank, as --device says. */
#ifndef PERF_SWEEP_DEVICE_OPEN_H
#define PERF_SWEEP_DEVICE_OPEN_H

#include "perf/sweep/device.h"

#define DEVICE_ANY_GPU (-3) /* distinct from CHORALE_DEVICE_AUTO and CHORALE_DEVICE_HOST */

/* Collective. `wanted` is a CUDA ordinal, or one of the three constants above. */
void device_open(int wanted, int local_count);

/* Fills local_ranks[index] with the first rank's device, and a new stream or the NULL stream. */
void device_add_stream(int index, bool is_new);

#endif
