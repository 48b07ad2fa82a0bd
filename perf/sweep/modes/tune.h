/* `chorale-perf tune` tries values for the settings that change speed, and prints the best. */
#ifndef PERF_SWEEP_MODES_TUNE_H
#define PERF_SWEEP_MODES_TUNE_H

#include "perf/sweep/options.h"

/* Notes which settings the user has set, and adds the others to the environment. */
void tune_prepare(void);

bool tune_run(const struct options *options);

#endif
