/* A timed loop: every rank of this process makes calls back to back, directly or by replaying
 * graphs. Each of the -t threads drives its -g ranks. */
#ifndef PERF_SWEEP_LOOP_H
#define PERF_SWEEP_LOOP_H

#include "perf/sweep/contender.h"
#include "perf/sweep/device.h"
#include "perf/sweep/timing.h"

struct loop {
    const struct options *options;
    const struct buffers *buffers; /* this and the next two are indexed by local rank */
    const struct call *calls;
    device_graph graphs[MAX_LOCAL_RANKS];
    const struct contender *contender;
    int iters, calls_per_group;
};

/* Collective. Returns this process's seconds per call, combined over its threads as -a says. */
double loop_run(struct loop *loop, int launches);

void loop_capture_if_asked(struct loop *loop);
void loop_release(struct loop *loop);

#endif
