/* A request counts the unfinished errands of one group, and keeps their first failure. */
#ifndef COLLECTIVES_COMM_REQUEST_H
#define COLLECTIVES_COMM_REQUEST_H

#include <stdatomic.h>

#include "lib/status.h"

struct chorale_request {
    atomic_uint errands; /* a runner's release of its own is its last touch */
    atomic_bool has_failed;
    chorale_status status;
    char message[MESSAGE_BYTES];
};

/* Every blocking call has one, so it leaves the message alone. */
static inline void request_init(chorale_request *request)
{
    atomic_init(&request->errands, 0);
    atomic_init(&request->has_failed, false);
    request->status = CHORALE_OK;
}

/* Any thread may note a status, with its message in chorale_last_error(). */
void request_note(chorale_request *request, chorale_status status);

chorale_status request_await(const chorale_request *request);

#endif
