/* Exported for this project's own tools. Any release may change it. */
#ifndef COLLECTIVES_API_PRIVATE_H
#define COLLECTIVES_API_PRIVATE_H

#include <chorale.h>

/* As a split that all ranks join, of at least two. Its links take puts of `capacity` bytes. */
chorale_status chorale_private_gauge_create(chorale_comm *parent, size_t capacity,
                                            chorale_comm **comm);

/* Collective, and blocks. See transports/core/put_bench.h. */
chorale_status chorale_private_gauge_put(chorale_comm *comm, const void *send, void *recv,
                                         size_t bytes);

#endif
