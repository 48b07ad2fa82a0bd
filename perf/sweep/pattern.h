/* Test data. It repeats, so that a large buffer is filled by copying and checked by comparing. The
 * values are integers so small that every partial result is exact in the type, so the right answer
 * is the same for any order of reduction and any intermediate rounding. */
#ifndef PERF_SWEEP_PATTERN_H
#define PERF_SWEEP_PATTERN_H

#include <stdint.h>

#include "perf/sweep/types.h"

/* In elements. A prime, so that data misplaced by a tile or a slot does not match. */
#define PATTERN_PERIOD 1021
#define PATTERN_MAX_BYTES (PATTERN_PERIOD * sizeof(uint64_t))

/* Fills outputs before a check. No input or result is made of this byte alone. */
#define PATTERN_POISON 0x77

struct pattern {
    chorale_type type;
    int op;
    int ranks;
    uint64_t seed;
};

/* The bits of a rank's factor in OP_MULSUM. */
uint64_t pattern_scalar(chorale_type type, int rank);

/* Both write the first `count` <= PATTERN_PERIOD elements. */
void pattern_input(const struct pattern *pattern, int rank, size_t count, void *out);
void pattern_reduced(const struct pattern *pattern, size_t count, void *out);

#endif
