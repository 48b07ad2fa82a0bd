/* Times and checks one call, for every contender, with one loop. */
#ifndef PERF_SWEEP_MEASURE_H
#define PERF_SWEEP_MEASURE_H

#include "perf/sweep/options.h"

#define UNCHECKED (-1)

struct result {
    double time_us; /* of one call, or NaN if it was not made */
    int64_t wrong;  /* elements on all ranks, or UNCHECKED */
};

/* Collective. `buffers` are the local ranks'. Gives one result for each of the options' contenders,
 * the same on every rank. */
void measure(const struct options *options, const struct buffers *buffers, const struct call *call,
             int iters, struct result results[MAX_CONTENDERS]);

/* Collective. The slowest rank's time to open the contender and make the call once. */
double measure_start_up_ms(const struct options *options, const struct buffers *buffers,
                           struct call call, const struct contender *contender,
                           char note[NOTE_BYTES]);

/* Collective, with one rank to a process and no graphs. These give this rank's own figure for
 * Chorale, so the ranks' calls may differ. */
int64_t measure_wrong_here(const struct options *options, const struct buffers *buffers,
                           struct call call);
double measure_seconds_here(const struct options *options, const struct buffers *buffers,
                            struct call call, int iters);

#endif
