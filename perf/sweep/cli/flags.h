/* The flags, and how the value of each is read. */
#ifndef PERF_SWEEP_CLI_FLAGS_H
#define PERF_SWEEP_CLI_FLAGS_H

#include "perf/sweep/options.h"

#define MAX_FLAGS 64

struct flag {
    char letter; /* or 0 */
    const char *name;
    const char *value; /* the value's name in the help, or NULL if the flag takes none */
    /* Stores the value, or returns false and appends the valid values to `expected`. */
    bool (*read)(const struct flag *flag, const char *text, struct options *options,
                 char *expected);
    size_t field; /* an offset in struct options, or an enum swept_setting */
    int min, max;
    const char *help;
};

extern const struct flag flags[];
extern const size_t flag_count;

#endif
