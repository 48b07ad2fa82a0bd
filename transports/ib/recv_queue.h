/* A rail's shared receive queue, through which the peers' messages arrive. */
#ifndef TRANSPORTS_IB_RECV_QUEUE_H
#define TRANSPORTS_IB_RECV_QUEUE_H

#include "transports/ib/conn.h"

/* Must precede the rail's first queue pair. The queue must be closed even on failure. */
chorale_status recv_queue_open(struct rail *rail);

/* The rail's queue pairs must have been destroyed. */
void recv_queue_close(struct rail *rail);

/* Sets the semaphores of the frames that have arrived, or for GPU memory adds them to the loopback.
 * Returns whether there were any messages. */
bool recv_queue_poll(struct rail_set *set, uint32_t rail_index);

#endif
