/* `chorale-perf verify` tests each transport: every collective, and then the pairs of ranks. */
#ifndef PERF_SWEEP_MODES_VERIFY_H
#define PERF_SWEEP_MODES_VERIFY_H

#include "perf/sweep/options.h"

/* Collective. Returns whether nothing was wrong and nothing failed, the same on every rank. */
bool verify_run(const struct options *options);

#endif
