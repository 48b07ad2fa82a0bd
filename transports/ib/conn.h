/* The ib transport's state for one connection. */
#ifndef TRANSPORTS_IB_CONN_H
#define TRANSPORTS_IB_CONN_H

#include "transports/ib/rail.h"

/* A connection's resources on one rail. */
struct rail_qp {
    struct ibv_mr *signal_mr; /* for L2 and L3 of recv_queue.h, if the boxes are in GPU memory */
    struct ibv_mr *mr;        /* of both boxes */
    struct ibv_qp *qp;
    uint32_t in_flight;
};

/* The conn_info of this transport. */
struct ib_info {
    uint64_t inbox;
    uint32_t rail_count;
    uint32_t keys[MAX_RAILS];
    struct qp_info qp_infos[MAX_RAILS];
};

struct ib_conn {
    struct ib_info own, peer;
    struct rail_qp qps[MAX_RAILS];
    uint32_t rail_count;        /* that both ends have */
    uint32_t max_message_bytes; /* that all their ports allow */
    uint32_t next_rail;         /* for the next frame with bytes */
    uint32_t sent_bytes;        /* of the next frame */
};

#endif
