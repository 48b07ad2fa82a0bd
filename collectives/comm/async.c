#include "collectives/comm/async.h"

#include <stdlib.h>
#include <string.h>

#include "collectives/comm/progress.h"
#include "lib/work_queue.h"

/* A caller that has not driven for this long is away. */
#define AWAY_NS (20 * MICROSECOND)

/* The worker's naps. It may share the caller's core, so they grow while it is not needed. */
#define SHORTEST_NAP_NS (50 * MICROSECOND)
#define LONGEST_NAP_NS MILLISECOND

/* The executor times its waits when it is told of one, which a short wait is not worth. */
#define UNTIMED_NS (10 * MICROSECOND)

/* A request may outlive its communicator, so each operation holds a reference to this. */
struct async {
    atomic_uint references;
    struct idle_callback idle;
    struct work_queue worker;
    struct work_item item;
    _Atomic uint64_t visited_ns; /* when a caller last drove */
    atomic_uint waiting_callers; /* that drive nothing else, and so are never away */
    atomic_bool needs_worker;    /* for an operation that a test has left */

    pthread_mutex_t driver; /* over the executor and this paragraph */
    chorale_comm *comm;     /* NULL once it is closed */
    struct batch *ended;
    uint64_t moved_ns;

    pthread_mutex_t lock; /* over changes to the rest */
    pthread_cond_t closing;
    STAILQ_HEAD(, async_op) waiting;
    bool is_scheduled;
    atomic_bool has_waiting, must_stop;
};

/* One communicator's part of a request. The batch's arrays come after it. */
struct async_op {
    struct batch batch;
    struct async *async;
    chorale_request *request;
    struct async_op *next_in_request;
    STAILQ_ENTRY(async_op) link;
    atomic_bool is_over;
    bool is_awaited; /* it counts in `waiting_callers` */
};

static void unref(struct async *async)
{
    if (atomic_fetch_sub_explicit(&async->references, 1, memory_order_acq_rel) == 1)
        free(async);
}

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
    *op = (struct async_op){pending->batch, comm->async, request, .next_in_request = request->ops};
    if (calls_bytes)
        op->batch.calls = memcpy(arrays, pending->calls, calls_bytes);
    if (transfers_bytes)
        op->batch.transfers = memcpy(arrays + calls_bytes, pending->transfers, transfers_bytes);
    op->batch.queues = (struct batch_queue *)(arrays + calls_bytes + transfers_bytes);
    op->batch.ended = &comm->async->ended;
    pending->call_count = 0; /* what the calls and transfers hold is the operation's now */
    pending->bounce = NULL;
    request->ops = op;
    atomic_fetch_add_explicit(&request->open_ops, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&comm->async->references, 1, memory_order_relaxed);
    return op;
}

static void mark_awaited(struct async_op *op)
{
    if (!op->is_awaited)
        op->async->waiting_callers++;
    op->is_awaited = true;
}

static void end_ops(const struct fault *fault, struct batch *batch)
{
    for (struct batch *next; batch; batch = next) {
        struct async_op *op = (struct async_op *)batch;
        next = batch->next;
        for (uint32_t i = 0; i < batch->call_count; i++)
            call_release(&batch->calls[i]);
        free(batch->bounce);
        request_note(op->request, batch->is_cancelled ? fault_report(fault) : CHORALE_OK);
        atomic_store_explicit(&op->is_over, true, memory_order_relaxed);
        atomic_fetch_sub_explicit(&op->request->open_ops, 1, memory_order_release);
    }
}

/* Returns false if it leaves an operation that might block. */
static bool submit_waiting(struct async *async, bool may_block)
{
    while (async->has_waiting) {
        pthread_mutex_lock(&async->lock);
        struct async_op *op = STAILQ_FIRST(&async->waiting);
        bool is_taken = may_block || !comm_submit_may_block(async->comm, &op->batch);
        if (is_taken)
            STAILQ_REMOVE_HEAD(&async->waiting, link);
        async->has_waiting = !STAILQ_EMPTY(&async->waiting);
        pthread_mutex_unlock(&async->lock);
        if (!is_taken)
            return false;
        if (comm_submit(async->comm, &op->batch) != CHORALE_OK) {
            op->batch.is_cancelled = true;
            op->batch.next = async->ended;
            async->ended = &op->batch;
        }
    }
    return true;
}

