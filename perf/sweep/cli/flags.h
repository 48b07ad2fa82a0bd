/* The flags, and how the value of each is read. */
#ifndef PERF_SWEEP_CLI_FLAGS_H
#define PERF_SWEEP_CLI_FLAGS_H

#include "perf/sweep/options.h"

#define MAX_FLAGS 64

struct flag {
    char letter; /* or 0 */
    const char *name;
    const char *value; /* its name in the help, or NULL if the flag takes none */
    /* Stores the value, or else returns false and describes what would have been right. */
    bool (*read)(const struct flag *flag, const char *text, struct options *options, char *wanted);
    size_t field; /* its offset in the options, or its knob */
    int min, max;
    const char *help;
};

extern const struct flag flags[];
extern const size_t flag_count;

/* Adds to a message of ERROR_BYTES, and returns false. */
bool say(char *message, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
