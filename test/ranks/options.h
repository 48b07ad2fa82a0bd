#ifndef TEST_RANKS_OPTIONS_H
#define TEST_RANKS_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

struct options {
    bool gpu, light, real_nodes, mpi_threads, list, probe;
    const char *layouts, *cases, *excluded; /* lists for name_matches() */
    uint64_t seed;
    int max_failures;
    int max_seconds;
};

/* Exits with the usage text if the arguments are bad. */
struct options options_parse(int argc, char **argv);

/* Whether `name` matches one of the comma-separated shell patterns. */
bool name_matches(const char *patterns, const char *name);

#endif