enum driver { BY_TEST, BY_WAIT, BY_WORKER };

/* For the holder of `driver`. It hands the executor back before it ends the last operation, so that
 * whoever has waited for that finds the communicator idle. */
static enum progress advance(struct async *async, enum driver driver)
{
    chorale_comm *comm = async->comm;
    if (!comm || !async_is_busy(comm))
        return PROGRESS_DONE;
    const uint64_t now_ns = clock_ns();
    if (async->has_waiting)
        async->moved_ns = now_ns;
    atomic_store_explicit(&async->needs_worker, !submit_waiting(async, driver != BY_TEST),
                          memory_order_relaxed);
    if (driver != BY_WORKER)
        atomic_store_explicit(&async->visited_ns, now_ns, memory_order_relaxed);
    else if (async->waiting_callers) /* only now, as it may just have taken a blocking call */
        return PROGRESS_NONE;
    const uint64_t idle_ns = now_ns - async->moved_ns;
    enum progress progress = PROGRESS_DONE;
    if (fault_status(&comm->ctx.job.fault) == CHORALE_OK)
        progress = comm->executor->poll(comm->executor_state, idle_ns < UNTIMED_NS ? 0 : idle_ns);
    else
        comm->executor->cancel(comm->executor_state);
    if (progress != PROGRESS_NONE)
        async->moved_ns = now_ns;
    struct batch *ended = async->ended;
    async->ended = NULL;
    if (progress == PROGRESS_DONE) {
        pthread_mutex_lock(&async->lock);
        comm->has_requests = async->has_waiting;
        progress = async->has_waiting ? PROGRESS_NONE : PROGRESS_DONE;
        pthread_mutex_unlock(&async->lock);
    }
    end_ops(&comm->ctx.job.fault, ended);
    return progress;
}

/* A caller that finds another thread driving still tells the worker to stand back. */
static enum progress try_advance(struct async *async, enum driver driver)
{
    if (pthread_mutex_trylock(&async->driver)) {
        atomic_store_explicit(&async->visited_ns, clock_ns(), memory_order_relaxed);
        return PROGRESS_NONE;
    }
    enum progress progress = advance(async, driver);
    pthread_mutex_unlock(&async->driver);
    return progress;
}

/* ---- The worker ---- */

static bool is_workers_turn(const struct async *async)
{
    return !async->waiting_callers &&
           (async->needs_worker || async->visited_ns + AWAY_NS < clock_ns());
}

/* Returns whether there was anything to do. */
static bool take_over(struct async *async)
{
    bool has_driven = false;
    struct backoff backoff = {0};
    while (!async->must_stop && async_is_busy(async->comm) && is_workers_turn(async)) {
        has_driven = true;
        if (try_advance(async, BY_WORKER) == PROGRESS_NONE)
            backoff_pause(&backoff);
        else
            backoff = (struct backoff){0};
    }
    return has_driven;
}

/* Returns false if the worker is to go back to its pool, as no request has come for a while. */
static bool nap(struct async *async, uint64_t nap_ns)
{
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_sec += (time_t)((end.tv_nsec + nap_ns) / SECOND);
    end.tv_nsec = (long)((end.tv_nsec + nap_ns) % SECOND);
    pthread_mutex_lock(&async->lock);
    if (!async->must_stop)
        pthread_cond_timedwait(&async->closing, &async->lock, &end);
    bool stays = async->is_scheduled =
        !async->must_stop &&
        (async_is_busy(async->comm) || async->visited_ns + 2 * LONGEST_NAP_NS > clock_ns());
    pthread_mutex_unlock(&async->lock);
    return stays;
}

static void work(void *context, struct work_item *item)
{
    (void)item;
    for (uint64_t nap_ns = SHORTEST_NAP_NS; nap(context, nap_ns);)
        nap_ns = take_over(context) ? SHORTEST_NAP_NS : min_u64(2 * nap_ns, LONGEST_NAP_NS);
}

/* ---- The callers ---- */

static struct async *async_open(chorale_comm *comm)
{
    struct async *async = malloc(sizeof *async);
    if (!async)
        return NULL;
    *async = (struct async){.references = 1,
                            .idle = comm->idle,
                            .driver = PTHREAD_MUTEX_INITIALIZER,
                            .comm = comm,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&async->closing, &attributes);
    pthread_condattr_destroy(&attributes);
    STAILQ_INIT(&async->waiting);
    work_queue_init(work, async, &async->worker);
    return async;
}

