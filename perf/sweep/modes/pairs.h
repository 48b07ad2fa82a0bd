/* Checks and times the pairs of ranks that a transport links, and names the wrong and the slow. */
#ifndef PERF_SWEEP_MODES_PAIRS_H
#define PERF_SWEEP_MODES_PAIRS_H

#include "perf/sweep/modes/trial.h"

/* Collective. */
void pairs_try(struct trial *trial);

#endif
