/* The proxy thread posts a GPU rank's notices and drives its posted transport. It makes no CUDA
 * call, because one could stall behind the application's. */
#ifndef TRANSPORTS_PROXY_H
#define TRANSPORTS_PROXY_H

#include <chorale/device/fifo.h>

#include "transports/transport.h"

struct proxy;

/* Fills in the FIFO's memory. *out may be set, and must then be freed, even on failure. */
chorale_status proxy_start(const struct device *device, const struct posted_ops *ops,
                           void *transport, uint64_t first_ticket, struct chorale_fifo *fifo,
                           struct proxy **out);

/* Posts what is in the FIFO, and leaves the transport to the caller. Both accept NULL. */
void proxy_stop(struct proxy *proxy);
void proxy_free(struct proxy *proxy);

#endif
