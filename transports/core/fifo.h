/* The host's side of a kernel's FIFO. */
#ifndef TRANSPORTS_CORE_FIFO_H
#define TRANSPORTS_CORE_FIFO_H

#include <chorale/device/detail/fifo.h>

#include "lib/device/device.h"

/* Fills in the memory of a zeroed FIFO. Whatever it returns, the FIFO may be closed. */
chorale_status fifo_open(const struct device *device, uint64_t first_ticket,
                         struct chorale_fifo *fifo);
void fifo_close(const struct device *device, struct chorale_fifo *fifo);

/* Hands on all that has been pushed, in order. Returns whether there was anything. */
typedef void fifo_taker(void *context, const struct chorale_notice *notice, uint64_t ticket);
bool fifo_drain(struct chorale_fifo_host *fifo, fifo_taker *take, void *context);

#endif
