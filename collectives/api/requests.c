/* The entry points for requests. */
#include <stdlib.h>

#include "collectives/comm/request.h"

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
    return *request && !request_is_over(*request) ? CHORALE_IN_PROGRESS
                                                  : chorale_request_wait(request);
}
