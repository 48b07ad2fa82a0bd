#include <stdlib.h>
#include <string.h>

#include "collectives/comm/comm.h"
#include "collectives/comm/request.h"
#include "lib/backoff.h"

/* Waking a thread takes longer than a small call, so it first looks out for the next request. */
#define LINGER_NS (200 * MICROSECOND)

/* The batch's arrays come after it. */
struct errand {
    struct batch batch;
    chorale_request *request;
    struct errand *next;
};

static struct errand *errand_take(struct runner *runner, struct pending_ops *pending_ops,
                                  chorale_request *request)
{
    size_t calls_bytes = pending_ops->call_count * sizeof *pending_ops->calls;
    size_t transfers_bytes = pending_ops->transfer_count * sizeof *pending_ops->transfers;
    struct errand *errand = malloc(sizeof *errand + calls_bytes + transfers_bytes +
                                   pending_ops->batch.queue_count * sizeof *pending_ops->queues);
    if (!errand)
        return NULL;
    char *arrays = (char *)(errand + 1);
    *errand = (struct errand){.batch = pending_ops->batch, .request = request};
    if (calls_bytes)
        errand->batch.calls = memcpy(arrays, pending_ops->calls, calls_bytes);
    if (transfers_bytes)
        errand->batch.transfers =
            memcpy(arrays + calls_bytes, pending_ops->transfers, transfers_bytes);
    errand->batch.queues = (struct batch_queue *)(arrays + calls_bytes + transfers_bytes);
    errand->batch.ended = &runner->ended;
    pending_ops->call_count = 0; /* their extents are the errand's now */
    atomic_fetch_add(&request->errands, 1);
    return errand;
}

static void errand_end(struct errand *errand, chorale_status status)
{
    chorale_request *request = errand->request;
    for (uint32_t i = 0; i < errand->batch.call_count; i++)
        free(errand->batch.calls[i].extents);
    free(errand);
    request_note(request, status);
    atomic_fetch_sub_explicit(&request->errands, 1, memory_order_release);
}

static void begin_waiting_errands(struct runner *runner)
{
    const chorale_comm *comm = runner->comm;
    pthread_mutex_lock(&runner->lock);
    struct errand *errand = atomic_exchange(&runner->waiting, NULL);
    pthread_mutex_unlock(&runner->lock);
    for (struct errand *next; errand; errand = next) {
        next = errand->next;
        if (fault_status(&comm->ctx.job.fault) == CHORALE_OK &&
            comm->executor->submit(comm->executor_state, &errand->batch) == CHORALE_OK)
            continue;
        errand->batch.is_cancelled = true;
        errand->batch.next = runner->ended;
        runner->ended = &errand->batch;
    }
}

static void end_errands(const struct fault *fault, struct batch *batch)
{
    for (struct batch *next; batch; batch = next) {
        next = batch->next;
        errand_end((struct errand *)batch, batch->is_cancelled ? fault_report(fault) : CHORALE_OK);
    }
}

/* It hands the executor back before it ends the last errand, so that whoever has waited for that
 * finds the runner idle. */
static void work_until_idle(struct runner *runner)
{
    const chorale_comm *comm = runner->comm;
    struct backoff backoff = {0};
    uint64_t idle_ns = 0;
    for (bool is_idle = false; !is_idle;) {
        if (runner->waiting) {
            begin_waiting_errands(runner);
            backoff = (struct backoff){0};
        }
        enum progress progress = PROGRESS_DONE;
        if (fault_status(&comm->ctx.job.fault) == CHORALE_OK)
            progress = comm->executor->poll(comm->executor_state, idle_ns);
        else
            comm->executor->cancel(comm->executor_state);
        struct batch *ended = runner->ended;
        runner->ended = NULL;
        if (progress == PROGRESS_DONE) {
            pthread_mutex_lock(&runner->lock);
            is_idle = !runner->waiting;
            runner->is_busy = !is_idle;
            pthread_mutex_unlock(&runner->lock);
        }
        end_errands(&comm->ctx.job.fault, ended);
        if (progress != PROGRESS_NONE)
            backoff = (struct backoff){0};
        idle_ns = progress == PROGRESS_NONE ? backoff_pause(&backoff) : 0;
    }
}

/* False when it is time to stop. */
static bool await_errands(struct runner *runner)
{
    for (struct backoff backoff = {0};
         !runner->waiting && !runner->must_stop && backoff_pause(&backoff) < LINGER_NS;)
        ;
    pthread_mutex_lock(&runner->lock);
    while (!runner->waiting && !runner->must_stop)
        pthread_cond_wait(&runner->wake, &runner->lock);
    pthread_mutex_unlock(&runner->lock);
    return runner->waiting;
}

static void *run(void *runner)
{
    while (await_errands(runner))
        work_until_idle(runner);
    return NULL;
}

void runner_init(chorale_comm *comm, struct runner *runner)
{
    *runner = (struct runner){
        .comm = comm, .lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
}

chorale_status runner_post(struct runner *runner, struct pending_ops *pending_ops,
                           chorale_request *request)
{
    struct job *job = &runner->comm->ctx.job;
    if (!runner->has_thread) {
        chorale_status status = host_start_thread("chorale-runner", run, runner, &runner->thread);
        if (status != CHORALE_OK)
            return job_fail(job, status);
        runner->has_thread = true;
    }
    struct errand *errand = errand_take(runner, pending_ops, request);
    if (!errand)
        return job_fail(job, fail_memory("a request"));
    pthread_mutex_lock(&runner->lock);
    runner->is_busy = true;
    if (runner->waiting)
        runner->last_waiting->next = errand;
    else
        runner->waiting = errand;
    runner->last_waiting = errand;
    pthread_cond_signal(&runner->wake);
    pthread_mutex_unlock(&runner->lock);
    return CHORALE_OK;
}

void runner_close(struct runner *runner)
{
    if (!runner->has_thread)
        return;
    pthread_mutex_lock(&runner->lock);
    runner->must_stop = true;
    pthread_cond_signal(&runner->wake);
    pthread_mutex_unlock(&runner->lock);
    pthread_join(runner->thread, NULL);
}
