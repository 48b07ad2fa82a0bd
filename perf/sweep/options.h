/* The command line. */
#ifndef PERF_SWEEP_OPTIONS_H
#define PERF_SWEEP_OPTIONS_H

#include <stdint.h>
#include <stdio.h>

#include "perf/sweep/contender.h"
#include "perf/sweep/tuning.h"

#define EVERY (-1) /* type, operator or root */
#define LARGE_BYTES (1 << 20)
#define MAX_REPEATS 1000
#define ERROR_BYTES 512

struct mode;

struct options {
    char *const *argv;
    const struct mode *mode;
    const struct collective *collective; /* the sweep's; NULL in other modes */
    uint64_t min_bytes, max_bytes, step_bytes;
    int step_factor;
    int iters, large_iters, warmup_iters, graph_launches, repeats;
    int type, op, root;
    int checks, average, device, timeout_s;
    int threads, gpus, calls_per_group, registers, offset_bytes;
    bool reuse_buffers, help;
    const char *nccl_lib, *json;
    const struct contender *contenders[MAX_CONTENDERS]; /* Chorale, then the peers */
    int contender_count;
    struct tuning tuning;
};

/* Prints nothing and needs no MPI. */
bool options_parse(int argc, char **argv, struct options *options, char error[ERROR_BYTES]);

void options_print_help(FILE *out);

static inline int options_iters(const struct options *options, uint64_t bytes)
{
    return bytes > LARGE_BYTES ? options->large_iters : options->iters;
}

static inline uint64_t options_next_size(const struct options *options, uint64_t bytes)
{
    if (options->step_factor == 1)
        return bytes + options->step_bytes;
    return bytes ? bytes * (uint64_t)options->step_factor : 1;
}

#endif
