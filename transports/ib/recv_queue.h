/* A rail's shared receive queue, through which the peers' frames arrive.
 *
 * A semaphore that the sender wrote itself could overtake its bytes: adaptive routing reorders
 * writes, and on some GPUs a kernel that sees a later write may still miss an earlier one. A
 * receive completes only after all writes before it, so:
 *
 *   L1 The sender follows the bytes with the frame, as a send to host memory.
 *   L2 If the GPU needs a flush, the receiver reads from the inbox through the same port.
 *   L3 The receiver sets the semaphore: in GPU memory, by a write through the port behind L2.
 *
 * The bytes are written with relaxed PCIe ordering. L2 and L3 use a key without it, so that they
 * cannot pass the bytes. No step makes a CUDA call. */
#ifndef TRANSPORTS_IB_RECV_QUEUE_H
#define TRANSPORTS_IB_RECV_QUEUE_H

#include "transports/ib/rail.h"

/* Must precede the rail's first queue pair. The queue must be closed even on failure. */
chorale_status recv_queue_open(const struct net_context *ctx, struct rail *rail);

/* The connections' queue pairs must have been destroyed. */
void recv_queue_close(struct rail *rail);

/* Does L2 and L3 for the frames that have arrived. Returns whether there were any. */
bool recv_queue_poll(const struct net_context *ctx, const struct rail *rail, uint32_t rail_index);

#endif
