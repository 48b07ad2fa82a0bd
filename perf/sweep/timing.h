/* The benchmarks' clock, and the figure that they report of repeated times. */
#ifndef PERF_SWEEP_TIMING_H
#define PERF_SWEEP_TIMING_H

double now_s(void);

/* Sorts `values` in place. */
double median(double *values, int count);

#endif
