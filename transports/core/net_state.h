/* The state of a network, which net.c, net_create.c, net_memory.c and net_progress.c share. */
#ifndef TRANSPORTS_CORE_NET_STATE_H
#define TRANSPORTS_CORE_NET_STATE_H

#include "bootstrap/control/frame.h"
#include "transports/core/net_conn.h"
#include "transports/core/proxy.h"

#define LAUNCHES_UNANNOUNCED UINT64_MAX

/* See net_memory.h. */
struct net_windows {
    pthread_mutex_t lock; /* never held during a CUDA call, so revoking cannot stall */
    atomic_bool is_revoked;
    _Atomic(struct net_window *) table; /* NULL until it is first needed */
};

struct net {
    struct net_context ctx;
    struct net_box_needs box_needs[NET_LINK_KINDS];

    struct proxy_client progress_client;
    atomic_bool is_wanted; /* by a caller, since the proxy last polled */
    atomic_bool is_in_self_test;

    pthread_mutex_t progress_lock; /* guards this group, and the state of all connections */
    struct net_conn *active;
    struct net_conn *newest_seen;                   /* of `conns` */
    struct net_sockets **sockets_by_peer, *sockets; /* the second is a list */
    uint32_t sockets_count;
    bool is_paused;
    struct net_sockets *next_checked;
    struct message_list setup_frames;
    int setup_epoll_fd; /* of the first sockets, if the transport does not read them; or -1 */
    uint64_t setup_polled_ns;
    uint64_t checked_ns;

    struct chorale_fifo fifo;
    atomic_bool has_fifo;
    uint64_t *last_ended_launch;  /* a kernel writes it */
    _Atomic uint64_t last_launch; /* or LAUNCHES_UNANNOUNCED, once a graph has one */

    struct net_windows windows;

    pthread_mutex_t create_lock;            /* held while a connection is created */
    struct box_pool boxes[MEMORY_HOST + 1]; /* by memory_kind */
    _Atomic(struct net_conn *) conns;       /* only grows, so readers need no lock */

    /* Allocating boxes can stall in CUDA, so W2 is left to the setup proxy. */
    struct proxy_client setup_client;

    pthread_mutex_t message_lock; /* guards the lists */
    struct message_list unlinked; /* for links that have yet to be created */
    struct message_list arrived;  /* sockets and set-up frames, for net_progress() */
    atomic_bool has_arrived, has_had_socket;
};

/* The number of the link that a set-up frame is for. */
static inline uint32_t net_link_of_message(const struct message *message)
{
    return net_link_number(message->header.from, (uint32_t)message->header.tag / 2);
}

#endif
