/* The options of a run, as the command line gave them. */
#ifndef PERF_SWEEP_OPTIONS_H
#define PERF_SWEEP_OPTIONS_H

#include <stdint.h>

#include "perf/sweep/settings_grid.h"

#define EVERY (-1)            /* `all`, as a type, an operator or a root */
#define LARGE_BYTES (1 << 20) /* above this, --large-iters applies */
#define MAX_REPEATS 1000
#define MAX_CONTENDERS 11

enum measured_placement { BOTH_PLACEMENTS, ONLY_OUT_OF_PLACE, ONLY_IN_PLACE };

struct collective;
struct contender;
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
    int threads, gpus, calls_per_group, registers, offset_bytes, live_comms;
    int placement;
    bool reuse_buffers, rewrites_inputs, help;
    const char *nccl_lib, *json, *report;
    const struct contender *contenders[MAX_CONTENDERS]; /* Chorale, then the peers */
    int contender_count;
    struct settings_grid grid;
};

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
