/* Measures one collective over the sizes, types, operators and roots that the options name. */
#ifndef PERF_SWEEP_MODES_SWEEP_H
#define PERF_SWEEP_MODES_SWEEP_H

#include "perf/sweep/options.h"

/* Collective. Returns whether all went well, the same on every rank. */
bool sweep_run(const struct options *options);

#endif
