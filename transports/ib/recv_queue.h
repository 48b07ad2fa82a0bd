/* Where the peers' frames land. A semaphore that the sender wrote itself could overtake its bytes:
 * adaptive routing reorders writes, and on some GPUs a kernel that sees a later one may yet miss an
 * earlier. A message's completion comes after all writes before it, so:
 *
 *   L1 The sender follows the bytes with the frame, as a message to host memory.
 *   L2 If the GPU needs a flush, the receiver reads from the inbox through the same port.
 *   L3 It sets the semaphore. In GPU memory that is a write through the port, fenced behind L2.
 *
 * None of it takes a CUDA call. */
#ifndef TRANSPORTS_IB_RECV_QUEUE_H
#define TRANSPORTS_IB_RECV_QUEUE_H

#include "transports/ib/rail.h"

/* Comes before the rail has any queue pair. Whatever it returns, the landing may be closed. */
chorale_status landing_open(const struct net_context *net_context, struct rail *rail);

/* Comes after the wires' queue pairs are gone. */
void landing_close(struct rail *rail);

/* L2 and L3 for the frames that have come. Returns whether there were any. */
bool landing_serve(const struct net_context *net_context, uint32_t rail_index);

#endif
