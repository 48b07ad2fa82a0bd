/* Checks and times the pairs of ranks that a transport links, and reports wrong or slow ones. */
#ifndef PERF_SWEEP_MODES_PAIRS_H
#define PERF_SWEEP_MODES_PAIRS_H

#include "perf/sweep/modes/trial.h"

/* Collective. */
void pairs_test(struct trial *trial);

#endif
