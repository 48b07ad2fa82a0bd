/* Parses the command line into struct options, and prints the help. */
#ifndef PERF_SWEEP_CLI_PARSE_H
#define PERF_SWEEP_CLI_PARSE_H

#include "perf/sweep/job.h"
#include "perf/sweep/options.h"

/* Prints nothing and needs no MPI. */
bool options_parse(int argc, char **argv, struct options *options, char error[ERROR_BYTES]);

void options_print_help(FILE *out);

#endif
