#include "perf/sweep/measure.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "perf/sweep/check.h"
#include "perf/sweep/device.h"
#include "perf/sweep/job.h"

/* Calls made back to back, either directly or by replaying a graph of them. */
struct loop {
    const struct options *options;
    const struct buffers *buffers;
    const struct contender *contender;
    struct call call;
    int iters;
    device_graph graph;
};

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Like nccl-tests, moves on through the buffers, so that a call seldom finds its data cached. */
static void loop_issue(const struct loop *loop)
{
    struct call call = loop->call;
    size_t bytes = call_bytes(&call), stride = loop->options->reuse_buffers ? 0 : bytes;
    size_t offset = 0;
    for (int i = 0; i < loop->iters; i++) {
        call.send = (char *)loop->call.send + offset;
        call.recv = (char *)loop->call.recv + offset;
        loop->contender->call(&call);
        offset = offset + stride + bytes <= loop->buffers->bytes ? offset + stride : 0;
    }
}

/* Polls, because a call that has failed holds its stream. */
static void loop_wait(const struct loop *loop)
{
    const struct contender *contender = loop->contender;
    double deadline_s = now_s() + loop->options->timeout_s;
    for (;;) {
        bool idle = device.is_idle();
        if (contender->poll)
            contender->poll();
        if (idle)
            return;
        if (now_s() > deadline_s)
            job_die("%s: %s of %zu bytes did not finish in %d s; -T allows longer", contender->name,
                    loop->call.collective->name, call_bytes(&loop->call), loop->options->timeout_s);
        sched_yield();
    }
}

/* Returns this rank's seconds per call. The barrier also keeps contenders from overlapping. */
static double loop_run(const struct loop *loop, int launches)
{
    job_barrier();
    double start_s = now_s();
    if (loop->graph)
        for (int i = 0; i < launches; i++)
            device.replay(loop->graph);
    else
        loop_issue(loop);
    loop_wait(loop);
    return (now_s() - start_s) / loop->iters / (loop->graph ? launches : 1);
}

static void loop_capture_if_asked(struct loop *loop)
{
    if (!loop->options->graph_launches || !loop->contender->can_be_captured)
        return;
    device.capture_begin();
    loop_issue(loop);
    loop->graph = device.capture_end();
}

static void loop_release(struct loop *loop)
{
    if (loop->graph)
        device.release_graph(loop->graph);
    loop->graph = NULL;
}

/* Leaves no first-time cost, such as connecting or uploading the graph, for the timed runs. */
static void loop_warm_up(struct loop *loop)
{
    struct loop eager = *loop;
    eager.iters = loop->options->warmup_iters ? loop->options->warmup_iters : 1;
    loop_run(&eager, 1);
    loop_capture_if_asked(loop);
    if (loop->graph)
        loop_run(loop, 1);
}

static int64_t count_wrong(struct loop single)
{
    const struct contender *contender = single.contender;
    if (!single.options->checks ||
        (contender->is_unchecked && contender->is_unchecked(&single.call)))
        return UNCHECKED;

    static uint32_t seed; /* new each time, so that data left by an earlier call is wrong */
    int64_t wrong = 0;
    single.iters = 1;
    loop_capture_if_asked(&single);
    for (int i = 0; i < single.options->checks && !wrong; i++) {
        check_prepare(&single.call, ++seed);
        loop_run(&single, 1);
        wrong = job_sum(check_count_wrong(&single.call, seed));
    }
    loop_release(&single);
    return wrong;
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static bool can_make(const struct contender *contender, const struct call *call)
{
    if (call->in_place && !call->collective->has_in_place)
        return false;
    return !contender->lacks || job_all(!contender->lacks(call));
}

void measure(const struct options *options, const struct buffers *buffers, const struct call *call,
             int iters, struct result results[MAX_CONTENDERS])
{
    struct {
        struct loop loop;
        struct result *result;
        double seconds[MAX_REPEATS];
    } entries[MAX_CONTENDERS];
    int count = 0;
    for (int i = 0; i < options->contender_count; i++) {
        results[i] = (struct result){NAN, UNCHECKED};
        if (!can_make(options->contenders[i], call))
            continue;
        entries[count].result = &results[i];
        entries[count].loop = (struct loop){
            options, buffers, options->contenders[i], *call, iters, NULL,
        };
        loop_warm_up(&entries[count++].loop);
    }

    /* Each round starts with another contender, so that none always inherits the same caches. */
    for (int round = 0; round < options->repeats; round++) {
        for (int turn = 0; turn < count; turn++) {
            int i = (round + turn) % count;
            double seconds = loop_run(&entries[i].loop, options->graph_launches);
            entries[i].seconds[round] = job_average(seconds, options->average);
        }
    }

    for (int i = 0; i < count; i++) {
        loop_release(&entries[i].loop);
        entries[i].result->time_us = 1e6 * median(entries[i].seconds, options->repeats);
        entries[i].result->wrong = count_wrong(entries[i].loop);
    }
}
