#include "collectives/comm/request.h"

#include <stdlib.h>
#include <string.h>

void request_note(chorale_request *request, chorale_status status)
{
    if (status == CHORALE_OK || atomic_exchange(&request->has_failed, true))
        return;
    request->status = status;
    request->message = strdup(chorale_last_error());
}

chorale_status request_end(chorale_request *request)
{
    if (request->status == CHORALE_OK)
        return CHORALE_OK;
    status_describe("%s", request->message ? request->message : "a request has failed");
    free(request->message);
    return request->status;
}
