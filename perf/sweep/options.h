/* The command line. */
#ifndef PERF_SWEEP_OPTIONS_H
#define PERF_SWEEP_OPTIONS_H

#include <stdint.h>
#include <stdio.h>

#include "perf/sweep/contender.h"

#define EVERY (-1) /* type, operator or root */
#define LARGE_BYTES (1 << 20)
#define MAX_REPEATS 1000
#define ERROR_BYTES 512

struct options {
    char *const *argv;
    const struct collective *collective;
    uint64_t min_bytes, max_bytes, step_bytes;
    int step_factor;
    int iters, large_iters, warmup_iters, graph_launches, repeats;
    int type, op, root;
    int checks, average, gpus, device, timeout_s;
    bool reuse_buffers, help;
    const char *nccl_lib, *json;
    const struct contender *contenders[MAX_CONTENDERS]; /* Chorale, then the peers */
    int contender_count;
};

/* Prints nothing and needs no MPI. */
bool options_parse(int argc, char **argv, struct options *options, char error[ERROR_BYTES]);

void options_print_help(FILE *out);

#endif
