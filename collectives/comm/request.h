/* A request counts the unfinished operations of one group, one for each communicator, and keeps
 * their first failure. */
#ifndef COLLECTIVES_COMM_REQUEST_H
#define COLLECTIVES_COMM_REQUEST_H

#include <stdatomic.h>

#include "lib/backoff.h"
#include "lib/status.h"

struct chorale_request {
    atomic_uint open_ops; /* no other thread touches the request after its decrement */
    struct async_op *ops;
    struct backoff tests;
    atomic_bool has_failed;
    chorale_status status;
    char *message; /* of a failure; within the request, it would make that slow to allocate */
};

static inline void request_init(chorale_request *request)
{
    atomic_init(&request->open_ops, 0);
    atomic_init(&request->has_failed, false);
    request->status = CHORALE_OK;
    request->ops = NULL;
    request->tests = (struct backoff){0};
}

/* Any thread may note a status, with its message in chorale_last_error(). */
void request_note(chorale_request *request, chorale_status status);

static inline bool request_is_over(const chorale_request *request)
{
    return atomic_load_explicit(&request->open_ops, memory_order_acquire) == 0;
}

/* Once it is over: returns its status, and frees its message. */
chorale_status request_end(chorale_request *request);

#endif
