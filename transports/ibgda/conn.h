/* The ibgda transport's connections. Each has two queue pairs: kernels post to one, and the host
 * posts the self-test, the put benchmark and a channel's relay to the other.
 *
 * Either way a frame is a write of its bytes and then a write of its semaphore, so the peer's host
 * does nothing. That is safe because no key allows relaxed ordering, and the GPU orders the writes.
 */
#ifndef TRANSPORTS_IBGDA_CONN_H
#define TRANSPORTS_IBGDA_CONN_H

#include "transports/ibgda/queue.h"

enum poster { BY_HOST, BY_KERNELS, POSTERS };

/* The conn_info of this transport. */
struct ibgda_info {
    uint64_t inbox, key;
    struct qp_info qps[POSTERS];
};

struct ibgda_conn {
    struct queue queues[POSTERS];
    struct ibv_mr *mr; /* of both boxes */
    struct ibgda_info peer;
    struct net_conn *conn;
    struct ibgda_conn *next;
};

struct ibgda {
    struct nic nic;           /* first, so that a network's state is also a rail_set */
    struct ibgda_conn *conns; /* that have joined */
    uint32_t unadmitted;      /* of those, whose kernels may not post yet */
    bool rings_for_kernels;
    uint64_t checked_ns;
};

#endif
