/* The ib transport's state for a network, and for one connection. */
#ifndef TRANSPORTS_IB_CONN_H
#define TRANSPORTS_IB_CONN_H

#include "transports/ib/rail.h"

/* A message is one send. It holds a report, or else frames. A frame of up to the connection's
 * `max_inline_bytes` is followed by its bytes, padded to a multiple of 8. The bytes of any other go
 * ahead as RDMA writes on the same queue pair. */
#define SMALL_PIECE_BYTES 280 /* 256, and a lane's signature */
#define MAX_FRAME_WRITES 30
#define MAX_MESSAGE_FRAMES (MAX_MESSAGE_BYTES / sizeof(struct frame))

/* Why an end has retired a queue pair. The end with the greater reason gives the warning. */
enum retire_reason { RETIRED_WITH_OTHER_QP, RETIRED_ON_ERROR, RETIRED_WITH_PORT };

#define REPORT_MARKER UINT64_MAX /* in the place of a frame's offset */

struct report {
    uint64_t marker;
    uint64_t received;
    uint16_t rail; /* at the receiving end */
    uint16_t reason;
    uint32_t from; /* as in a frame */
};

enum qp_state {
    QP_UNUSED, /* the connection has not joined, or has no partner for this rail */
    QP_UNTRIED,
    QP_ON_TRIAL,
    QP_LIVE,
    /* The rest are retired. */
    QP_DRAINING,
    QP_SIGNALLING,
    QP_COUNTED
};

#define CAUSE_BYTES 128

/* A connection's queue pair on one rail, and failover.
 *
 * A send that fails may have arrived all the same, and then its slot may be in use again at both
 * ends. So no frame is sent twice: the receiver says where the sender is to resume.
 *
 *   F1 Try each queue pair with a write into the tail of the peer's inbox. It carries frames only
 *      once that has completed. Each end counts the frames of each queue pair, and logs its own.
 *   F2 On an error, an event, a deadline or the peer's report, retire the queue pair: move it to
 *      the error state, where it moves no more bytes, and send no frames on any rail.
 *   F3 Accept what is in the rail's completion queue, and ignore the queue pair from then on. Wait
 *      until the semaphores of all accepted frames are set.
 *   F4 Report the count on a live queue pair. Repeat the report if another is retired.
 *   F5 With the peer's reports for all retired queue pairs, send the rest of their logs on the
 *      live ones, and then new frames.
 *
 * A frame beyond the count has not been signalled, so neither end has reused its slot. For the same
 * reason there are no more such frames than the connection's queue holds, which bounds the log. F2
 * comes before F4 and F5, so no late write lands in a slot that has been handed over.
 *
 * Credits use the first live queue pair, in the order of F1's completions, and F3 keeps them in
 * order when that changes. F5 begins with the last log in that order, because credits in it were
 * sent before any that still wait in an earlier one. */
struct rail_qp {
    struct ibv_mr *signal_mr; /* for L2 and L3 of loopback.h, if the boxes are in GPU memory */
    struct ibv_mr *mr;        /* of both boxes */
    struct ibv_qp *qp;
    enum qp_state state;
    uint32_t peer_rail, peer_key;
    uint32_t in_flight;
    uint64_t progress_ns; /* when a request last completed, or was posted with none in flight */

    uint64_t sent, received; /* frames */
    struct frame *log;       /* as long as the connection's queue */

    /* Once it is retired. */
    enum retire_reason reason;
    uint64_t awaited; /* the rail's `drained`, and then the loopback's `done`, that F3 needs */
    bool is_reported, has_peer_report;
    uint64_t resent; /* the next frame of the log for F5 */
    char cause[CAUSE_BYTES];
};

/* The conn_info of this transport. */
struct ib_info {
    uint64_t inbox;
    uint32_t max_inline_bytes;
    struct rail_info {
        uint32_t is_offered;
        uint32_t position; /* of the port */
        uint32_t key;
        struct qp_info qp;
        char port_name[PORT_NAME_BYTES];
    } rails[MAX_RAILS];
};

struct ib_conn {
    struct rail_qp qps[MAX_RAILS]; /* by this end's rail */
    uint8_t order[MAX_RAILS];      /* the rails that have passed F1 */
    uint32_t tried_count;
    uint32_t stripe;    /* the place in `order` for the next large frame */
    bool is_recovering; /* from F2 to the end of F5 */

    uint32_t queue_length;     /* of each queue pair */
    uint32_t max_write_bytes;  /* that all ports of both ends allow */
    uint32_t max_inline_bytes; /* 0 unless both ends have their boxes in host memory */
    struct ack_policy acks;

    struct rail_set *set;
    struct net_conn *conn;
    struct ib_conn *next;
    struct ib_info own, peer;
};

/* The rails that a link stripes over. A network's state is the rank's own set. On a rail-only
 * fabric it is followed by any that the rank has borrowed; see net_borrows_ports(). */
struct rail_set {
    struct net_context *ctx;
    struct rail_set *next;
    uint64_t port_bits; /* that it was opened for, or 0 for the nearest ports */
    uint32_t rail_count;
    struct rail rails[MAX_RAILS];
    struct loopback *loopback; /* NULL unless the boxes are in GPU memory */
    struct ib_conn *conns;
    bool writes_semaphores; /* peers do, even in users' memory, so all writes must be ordered */

    /* A coarse clock for deadlines. It skips long gaps, in which no completion could be seen. */
    uint64_t now_ns, ticked_at_ns;
};

static inline bool qp_is_retired(const struct rail_qp *rail_qp)
{
    return rail_qp->state >= QP_DRAINING;
}

static inline bool qp_is_connected(const struct rail_qp *rail_qp)
{
    return rail_qp->state != QP_UNUSED && !qp_is_retired(rail_qp);
}

static inline bool ib_conn_is_self_test(const struct ib_conn *ib_conn)
{
    return net_conn_kind(ib_conn->conn) == SELF_TEST_LINK;
}

/* Nothing waits for a trial, or for the completions of a retired queue pair. */
static inline void ib_conn_count_in_flight(const struct ib_conn *ib_conn)
{
    uint32_t count = ib_conn->is_recovering;
    for (uint32_t i = 0; i < ib_conn->tried_count; i++) {
        const struct rail_qp *rail_qp = &ib_conn->qps[ib_conn->order[i]];
        count += rail_qp->state == QP_LIVE ? rail_qp->in_flight : 0;
    }
    ib_conn->conn->in_flight = count;
}

#endif
