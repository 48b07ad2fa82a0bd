/* An executor runs plans and transfers on one kind of device. */
#ifndef COLLECTIVES_EXEC_EXECUTOR_H
#define COLLECTIVES_EXEC_EXECUTOR_H

#include "collectives/algorithms/select.h"
#include "collectives/exec/direct.h"
#include "collectives/exec/inbox_layout.h"
#include "collectives/exec/link_table.h"
#include "collectives/exec/transfers.h"

/* One queue of a batch, in a blocking executor's hands. */
struct batch_queue {
    struct queue_state state;
    struct batch *batch;
    const struct transfer *first;
    struct batch_queue *next;
};

/* What one group asks of one communicator. */
struct batch {
    struct call *calls; /* they run in order; the executor may point one at a copy of its input */
    uint32_t call_count;
    const struct transfer *transfers;
    uint32_t transfer_count, send_count, queue_count;
    const chorale_stream *streams; /* of the calls and transfers, each once */
    uint32_t stream_count;

    /* If it had transfers refused, the counts that later batches start from, by refusals_index().
     * An executor whose batches can be replayed must keep the counts itself, and zero these. */
    uint16_t *refusals;

    /* For a blocking executor, which may have many batches in hand. */
    struct batch_queue *queues; /* room for `queue_count` */
    struct batch **ended;       /* a list that it joins when it is done or cancelled; may be NULL */
    uint32_t calls_finished;
    uint32_t unfinished; /* queues, and one for all the calls */
    bool is_cancelled;
    struct batch *next;
};

enum progress { PROGRESS_NONE, PROGRESS_SOME, PROGRESS_DONE };

/* What an executor works with. It outlives the executor. */
struct exec_context {
    struct job job;
    struct device device;
    struct inbox_layout layout;
    struct links links;
    struct planner planner;
    struct link_table link_table;
};

/* The registrations that a call should offer. Returns false if it must be staged. */
bool exec_find_keys(struct exec_context *ctx, const struct call *call, const struct plan *plan,
                    struct direct_keys *keys);

/* A failure in any of these fails the job, but for a batch that is refused with CHORALE_ERR_USAGE.
 */
struct executor_ops {
    /* Whether a batch has to finish before the call that submitted it returns. */
    bool blocks;

    /* *state may be set, and must then be closed, even on failure. */
    chorale_status (*open)(struct exec_context *, void **state);

    /* A blocking executor uses the batch until it is done or the job has failed. It keeps the order
     * of collectives, and of each queue, from one batch to the next. */
    chorale_status (*submit)(void *state, struct batch *);

    /* Serves all batches, and never waits. `idle_ns` is how long the caller has seen none move. */
    enum progress (*poll)(void *state, uint64_t idle_ns);

    /* For the thread that polls, once the job has failed and before any buffer goes back to its
     * owner: drops all batches, and ends the peers' use of their buffers. May be NULL. */
    void (*cancel)(void *state);
    /* Any thread may call it. */
    chorale_status (*count_zero_copies)(void *state, uint64_t *count);

    /* Ends every wait on the device, for good. Any thread may call it. May be NULL. */
    void (*release)(void *state);

    void (*close)(void *state);

    /* Frees what closed executors have left on the device, unless that might have to wait for a
     * peer. May be NULL. */
    void (*free_deferred)(const struct device *);
};

#endif
