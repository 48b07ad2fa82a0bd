/* A rank's links to its peers. Mapped links are made at start-up, and posted ones on first use. */
#ifndef TRANSPORTS_LINKS_H
#define TRANSPORTS_LINKS_H

#include "transports/transport.h"

#define MAX_NODE_RANKS 256

struct peer_link {
    const struct transport *transport; /* NULL for this rank */
    struct chorale_link link;          /* its inbox is NULL until it is made */
    struct region outbox;              /* of a mapped link */
};

struct links {
    struct job *job;
    const struct device *device;
    size_t box_bytes;
    struct peer_link *peers;
    bool all_mapped; /* between every two ranks of the job */

    struct arena {
        const struct transport *transport;
        struct region region;
    } arenas[MAX_TRANSPORTS];

    const struct posted_ops *posted; /* NULL if no peer needs it */
    void *posted_state;

    struct registry *registry;
};

/* Takes part in the job's meeting. `slots` is how many one inbox holds. Whatever it returns, the
 * links may be closed. */
chorale_status links_open(struct job *job, const struct device *device,
                          const struct transport *const *allowed, size_t box_bytes, size_t slots,
                          struct links *links);
void links_close(struct links *links);

/* Makes the link to another rank if this is its first use. */
chorale_status links_get(struct links *links, uint32_t peer, struct chorale_link *link);

/* Drives the posted transport until all that was posted is on its way, or the job fails. */
void links_flush(struct links *links);

/* Fails the job if what was posted has been stuck for `idle_ns`, and that is past the timeout. */
void links_check_delivery(struct links *links, uint64_t idle_ns);

#endif
