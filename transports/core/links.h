/* A rank's links to its peers. Mapped links are made at start-up, and posted ones on first use. */
#ifndef TRANSPORTS_CORE_LINKS_H
#define TRANSPORTS_CORE_LINKS_H

#include "transports/core/multicast.h"
#include "transports/core/net.h"

#define MAX_NODE_RANKS 256

/* At the end of each box, for trying a link. */
#define SPARE_BOX_BYTES (48 * KIB)

/* Why a transport was passed over, for some peers or for all. */
struct skip_reason {
    char reason[MESSAGE_BYTES / 2]; /* empty if it was not */
    bool is_surprise;               /* the hardware is there */
};

struct peer_link {
    const struct transport *transport; /* NULL for this rank */
    struct chorale_link link;          /* of a mapped link, as is the rest */
    struct region outbox, board;
};

struct links {
    struct job *job;
    const struct device *device;
    const struct carrier_ref *carrier_ref;
    struct link_needs needs;
    struct peer_link *peers;
    bool all_mapped; /* between every two ranks of the job */
    char *board;     /* `needs.shared_slots_bytes` that peers on mapped links can read, or NULL */

    struct arena {
        const struct transport *transport;
        struct region region;
    } arenas[MAX_TRANSPORTS];

    struct net *net; /* NULL if no rank needs one */

    struct registry *registry;

    struct multicast multicast; /* the executor opens it, since proving it takes a kernel */

    /* NULL unless all ranks use copy engines: a second set of mapped links, in host memory, whose
     * boxes and boards are a page each. */
    struct links *flag_links;
};

/* The name of the best transport that reaches a peer, or NULL for this rank. */
const char *links_transport_name(const struct links *links, uint32_t peer);

/* Makes the link to another rank if this is its first use. */
chorale_status links_get(struct links *links, uint32_t peer, struct chorale_link *link);

/* For the thread that holds the network. Returns whether all that was posted is on its way, and
 * fails the job if that has been stuck for `idle_ns` and so past the timeout. */
bool links_are_flushed(struct links *links, bool closing, uint64_t idle_ns);

/* Returns true once all that was posted will arrive even if the links are closed, or false if the
 * job fails or the deadline passes first. */
bool links_flush(struct links *links, uint64_t deadline_ns);

#endif
