/* `chorale-perf split` measures what a communicator costs in Chorale and in MPI: the time to split
 * and destroy one, and the threads, descriptors and memory that live ones hold. */
#ifndef PERF_SWEEP_MODES_SPLIT_H
#define PERF_SWEEP_MODES_SPLIT_H

#include "perf/sweep/options.h"

/* Collective. Returns whether all checked results were right, the same on every rank. */
bool split_run(const struct options *options);

#endif
