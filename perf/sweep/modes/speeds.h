/* Times some collectives in a trial of `verify`, and compares them with the cost model. */
#ifndef PERF_SWEEP_MODES_SPEEDS_H
#define PERF_SWEEP_MODES_SPEEDS_H

#include "perf/sweep/modes/trial.h"

#define TIMED_COLLECTIVES 5

/* The slowest rank's times, or zeros if they were not taken. */
struct speeds {
    double seconds[TIMED_COLLECTIVES][SIZES];
};

/* Collective. Counts the large calls that are far slower than predicted in the trial. */
void speeds_test(struct trial *trial, struct speeds *speeds);

/* Says what the trial's way gains over another's. */
void speeds_compare(const struct trial *trial, const struct speeds *own, const char *other_name,
                    const struct speeds *other);

#endif
