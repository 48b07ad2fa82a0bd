#include "collectives/comm/async.h"

#include <stdlib.h>
#include <string.h>

#include "collectives/comm/progress.h"
#include "collectives/comm/request.h"
#include "lib/backoff.h"

/* Waking a thread takes longer than a small call, so the worker first polls for the
 * next request. */
#define LINGER_NS (200 * MICROSECOND)

/* One communicator's part of a request. The batch's arrays come after it. */
struct async_op {
    struct batch batch;
    chorale_request *request;
    STAILQ_ENTRY(async_op) link;
};

static struct async_op *take_op(chorale_comm *comm, chorale_request *request)
{
    struct pending_ops *pending = &comm->pending_ops;
    size_t calls_bytes = pending->call_count * sizeof *pending->calls;
    size_t transfers_bytes = pending->transfer_count * sizeof *pending->transfers;
    struct async_op *op = malloc(sizeof *op + calls_bytes + transfers_bytes +
                                 pending->batch.queue_count * sizeof *pending->queues);
    if (!op)
        return NULL;
    char *arrays = (char *)(op + 1);
    *op = (struct async_op){.batch = pending->batch, .request = request};
    if (calls_bytes)
        op->batch.calls = memcpy(arrays, pending->calls, calls_bytes);
    if (transfers_bytes)
        op->batch.transfers = memcpy(arrays + calls_bytes, pending->transfers, transfers_bytes);
    op->batch.queues = (struct batch_queue *)(arrays + calls_bytes + transfers_bytes);
    op->batch.ended = &comm->async.ended;
    pending->call_count = 0; /* the calls' extents are the operation's now */
    atomic_fetch_add(&request->open_ops, 1);
    return op;
}

static void end_op(struct async_op *op, chorale_status status)
{
    chorale_request *request = op->request;
    for (uint32_t i = 0; i < op->batch.call_count; i++)
        free(op->batch.calls[i].extents);
    free(op);
    request_note(request, status);
    atomic_fetch_sub_explicit(&request->open_ops, 1, memory_order_release);
}

static void submit_waiting(chorale_comm *comm)
{
    struct async *async = &comm->async;
    pthread_mutex_lock(&async->lock);
    struct async_op *op = STAILQ_FIRST(&async->waiting);
    STAILQ_INIT(&async->waiting);
    async->has_waiting = false;
    pthread_mutex_unlock(&async->lock);
    for (struct async_op *next; op; op = next) {
        next = STAILQ_NEXT(op, link);
        if (comm_submit(comm, &op->batch) == CHORALE_OK)
            continue;
        op->batch.is_cancelled = true;
        op->batch.next = async->ended;
        async->ended = &op->batch;
    }
}

static void end_ops(const struct fault *fault, struct batch *batch)
{
    for (struct batch *next; batch; batch = next) {
        next = batch->next;
        end_op((struct async_op *)batch, batch->is_cancelled ? fault_report(fault) : CHORALE_OK);
    }
}

/* Hands the executor back before it ends the last operation, so that whoever has waited for that
 * finds the worker idle. */
static void work_until_idle(chorale_comm *comm)
{
    struct async *async = &comm->async;
    struct backoff backoff = {0};
    uint64_t idle_ns = 0;
    for (bool is_idle = false; !is_idle;) {
        if (async->has_waiting) {
            submit_waiting(comm);
            backoff = (struct backoff){0};
        }
        enum progress progress = PROGRESS_DONE;
        if (fault_status(&comm->ctx.job.fault) == CHORALE_OK)
            progress = comm->executor->poll(comm->executor_state, idle_ns);
        else
            comm->executor->cancel(comm->executor_state);
        struct batch *ended = async->ended;
        async->ended = NULL;
        if (progress == PROGRESS_DONE) {
            pthread_mutex_lock(&async->lock);
            is_idle = !async->has_waiting;
            async->is_busy = !is_idle;
            pthread_mutex_unlock(&async->lock);
        }
        end_ops(&comm->ctx.job.fault, ended);
        if (progress != PROGRESS_NONE)
            backoff = (struct backoff){0};
        idle_ns = progress == PROGRESS_NONE ? backoff_pause(&backoff) : 0;
    }
}

/* Returns false if there are none, and the worker is to go back to its pool. */
static bool await_ops(struct async *async)
{
    for (struct backoff backoff = {0};
         !async->has_waiting && !async->must_stop && backoff_pause(&backoff) < LINGER_NS;)
        ;
    pthread_mutex_lock(&async->lock);
    bool has_waiting = async->is_scheduled = async->has_waiting;
    pthread_mutex_unlock(&async->lock);
    return has_waiting;
}

static void work(void *context, struct work_item *item)
{
    (void)item;
    chorale_comm *comm = context;
    while (await_ops(&comm->async))
        work_until_idle(comm);
}

void async_init(chorale_comm *comm)
{
    comm->async = (struct async){.lock = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&comm->async.waiting);
    work_queue_init(work, comm, &comm->async.worker);
}

chorale_status async_post(chorale_comm *comm, chorale_request *request)
{
    struct async *async = &comm->async;
    pthread_mutex_lock(&async->lock);
    chorale_status status =
        async->is_scheduled ? CHORALE_OK : work_queue_post(&async->worker, &async->item);
    async->is_scheduled = status == CHORALE_OK;
    struct async_op *op = status == CHORALE_OK ? take_op(comm, request) : NULL;
    if (op) {
        STAILQ_INSERT_TAIL(&async->waiting, op, link);
        async->is_busy = true;
        async->has_waiting = true;
    }
    pthread_mutex_unlock(&async->lock);
    return op ? status : job_fail(&comm->ctx.job, status ? status : fail_memory("a request"));
}

void async_close(chorale_comm *comm)
{
    comm->async.must_stop = true;
    work_queue_close(&comm->async.worker);
}
