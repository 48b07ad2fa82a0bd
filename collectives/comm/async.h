/* A runner is the thread that carries on with a CPU rank's requests. It starts with the first one.
 * While it is busy the executor is its alone, and blocking calls go through it too. Otherwise they
 * run in the caller's thread, and take no lock. */
#ifndef COLLECTIVES_COMM_ASYNC_H
#define COLLECTIVES_COMM_ASYNC_H

#include "collectives/comm/pending_ops.h"

struct runner {
    chorale_comm *comm;
    bool has_thread;
    pthread_t thread;
    struct batch *ended; /* of errands; the thread's own */

    pthread_mutex_t lock; /* over changes to the rest */
    pthread_cond_t wake;
    struct errand *_Atomic waiting; /* the oldest first */
    struct errand *last_waiting;
    atomic_bool is_busy, must_stop;
};

void runner_init(chorale_comm *comm, struct runner *runner);

/* It must be idle, or the job must have failed. */
void runner_close(struct runner *runner);

static inline bool runner_is_busy(const struct runner *runner)
{
    return atomic_load_explicit(&runner->is_busy, memory_order_acquire);
}

/* Takes the work from the agenda, whose batch is made, as an errand of `request`. A failure fails
 * the job. */
chorale_status runner_post(struct runner *runner, struct pending_ops *pending_ops,
                           chorale_request *request);

#endif
