/* Times and checks one call, for every contender, with one loop. */
#ifndef PERF_SWEEP_MEASURE_H
#define PERF_SWEEP_MEASURE_H

#include "perf/sweep/contender.h"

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
                           char description[DESCRIPTION_BYTES]);

/* Collective. These measure Chorale alone and combine nothing across ranks, so the ranks' calls may
 * differ. They need one rank in each process, and no graphs. */
int64_t measure_local_wrong(const struct options *options, const struct buffers *buffers,
                            struct call call);
double measure_local_seconds(const struct options *options, const struct buffers *buffers,
                             struct call call, int iters);

/* The seconds that the cost model predicts for the first local rank. It is not collective. */
double measure_local_prediction(const struct buffers *buffers, struct call call);

#endif
