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

static struct errand *errand_take(struct agenda *agenda, chorale_request *request)
{
    size_t calls_bytes = agenda->call_count * sizeof *agenda->calls;
    size_t transfers_bytes = agenda->transfer_count * sizeof *agenda->transfers;
    struct errand *errand = malloc(sizeof *errand + calls_bytes + transfers_bytes +
                                   agenda->transfer_count * sizeof *agenda->queues);
    if (!errand)
        return NULL;
    char *arrays = (char *)(errand + 1);
    *errand = (struct errand){.batch = agenda->batch, .request = request};
    if (calls_bytes)
        errand->batch.calls = memcpy(arrays, agenda->calls, calls_bytes);
    errand->batch.transfers = memcpy(arrays + calls_bytes, agenda->transfers, transfers_bytes);
    errand->batch.queues = (struct queue_state *)(arrays + calls_bytes + transfers_bytes);
    agenda->call_count = 0; /* their extents are the errand's now */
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
        errand->next = runner->begun;
        runner->begun = errand;
        if (fault_status(&comm->shop.job.fault) == CHORALE_OK)
            comm->executor->submit(comm->executor_state, &errand->batch); /* or the job fails */
    }
}

static void end_errands(struct runner *runner, chorale_status failure)
{
    for (struct errand **link = &runner->begun; *link;) {
        struct errand *errand = *link;
        if (errand->batch.is_done || failure != CHORALE_OK) {
            *link = errand->next;
            errand_end(errand, errand->batch.is_done ? CHORALE_OK : failure);
        } else {
            link = &errand->next;
        }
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
        chorale_status failure = fault_report(&comm->shop.job.fault);
        enum progress progress = failure == CHORALE_OK
                                     ? comm->executor->poll(comm->executor_state, idle_ns)
                                     : PROGRESS_DONE;
        if (progress == PROGRESS_DONE) {
            pthread_mutex_lock(&runner->lock);
            is_idle = !runner->waiting;
            runner->is_busy = !is_idle;
            pthread_mutex_unlock(&runner->lock);
        }
        end_errands(runner, failure);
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

chorale_status runner_post(struct runner *runner, struct agenda *agenda, chorale_request *request)
{
    struct job *job = &runner->comm->shop.job;
    if (!runner->has_thread) {
        chorale_status status = host_start_thread("chorale-runner", run, runner, &runner->thread);
        if (status != CHORALE_OK)
            return job_fail(job, status);
        runner->has_thread = true;
    }
    struct errand *errand = errand_take(agenda, request);
    if (!errand)
        return job_fail(job, fail_memory("a request"));
    pthread_mutex_lock(&runner->lock);
    struct errand *last = runner->waiting;
    while (last && last->next)
        last = last->next;
    runner->is_busy = true;
    if (last)
        last->next = errand;
    else
        runner->waiting = errand;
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
