/* The host's side of the FIFO through which kernels pass notices and commands to a proxy thread. */
#ifndef TRANSPORTS_CORE_FIFO_H
#define TRANSPORTS_CORE_FIFO_H

#include <chorale/device/detail/fifo.h>

#include "lib/device/device.h"

/* Allocates the memory of a zeroed FIFO. The FIFO must be closed even on failure. */
chorale_status fifo_open(const struct device *device, uint64_t first_ticket,
                         struct chorale_fifo *fifo);
void fifo_close(const struct device *device, struct chorale_fifo *fifo);

/* Passes each entry that has been pushed to the handler, in order. Returns whether there
 * were any. */
typedef void fifo_handler(void *context, const struct chorale_notice *notice, uint64_t ticket);
bool fifo_drain(struct chorale_fifo_host *fifo, fifo_handler *handler, void *context);

#endif
