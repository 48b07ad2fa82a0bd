#include "perf/sweep/measure.h"

#include <math.h>

#include "perf/sweep/check.h"
#include "perf/sweep/loop.h"

/* Leaves no first-time cost, such as connecting or uploading the graph, for the timed runs. */
static void loop_warm_up(struct loop *loop)
{
    struct loop eager = *loop;
    eager.iters = loop->options->warmup_iters ? loop->options->warmup_iters : 1;
    if (loop->iters < loop->options->iters && loop->iters < eager.iters) /* by --large-iters */
        eager.iters = loop->iters;
    loop_run(&eager, 1);
    loop_capture_if_asked(loop);
    if (loop->graphs[0])
        loop_run(loop, 1);
}

/* Makes the loop's one call on new input, and counts this process's wrong elements. */
static int64_t check_once(const struct loop *single)
{
    static uint32_t seed; /* new each time, so that data left by an earlier call is wrong */
    seed++;
    struct call calls[MAX_LOCAL_RANKS];
    struct loop checked = *single;
    checked.calls = calls;
    for (int local = 0; local < job.locals; local++) {
        calls[local] = single->calls[local];
        calls[local].is_checked = true;
        check_prepare(&calls[local], seed);
    }
    loop_run(&checked, 1);
    int64_t wrong = 0;
    for (int local = 0; local < job.locals; local++)
        wrong += check_count_wrong(&single->calls[local], seed);
    return wrong;
}

static int64_t count_wrong(struct loop single)
{
    const struct contender *contender = single.contender;
    if (!single.options->checks ||
        (contender->is_unchecked && contender->is_unchecked(single.calls)))
        return UNCHECKED;

    int64_t wrong = 0;
    single.iters = single.calls_per_group = 1;
    loop_capture_if_asked(&single);
    for (int i = 0; i < single.options->checks && !wrong; i++)
        wrong = job_sum(check_once(&single));
    loop_release(&single);
    return wrong;
}

static bool can_make(const struct options *options, const struct contender *contender,
                     const struct call *call)
{
    if (options->placement == (call->in_place ? ONLY_OUT_OF_PLACE : ONLY_IN_PLACE))
        return false;
    if (call->in_place && !collective_has_in_place(call->collective))
        return false;
    return !contender->lacks || job_all(!contender->lacks(call));
}

/* Must precede each use of a contender's loop: all loops share `calls` and the buffers' counts. */
static void bind_calls(const struct contender *contender, const struct buffers *buffers,
                       struct call call, struct call calls[MAX_LOCAL_RANKS])
{
    if (contender->vary)
        contender->vary(&call);
    for (int local = 0; local < job.locals; local++) {
        calls[local] = call;
        call_bind(&calls[local], local, &buffers[local]);
    }
}

void measure(const struct options *options, const struct buffers *buffers, const struct call *call,
             int iters, struct result results[MAX_CONTENDERS])
{
    struct {
        struct loop loop;
        struct result *result;
        double seconds[MAX_REPEATS];
    } entries[MAX_CONTENDERS];
    struct call calls[MAX_LOCAL_RANKS];
    int count = 0;
    for (int i = 0; i < options->contender_count; i++) {
        results[i] = (struct result){NAN, UNCHECKED};
        if (!can_make(options, options->contenders[i], call))
            continue;
        if (options->contenders[i]->predict) {
            results[i].time_us =
                1e6 * job_average(measure_local_prediction(buffers, *call), AVERAGE_MAX);
            continue;
        }
        entries[count].result = &results[i];
        entries[count].loop = (struct loop){
            options,
            buffers,
            calls,
            {NULL},
            options->contenders[i],
            iters,
            options->calls_per_group,
        };
        bind_calls(options->contenders[i], buffers, *call, calls);
        loop_warm_up(&entries[count++].loop);
    }

    /* Each round starts with another contender, so that none always inherits the same caches. */
    for (int round = 0; round < options->repeats; round++) {
        for (int turn = 0; turn < count; turn++) {
            int i = (round + turn) % count;
            bind_calls(entries[i].loop.contender, buffers, *call, calls);
            double seconds = loop_run(&entries[i].loop, options->graph_launches);
            entries[i].seconds[round] = job_average(seconds, options->average);
        }
    }

    for (int i = 0; i < count; i++) {
        loop_release(&entries[i].loop);
        entries[i].result->time_us = 1e6 * median(entries[i].seconds, options->repeats);
        bind_calls(entries[i].loop.contender, buffers, *call, calls);
        entries[i].result->wrong = count_wrong(entries[i].loop);
    }
}

double measure_start_up_ms(const struct options *options, const struct buffers *buffers,
                           struct call call, const struct contender *contender,
                           char description[DESCRIPTION_BYTES])
{
    struct call calls[MAX_LOCAL_RANKS];
    bind_calls(contender, buffers, call, calls);
    for (int local = 0; local < job.locals; local++) {
        device.select(local);
        device.set(calls[local].send, 0, call_send_bytes(&calls[local]));
        device.sync();
    }
    job_barrier();
    double start_s = now_s();
    contender->open(options, buffers, description);
    loop_run(&(struct loop){options, buffers, calls, {NULL}, contender, 1, 1}, 0);
    return 1e3 * job_average(now_s() - start_s, AVERAGE_MAX);
}

int64_t measure_local_wrong(const struct options *options, const struct buffers *buffers,
                            struct call call)
{
    call_bind(&call, 0, buffers);
    return check_once(&(struct loop){options, buffers, &call, {NULL}, &contender_chorale, 1, 1});
}

double measure_local_seconds(const struct options *options, const struct buffers *buffers,
                             struct call call, int iters)
{
    call_bind(&call, 0, buffers);
    struct loop loop = {options, buffers, &call, {NULL}, &contender_chorale, iters, 1};
    loop_warm_up(&loop);
    double seconds[MAX_REPEATS];
    for (int round = 0; round < options->repeats; round++)
        seconds[round] = loop_run(&loop, 0);
    return median(seconds, options->repeats);
}

double measure_local_prediction(const struct buffers *buffers, struct call call)
{
    call_bind(&call, 0, buffers);
    return contender_model.predict(&call);
}
