/* Writes test data, and counts wrong results. Calls must be bound, and their streams idle. */
#ifndef PERF_SWEEP_CHECK_H
#define PERF_SWEEP_CHECK_H

#include <stdint.h>

#include "perf/sweep/buffers.h"

void check_open(void);
void check_close(void);

/* Fills both buffers with ordinary values of the call's type, for the timed calls to work on. */
void check_fill(const struct call *call, const struct buffers *buffers);

/* Poisons the call's output, then writes the input that `seed` generates. */
void check_prepare(const struct call *call, uint32_t seed);

/* Counts the elements of this rank's output that are wrong for the input of `seed`. */
int64_t check_count_wrong(const struct call *call, uint32_t seed);

#endif
