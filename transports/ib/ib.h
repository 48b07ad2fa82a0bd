/* Any two ranks, over InfiniBand or RoCE. A wire has a reliable queue pair on each rail.
 *
 * A frame's bytes are RDMA writes, and the frame follows them on the same queue pair, as landing.h
 * describes. Frames with bytes take the rails in turn, and credits the first. */
#ifndef TRANSPORTS_IB_IB_H
#define TRANSPORTS_IB_IB_H

#include "transports/ib/rail.h"

struct ib {
    uint32_t rail_count;
    struct rail rails[MAX_RAILS];
};

/* A wire's part on one rail. */
struct strand {
    struct ibv_mr *boxes;
    struct ibv_qp *pair;
    uint32_t in_flight;
};

/* The greeting. */
struct card {
    uint64_t inbox;
    uint32_t rail_count;
    uint32_t keys[MAX_RAILS];
    struct terminal terminals[MAX_RAILS];
};

struct cable {
    struct card own, peer;
    struct strand strands[MAX_RAILS];
    uint32_t rail_count; /* that both ends have */
    uint32_t most_bytes; /* in one message, for all their ports */
    uint32_t turn;       /* the rail of the next frame with bytes */
    uint32_t sent_bytes; /* of the next frame */
};

bool ib_send(struct net_context *net_context, struct net_conn *net_conn);
bool ib_receive(struct net_context *net_context);

#endif
