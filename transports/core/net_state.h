/* The state of a network, which net.c and net_progress.c share. */
#ifndef TRANSPORTS_CORE_NET_STATE_H
#define TRANSPORTS_CORE_NET_STATE_H

#include "bootstrap/control/frame.h"
#include "transports/core/net_conn.h"
#include "transports/core/proxy.h"

#define ANY_TIME UINT64_MAX

struct net {
    struct net_context ctx;
    struct net_box_needs box_needs[NET_LINK_KINDS];
    atomic_bool is_in_self_test;

    struct proxy_client progress_client;
    atomic_bool is_wanted; /* by a caller, since the proxy last polled */

    pthread_mutex_t progress_lock; /* guards this group, and the state of all connections */
    bool is_paused;
    struct net_conn *active;
    struct net_conn *newest_seen;                   /* of `conns` */
    struct net_sockets **sockets_by_peer, *sockets; /* the second is a list */
    uint32_t sockets_count;
    struct net_sockets *next_checked;
    uint64_t checked_ns;

    struct chorale_fifo fifo;
    atomic_bool has_fifo;
    uint64_t *last_ended_launch;  /* a kernel writes it */
    _Atomic uint64_t last_launch; /* or ANY_TIME, once a graph has one */

    pthread_mutex_t create_lock; /* held while a connection is created */
    struct box_pool boxes;
    _Atomic(struct net_conn *) conns; /* only grows, so readers need no lock */

    /* Allocating boxes can stall in CUDA, so the control thread leaves W2 to the setup proxy. */
    struct proxy_client setup_client;

    pthread_mutex_t message_lock; /* guards the lists */
    struct message_list unlinked; /* for links that have yet to be created */
    struct message_list arrived;  /* sockets and set-up messages, for net_progress() */
    atomic_bool has_arrived;
};

/* The number of the link that a set-up message is for. */
static inline uint32_t net_link_of_message(const struct net *net, const struct message *message)
{
    return net_link_number(message->header.from,
                           ((uint32_t)message->header.tag - net->ctx.tag) / 2);
}

/* The callback of `progress_client`. */
proxy_callback net_progress_from_proxy;

#endif
