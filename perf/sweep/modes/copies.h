/* Times chorale_copy() beside cudaMemcpyAsync() or memcpy(), by kind of memory, size and stream. */
#ifndef PERF_SWEEP_MODES_COPIES_H
#define PERF_SWEEP_MODES_COPIES_H

#include "perf/sweep/options.h"

/* Returns whether every copy was right. */
bool copies_run(const struct options *options);

#endif
