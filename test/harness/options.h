/* Command lines of long options. */
#ifndef TEST_HARNESS_OPTIONS_H
#define TEST_HARNESS_OPTIONS_H

#include <stdbool.h>

/* One of the three pointers is set, and receives the option's value. */
struct option_spec {
    const char *name; /* NULL ends a list */
    bool *flag;
    const char **text;
    int *number;
    int min, max; /* of the number; a `max` of 0 means no limit */
};

/* Prints `usage` and exits with status 2 if the arguments are bad. */
void options_parse(int argc, char **argv, const struct option_spec *specs, const char *usage);

#endif
