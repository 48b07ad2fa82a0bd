/* The communicator. Nothing outside this folder sees it. */
#ifndef COLLECTIVES_COMM_COMM_H
#define COLLECTIVES_COMM_COMM_H

#include "collectives/comm/agenda.h"

struct chorale_comm {
    struct workshop shop;
    const struct executor_ops *executor;
    void *executor_state;
    uint64_t serial;      /* the same on all its ranks */
    atomic_bool is_built; /* until then the above belongs to the thread that creates it */

    /* The open group that has calls for it, if any. */
    const struct group *group;
    struct agenda agenda;

    /* The handle holds one, and so does each call in progress. So an abort from another thread
     * leaves the freeing to the call that it interrupts. */
    atomic_uint references;
    atomic_bool handle_is_dropped;
};

static inline void comm_hold(chorale_comm *comm)
{
    atomic_fetch_add_explicit(&comm->references, 1, memory_order_relaxed);
}

/* The last one out frees everything, and gets any failure. */
chorale_status comm_drop(chorale_comm *comm);

chorale_status comm_await_creation(chorale_comm *comm);

/* Comes before any use of the workshop. Waits for a creation that goes on in the background, and
 * returns its failure. */
static inline chorale_status comm_await_start(chorale_comm *comm)
{
    return atomic_load_explicit(&comm->is_built, memory_order_acquire) ? CHORALE_OK
                                                                       : comm_await_creation(comm);
}

/* Frees a communicator in any state of building, and keeps chorale_last_error(). */
void comm_free(chorale_comm *comm);

/* Polls until each has finished its work or failed, and returns a failure that stopped one. It
 * reorders the array. */
chorale_status comms_wait(chorale_comm **comms, size_t count);

static inline chorale_status refuse_null(const char *function, const char *argument)
{
    return fail(CHORALE_ERR_ARGUMENT, "%s: %s is NULL", function, argument);
}

static inline chorale_status comm_check_peer(const char *function, const chorale_comm *comm,
                                             int peer)
{
    if (peer < 0 || (uint32_t)peer >= comm->shop.job.size)
        return fail(CHORALE_ERR_ARGUMENT, "%s: peer is %d, but the ranks are 0 to %u", function,
                    peer, comm->shop.job.size - 1);
    return CHORALE_OK;
}

#endif
