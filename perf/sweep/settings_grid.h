/* The values of --slot-bytes, --depth and --blocks. A sweep runs once for each combination of them,
 * on a new communicator. */
#ifndef PERF_SWEEP_SETTINGS_GRID_H
#define PERF_SWEEP_SETTINGS_GRID_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define MAX_SWEPT_VALUES 32

enum swept_setting { SWEPT_SLOT_BYTES, SWEPT_DEPTH, SWEPT_BLOCKS, SWEPT_COUNT };

struct settings_grid {
    uint64_t values[SWEPT_COUNT][MAX_SWEPT_VALUES];
    int counts[SWEPT_COUNT]; /* 0 leaves the setting alone */
};

/* Reads a list with commas, or returns false and appends the valid values to `expected`. */
bool settings_grid_read(struct settings_grid *grid, enum swept_setting swept, const char *list,
                        char *expected);

bool settings_grid_is_set(const struct settings_grid *grid);

/* At least 1. Combinations are numbered from 0, and the last setting varies fastest. */
int settings_grid_size(const struct settings_grid *grid);

/* Sets the variables that the next communicator will read. */
void settings_grid_apply(const struct settings_grid *grid, int combination);

/* Whether settings_grid_apply() writes this NAME=VALUE of the environment. */
bool settings_grid_overrides(const struct settings_grid *grid, const char *entry);

/* Prints ` name value` for each setting that is varied, or the same as further JSON members. */
void settings_grid_print(FILE *out, const struct settings_grid *grid, int combination,
                         bool as_json);

#endif
