/* Carries on with a CPU rank's requests on a worker thread. While that is busy the executor is its
 * alone, and blocking calls go through it too. Otherwise they run in the caller's thread, and take
 * no lock. */
#ifndef COLLECTIVES_COMM_ASYNC_H
#define COLLECTIVES_COMM_ASYNC_H

#include "collectives/comm/comm.h"

void async_init(chorale_comm *comm);

/* It must be idle, or the job must have failed. */
void async_close(chorale_comm *comm);

static inline bool async_is_busy(const chorale_comm *comm)
{
    return atomic_load_explicit(&comm->async.is_busy, memory_order_acquire);
}

/* Takes the communicator's pending operations, whose batch is made, as a part of `request`. A
 * failure fails the job. */
chorale_status async_post(chorale_comm *comm, chorale_request *request);

#endif
