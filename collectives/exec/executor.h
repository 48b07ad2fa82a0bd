/* The interface of an executor, which runs plans and transfers on one kind of device. */
#ifndef COLLECTIVES_EXEC_EXECUTOR_H
#define COLLECTIVES_EXEC_EXECUTOR_H

#include <sys/queue.h>

#include "collectives/algorithms/select.h"
#include "collectives/exec/bounce.h"
#include "collectives/exec/direct.h"
#include "collectives/exec/inbox_layout.h"
#include "collectives/exec/link_table.h"
#include "collectives/exec/model.h"
#include "collectives/exec/one_sided.h"
#include "collectives/exec/transfers.h"
#include "lib/backoff.h"

/* A blocking executor's state for one queue of a batch; see transfers.h. */
struct batch_queue {
    struct queue_state state;
    struct batch *batch;
    const struct transfer *first;
    STAILQ_ENTRY(batch_queue) link;
};

/* The calls and transfers of one group on one communicator. */
struct batch {
    struct call *calls; /* run in order; the executor points these and the next at bounce buffers */
    uint32_t call_count;
    struct transfer *transfers;
    struct bounce *bounce; /* of the transfers, or NULL */
    uint32_t transfer_count, send_count, queue_count;
    const chorale_stream *streams; /* of the calls and transfers, each once */
    uint32_t stream_count;

    /* Only on a GPU, and in a batch of their own. */
    uint32_t put_count, wait_count;
    const struct put *puts;
    const struct signal_wait *waits;

    /* NULL unless transfers of this batch were refused. Then the counts of refusals that later
     * batches start from, by refusals_index(). An executor whose batches can be replayed must keep
     * the counts itself, and zero these. */
    uint16_t *refusals;

    /* For a blocking executor, which may have many batches in progress. */
    struct batch_queue *queues; /* room for `queue_count` */
    struct batch **ended;       /* the list to join when done or cancelled; may be NULL */
    void *bounce_memory;
    uint32_t calls_finished;
    uint32_t unfinished; /* queues, and one for all the calls */
    bool is_cancelled;
    STAILQ_ENTRY(batch) call_link; /* in the executor's list of batches with calls left */
    struct batch *next;            /* in `ended` */
};

/* A batch of only these calls. Zeroing all of it would compile to a string instruction, which is
 * slow to start. */
static inline void batch_start(struct call *calls, uint32_t count, struct batch *batch)
{
    batch->calls = calls;
    batch->call_count = count;
    batch->transfer_count = batch->send_count = batch->queue_count = batch->stream_count = 0;
    batch->put_count = batch->wait_count = 0;
    batch->refusals = NULL;
    batch->bounce = NULL;
    batch->ended = NULL;
}

enum progress { PROGRESS_NONE, PROGRESS_SOME, PROGRESS_DONE };

/* The state of a communicator that its executor uses. It outlives the executor. */
struct exec_context {
    struct job job;
    struct device device;
    struct device_summary *devices; /* by rank */
    struct inbox_layout layout;
    struct links links;
    struct planner planner;
    struct model model;
    struct link_table link_table;
};

/* Cuts a plan for the job's links, and returns their kind: LINK_BASIC if all are mapped. */
static inline enum link_kind exec_tile(const struct exec_context *ctx, const struct plan *plan,
                                       struct tiling *tiling)
{
    *tiling = inbox_tiling(&ctx->layout, plan);
    return ctx->links.all_mapped ? LINK_BASIC : net_layout_tile(&ctx->layout.net, plan, tiling);
}

/* For a GPU rank. It depends only on what all ranks agree on, so that all choose alike. */
static inline bool exec_starts_as_packets(const struct exec_context *ctx, const struct call *call,
                                          const struct plan *plan)
{
    return call->as_packets && ctx->links.all_mapped && inbox_fits_packets(&ctx->layout, plan);
}

/* Whether the call would go direct on registered buffers. The ranks of a node agree. It would
 * load its peers' inputs, so it does not where that is slower than their stores. */
static inline bool exec_may_go_direct(const struct exec_context *ctx, const struct plan *plan)
{
    return direct_suits(plan) && plan->message_bytes &&
           !topology_spans_fabric(&ctx->job.topology) &&
           !(plan->scatters_input && ctx->layout.costs.worst.has_slow_loads) &&
           (ctx->layout.on_gpu ? ctx->links.domains_are_mapped : ctx->links.all_mapped);
}

/* Finds the registrations with which a call can go direct. Returns false if it must be staged. */
bool exec_find_keys(struct exec_context *ctx, const struct call *call, const struct plan *plan,
                    bool is_captured, struct direct_keys *keys);

/* A failure in any of these fails the job, except when a batch is refused with
 * CHORALE_ERR_USAGE. */
struct executor_ops {
    /* Whether a batch has to finish before the call that submitted it returns. */
    bool blocks;

    /* Whether it fixes the size of every move when a call is made, and so runs no transform. */
    bool needs_sizes;

    /* *state may be set, and must then be closed, even on failure. */
    chorale_status (*open)(struct exec_context *, void **state);

    /* A blocking executor uses the batch until it is done or the job has failed. It keeps the order
     * of collectives, and of each queue, from one batch to the next. */
    chorale_status (*submit)(void *state, struct batch *);

    /* Advances all batches, and never waits. `idle_ns` is how long the caller has seen no
     * progress. */
    enum progress (*poll)(void *state, uint64_t idle_ns);

    /* Who can end a wait for the next poll, or NULL unless all of them will wake the rank. May be
     * NULL. */
    const struct waiters *(*waiters)(void *state);

    /* For the thread that polls, once the job has failed and before any buffer goes back to its
     * owner: drops all batches, and ends the peers' use of their buffers. May be NULL. */
    void (*cancel)(void *state);

    /* Counts the calls and sends that have skipped staging. Any thread may call it. */
    chorale_status (*count_zero_copies)(void *state, uint64_t *count);

    /* Ends every present and future wait on the device. Any thread may call it. May be NULL. */
    void (*release)(void *state);

    void (*close)(void *state);

    /* Frees what closed executors have left on the device, unless that might have to wait for a
     * peer. May be NULL. */
    void (*free_deferred)(const struct device *);
};

#endif
