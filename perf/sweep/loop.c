#include "perf/sweep/loop.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define ALIGNED_BYTES 256

/* One thread's part in a loop. */
struct thread_task {
    struct loop *loop;
    int first, end; /* its range of local ranks */
    int launches;
    pthread_barrier_t *start;
    double seconds, untimed_s;
};

/* An application has just computed its input, so no other core still has a copy. Returns the time
 * taken. Any value of these bytes is an ordinary number in every type. */
static double rewrite_input(const struct call *call, int round)
{
    const struct collective *collective = call->collective;
    if (call->is_checked || !call->count ||
        (collective->has_root && !collective->only_root_receives && call->rank != call->root))
        return 0;
    double start_s = now_s();
    memset(call->send, 0x30 + round % 8, call_send_bytes(call));
    return now_s() - start_s;
}

/* Like nccl-tests, moves on through the buffers, so that a call seldom finds its data cached. */
static void issue(struct thread_task *task)
{
    const struct loop *loop = task->loop;
    const struct contender *contender = loop->contender;
    bool groups =
        contender->begin_group && (task->end - task->first > 1 || loop->calls_per_group > 1);
    size_t bytes = call_bytes(loop->calls), stride = loop->options->reuse_buffers ? 0 : bytes;
    if (contender->vary) /* without rounding, an odd count would misalign later calls */
        stride += -stride % ALIGNED_BYTES;
    bytes += loop->calls->shift_bytes;
    size_t offset = 0;
    for (int i = 0; i < loop->iters; i++) {
        if (groups)
            contender->begin_group();
        for (int k = 0; k < loop->calls_per_group; k++) {
            for (int local = task->first; local < task->end; local++) {
                struct call call = loop->calls[local];
                call.send = (char *)call.send + offset;
                call.recv = (char *)call.recv + offset;
                device.select(local);
                if (loop->options->rewrites_inputs)
                    task->untimed_s += rewrite_input(&call, i);
                contender->call(&call);
            }
            offset = offset + stride + bytes <= loop->buffers->bytes ? offset + stride : 0;
        }
        if (groups)
            contender->end_group();
    }
}

/* Polls, because a call that has failed holds its stream. */
static void await_rank(const struct loop *loop, int local)
{
    const struct contender *contender = loop->contender;
    double deadline_s = now_s() + loop->options->timeout_s;
    for (device.select(local);; sched_yield()) {
        bool idle = device.is_idle();
        if (contender->poll)
            contender->poll(local);
        if (idle)
            return;
        if (now_s() > deadline_s)
            job_die("%s: %s of %zu bytes did not finish in %d s; -T allows longer", contender->name,
                    loop->calls->collective->name, call_bytes(loop->calls),
                    loop->options->timeout_s);
    }
}

static void replay(struct thread_task *task)
{
    for (int i = 0; i < task->launches; i++) {
        for (int local = task->first; local < task->end; local++) {
            device.select(local);
            device.replay(task->loop->graphs[local]);
        }
    }
}

static void *time_task(void *argument)
{
    struct thread_task *task = argument;
    const struct loop *loop = task->loop;
    device.select(task->first);
    if (task->first == 0)
        job_barrier(); /* also keeps contenders from overlapping */
    if (loop->options->threads > 1)
        pthread_barrier_wait(task->start);
    double start_s = now_s();
    (loop->graphs[0] ? replay : issue)(task);
    for (int local = task->first; local < task->end; local++)
        await_rank(loop, local);
    task->seconds = (now_s() - start_s - task->untimed_s) / loop->iters / loop->calls_per_group /
                    (loop->graphs[0] ? task->launches : 1);
    return NULL;
}

static void *capture_task(void *argument)
{
    struct thread_task *task = argument;
    for (int local = task->first; local < task->end; local++) {
        device.select(local);
        device.capture_begin();
    }
    issue(task);
    for (int local = task->first; local < task->end; local++) {
        device.select(local);
        task->loop->graphs[local] = device.capture_end();
    }
    return NULL;
}

/* The calling thread runs the first task, because only that thread may use MPI. */
static void run_tasks(struct loop *loop, int launches, void *(*run)(void *),
                      struct thread_task *tasks)
{
    int count = loop->options->threads, ranks = loop->options->gpus;
    pthread_t threads[MAX_LOCAL_RANKS];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, (unsigned)count);
    tasks[0] = (struct thread_task){loop, 0, ranks, launches, &start, 0, 0};
    for (int i = 1; i < count; i++) {
        tasks[i] = (struct thread_task){loop, i * ranks, (i + 1) * ranks, launches, &start, 0, 0};
        if (pthread_create(&threads[i], NULL, run, &tasks[i]) != 0)
            job_die("cannot start thread %d", i);
    }
    run(&tasks[0]);
    for (int i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&start);
}

double loop_run(struct loop *loop, int launches)
{
    struct thread_task tasks[MAX_LOCAL_RANKS];
    run_tasks(loop, launches, time_task, tasks);
    enum average how = loop->options->average;
    double seconds = tasks[0].seconds;
    for (int i = 1; i < loop->options->threads && how != AVERAGE_RANK_0; i++)
        seconds = how == AVERAGE_MIN   ? fmin(seconds, tasks[i].seconds)
                  : how == AVERAGE_MAX ? fmax(seconds, tasks[i].seconds)
                                       : (seconds * i + tasks[i].seconds) / (i + 1);
    return seconds;
}

void loop_capture_if_asked(struct loop *loop)
{
    struct thread_task tasks[MAX_LOCAL_RANKS];
    if (loop->options->graph_launches && loop->contender->can_be_captured)
        run_tasks(loop, 0, capture_task, tasks);
}

void loop_release(struct loop *loop)
{
    for (int local = 0; local < job.locals && loop->graphs[local]; local++) {
        device.release_graph(loop->graphs[local]);
        loop->graphs[local] = NULL;
    }
}
