#include "collectives/comm/request.h"

#include <stdio.h>
#include <stdlib.h>

#include "collectives/comm/comm.h"
#include "lib/backoff.h"

void request_note(chorale_request *request, chorale_status status)
{
    if (status == CHORALE_OK || atomic_exchange(&request->has_failed, true))
        return;
    request->status = status;
    snprintf(request->message, sizeof request->message, "%s", chorale_last_error());
}

static bool is_over(const chorale_request *request)
{
    return atomic_load_explicit(&request->errands, memory_order_acquire) == 0;
}

chorale_status request_await(const chorale_request *request)
{
    for (struct backoff backoff = {0}; !is_over(request);)
        backoff_pause(&backoff);
    return request->status == CHORALE_OK ? CHORALE_OK
                                         : fail(request->status, "%s", request->message);
}

chorale_status chorale_request_wait(chorale_request **request)
{
    if (!request)
        return refuse_null(__func__, "request");
    chorale_status status = *request ? request_await(*request) : CHORALE_OK;
    free(*request);
    *request = NULL;
    return status;
}

chorale_status chorale_request_test(chorale_request **request)
{
    if (!request)
        return refuse_null(__func__, "request");
    return *request && !is_over(*request) ? CHORALE_IN_PROGRESS : chorale_request_wait(request);
}
