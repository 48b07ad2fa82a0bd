/* The communicator. Nothing outside this folder sees it. */
#ifndef COLLECTIVES_COMM_COMM_H
#define COLLECTIVES_COMM_COMM_H

#include <sys/queue.h>

#include "collectives/comm/async.h"
#include "collectives/comm/init_task.h"
#include "collectives/comm/pending_ops.h"
#include "lib/device/memory.h"
#include "transports/core/put_bench.h"

enum life { LIFE_CREATING, LIFE_BUILT, LIFE_STILLBORN };

struct chorale_comm {
    /* Until it is built, the next paragraph belongs to the thread that creates it. */
    _Atomic enum life life;
    uint32_t fork_generation;
    struct init_task init_task;

    struct exec_context ctx;
    const struct executor_ops *executor;
    void *executor_state;
    struct put_bench put_bench; /* unused unless the creation has asked for one */
    _Atomic(struct channel_proxy *) channel_proxy; /* NULL until a channel is opened */
    uint64_t serial;                               /* the same on all its ranks */

    /* The open group that has calls for it, if any. */
    const struct group *group;
    struct pending_ops pending_ops;
    struct runner runner;
    struct host_pages pages;
    atomic_bool is_revoked, has_logged_end;
    atomic_uint splits; /* that have yet to leave their meeting */

    /* The handle holds one, and so does each call in progress. So an abort from another thread
     * leaves the freeing to the call that it interrupts. */
    atomic_uint references;
    atomic_bool handle_is_dropped;

    LIST_ENTRY(chorale_comm) in_exit_list;
};

static inline void comm_ref(chorale_comm *comm)
{
    atomic_fetch_add_explicit(&comm->references, 1, memory_order_relaxed);
}

/* The last one out frees everything, and gets any failure. */
chorale_status comm_unref(chorale_comm *comm);

/* From the parent of a forked process. */
static inline bool comm_is_inherited(const chorale_comm *comm)
{
    return comm->fork_generation != fork_generation;
}

/* The caller holds a reference. */
void comm_revoke(chorale_comm *comm);

chorale_status comm_await_creation(const chorale_comm *comm);

/* Comes before any use of the workshop. Waits for a creation that goes on in the background, and
 * returns its failure. */
static inline chorale_status comm_await_start(const chorale_comm *comm)
{
    return atomic_load_explicit(&comm->life, memory_order_acquire) == LIFE_BUILT &&
                   !comm_is_inherited(comm)
               ? CHORALE_OK
               : comm_await_creation(comm);
}

/* chorale_comm_init_carried(), for the entry point `function`. */
chorale_status comm_init(const char *function, const chorale_id *id, int rank, int size,
                         const chorale_config *config, const chorale_carrier *carrier,
                         chorale_comm **comm);

/* chorale_comm_split(), whose result also has a gauge unless `put_bench_bytes` is 0. */
chorale_status comm_split(chorale_comm *parent, int color, int key, const chorale_config *config,
                          size_t put_bench_bytes, chorale_comm **comm);

/* Takes this rank's place in a split, to tell the others chorale_last_error(). It keeps that, and
 * returns `status`. */
chorale_status comm_decline_split(chorale_comm *parent, chorale_status status);

/* Returns once what its channels were given has taken effect, or the communicator has failed. */
void comm_flush_channels(chorale_comm *comm);

/* The communicators that have been built and not freed, which say goodbye if the process exits. */
void exit_list_add(chorale_comm *comm);
void exit_list_remove(chorale_comm *comm);

/* Only the first call logs anything. */
void comm_log_end(chorale_comm *comm, bool may_use_gpu);

/* Closes the workshop, in any state from job_open() on. It keeps chorale_last_error(). */
void comm_teardown(chorale_comm *comm);

/* Polls until each has finished its work or failed, and returns a failure that stopped one. It
 * reorders the array. */
chorale_status comms_wait(chorale_comm **comms, size_t count);

/* The first check of any call that needs the communicator. */
static inline chorale_status comm_check(const char *function, const chorale_comm *comm)
{
    return comm ? comm_await_start(comm) : refuse_null(function, "comm");
}

static inline chorale_status comm_check_rank(const char *function, const chorale_comm *comm,
                                             const char *argument, int rank)
{
    if (rank < 0 || (uint32_t)rank >= comm->ctx.job.size)
        return fail(CHORALE_ERR_ARGUMENT, "%s: %s is %d, but the ranks are 0 to %u", function,
                    argument, rank, comm->ctx.job.size - 1);
    return CHORALE_OK;
}

#endif