chorale_status async_post(chorale_comm *comm, bool is_awaited, chorale_request *request)
{
    struct async *async = comm->async = comm->async ? comm->async : async_open(comm);
    if (!async)
        return job_fail(&comm->ctx.job, fail_memory("a request"));
    pthread_mutex_lock(&async->lock);
    chorale_status status =
        async->is_scheduled ? CHORALE_OK : work_queue_post(&async->worker, &async->item);
    async->is_scheduled = status == CHORALE_OK;
    struct async_op *op = status == CHORALE_OK ? take_op(comm, request) : NULL;
    if (op) {
        if (is_awaited)
            mark_awaited(op);
        STAILQ_INSERT_TAIL(&async->waiting, op, link);
        async->has_waiting = true;
        comm->has_requests = true;
    }
    pthread_mutex_unlock(&async->lock);
    if (!op)
        return job_fail(&comm->ctx.job, status ? status : fail_memory("a request"));
    try_advance(async, BY_TEST);
    return CHORALE_OK;
}

/* A peer can end the pause of the thread that drives. That one holds `driver` meanwhile, so that
 * the executor stays. */
static void pause_for(struct async *async, bool is_alone, struct backoff *backoff)
{
    bool drives = is_alone && pthread_mutex_trylock(&async->driver) == 0;
    bool has_work = drives && async->comm && async_is_busy(async->comm);
    backoff_pause_among(backoff, has_work ? comm_waiters(async->comm) : NULL, async->idle);
    if (drives)
        pthread_mutex_unlock(&async->driver);
}

void async_advance(chorale_comm *comm)
{
    if (async_is_busy(comm))
        try_advance(comm->async, BY_TEST);
}

void async_drain(chorale_comm *comm)
{
    if (!async_is_busy(comm))
        return;
    comm->async->waiting_callers++;
    for (struct backoff backoff = {0}; async_is_busy(comm);) {
        if (try_advance(comm->async, BY_WAIT) == PROGRESS_NONE)
            pause_for(comm->async, true, &backoff);
        else
            backoff = (struct backoff){0};
    }
    comm->async->waiting_callers--;
}

/* Returns the part of one operation that is stuck, or NULL if any has moved. */
static struct async *advance_request(const chorale_request *request, enum driver driver)
{
    struct async *stuck = NULL;
    bool has_moved = false;
    for (struct async_op *op = request->ops; op; op = op->next_in_request) {
        if (!atomic_load_explicit(&op->is_over, memory_order_relaxed)) {
            has_moved |= try_advance(op->async, driver) != PROGRESS_NONE;
            stuck = op->async;
        }
    }
    return has_moved ? NULL : stuck;
}

bool async_test(chorale_request *request)
{
    if (advance_request(request, BY_TEST))
        backoff_yield(&request->tests); /* the peer may be waiting for this core */
    else
        request->tests = (struct backoff){0};
    return request_is_over(request);
}

/* With several operations, it leaves a communicator whose own is over, and that needs its worker.
 */
chorale_status async_finish(chorale_request *request)
{
    if (!request_is_over(request) && !request->ops->next_in_request)
        mark_awaited(request->ops);
    for (struct backoff backoff = {0}; !request_is_over(request);) {
        struct async *stuck = advance_request(request, BY_WAIT);
        if (stuck)
            pause_for(stuck, request->open_ops == 1, &backoff);
        else
            backoff = (struct backoff){0};
    }
    for (struct async_op *op; (op = request->ops);) {
        request->ops = op->next_in_request;
        if (op->is_awaited)
            op->async->waiting_callers--;
        unref(op->async);
        free(op);
    }
    return request_end(request);
}

void async_close(chorale_comm *comm)
{
    struct async *async = comm->async;
    if (!async)
        return;
    pthread_mutex_lock(&async->lock);
    async->must_stop = true;
    pthread_cond_signal(&async->closing);
    pthread_mutex_unlock(&async->lock);
    work_queue_close(&async->worker);
    pthread_mutex_lock(&async->driver);
    while (advance(async, BY_WAIT) != PROGRESS_DONE)
        ;
    async->comm = NULL;
    pthread_mutex_unlock(&async->driver);
    unref(async);
}
