/* The state of a network, which net.c and net_progress.c share. */
#ifndef TRANSPORTS_CORE_NET_STATE_H
#define TRANSPORTS_CORE_NET_STATE_H

#include "transports/core/net_conn.h"
#include "transports/core/proxy.h"

struct net {
    struct net_context ctx;
    struct net_box_needs box_needs[NET_LINK_KINDS];
    atomic_bool is_in_self_test;

    struct proxy_client progress_client;
    atomic_bool is_wanted; /* by a caller, since the proxy last polled */

    pthread_mutex_t progress_lock; /* guards this group, and the state of all connections */
    bool is_paused;
    struct net_conn *active;
    struct net_conn *newest_seen; /* of `conns` */
    uint32_t seen_count;
    struct net_conn *next_checked; /* the next one whose sockets are checked */
    uint64_t checked_ns;

    struct chorale_fifo fifo;
    atomic_bool has_fifo;

    pthread_mutex_t create_lock; /* held while a connection is created */
    struct box_pool boxes;
    _Atomic(struct net_conn *) conns; /* only grows, so readers need no lock */

    /* Allocating boxes can stall in CUDA, so the control thread leaves W2 to the setup proxy. */
    struct proxy_client setup_client;
    pthread_mutex_t pending_lock;
    STAILQ_HEAD(, pending_conn) pending;
};

/* The callback of `progress_client`. */
proxy_callback net_progress_from_proxy;

#endif
