/* The settings that a sweep varies. Each combination of their values gets its own communicator. */
#ifndef PERF_SWEEP_TUNING_H
#define PERF_SWEEP_TUNING_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define MAX_KNOB_VALUES 32

enum knob { KNOB_SLOT_BYTES, KNOB_DEPTH, KNOB_BLOCKS, KNOB_COUNT };

struct tuning {
    uint64_t values[KNOB_COUNT][MAX_KNOB_VALUES];
    int counts[KNOB_COUNT]; /* 0 leaves the setting alone */
};

/* Reads a list with commas, or else returns false and describes what would have been right. */
bool tuning_read(struct tuning *tuning, enum knob knob, const char *list, char *wanted);

bool tuning_is_asked(const struct tuning *tuning);

/* At least 1. They are numbered from 0, and the last knob turns fastest. */
int tuning_combinations(const struct tuning *tuning);

/* Sets the variables that the next communicator will read. */
void tuning_apply(const struct tuning *tuning, int combination);

/* Whether tuning_apply() writes this NAME=VALUE of the environment. */
bool tuning_overrides(const struct tuning *tuning, const char *entry);

/* Prints ` name value` for each setting that is varied, or the same as further JSON members. */
void tuning_print(FILE *out, const struct tuning *tuning, int combination, bool as_json);

#endif
