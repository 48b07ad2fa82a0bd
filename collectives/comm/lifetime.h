/* A communicator's references, the wait for its creation, and its end. */
#ifndef COLLECTIVES_COMM_LIFETIME_H
#define COLLECTIVES_COMM_LIFETIME_H

#include "collectives/comm/comm.h"

static inline void comm_ref(chorale_comm *comm)
{
    atomic_fetch_add_explicit(&comm->references, 1, memory_order_relaxed);
}

/* The last reference frees everything, and gets any failure. */
chorale_status comm_unref(chorale_comm *comm);

chorale_status comm_await_init(const chorale_comm *comm);

/* Comes before any use of `ctx`. Waits for a creation that goes on in the background, and returns
 * its failure. */
static inline chorale_status comm_await_start(const chorale_comm *comm)
{
    return atomic_load_explicit(&comm->state, memory_order_acquire) == COMM_BUILT &&
                   !comm_is_inherited(comm)
               ? CHORALE_OK
               : comm_await_init(comm);
}

/* Returns once the creation has ended, one way or the other. Any thread may call it. */
void comm_cancel_init(chorale_comm *comm);

/* The caller holds a reference. */
void comm_revoke(chorale_comm *comm);

/* Closes `ctx`, in any state from job_init() on. It keeps chorale_last_error(). */
void comm_teardown(chorale_comm *comm);

#endif
