/* The ib transport, for InfiniBand and RoCE. A connection has a reliable queue pair on each rail.
 *
 * A frame's bytes are RDMA writes, and the frame follows them on the same queue pair, as
 * recv_queue.h describes. Frames with bytes use the rails round-robin, and credits use
 * the first. */
#ifndef TRANSPORTS_IB_IB_H
#define TRANSPORTS_IB_IB_H

#include "transports/ib/conn.h"

struct ib {
    uint32_t rail_count;
    struct rail rails[MAX_RAILS];
};

bool ib_send(struct net_context *ctx, struct net_conn *conn);
bool ib_receive(struct net_context *ctx);

#endif
