/* Times chorale_copy() beside the call that it stands for, by kinds of memory, size and streams. */
#ifndef PERF_SWEEP_MODES_COPIES_H
#define PERF_SWEEP_MODES_COPIES_H

#include "perf/sweep/options.h"

/* Returns whether every copy was right. */
bool copies_run(const struct options *options);

#endif
