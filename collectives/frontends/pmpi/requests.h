/* A non-blocking call gives the program a generalized request, which MPI's functions for waiting
 * and testing then take beside any other. Each of those first completes such requests in its list,
 * so only the program's threads call MPI.
 *
 * Making and completing one takes MPI as long as a small collective. So where a null request would
 * give the same result, the program's handle is set to that, and the request stays for reuse. */
#ifndef COLLECTIVES_FRONTENDS_PMPI_REQUESTS_H
#define COLLECTIVES_FRONTENDS_PMPI_REQUESTS_H

#include "collectives/frontends/pmpi/comms.h"

#define NO_REQUEST_MESSAGE "no memory for a request"

/* A request with a handle, or NULL if there is no memory. One of the next two must follow. */
struct request *request_take(void);

/* Hands it to the program. */
void request_open(struct request *request, struct comm *comm, MPI_Request *handle);

void request_give_back(struct request *request);

/* Takes and opens one for a call that holds nothing but `native`. A failure revokes that call. */
chorale_status request_open_posted(enum collective collective, chorale_request *native,
                                   struct comm *comm, MPI_Request *handle);

/* Frees the spare ones. */
void requests_close(void);

#endif
