/* A link joins two ranks. Each has an inbox, which the other writes and it alone reads. */
#ifndef CHORALE_DEVICE_DETAIL_LINK_H
#define CHORALE_DEVICE_DETAIL_LINK_H

#include "window.h"

#define CHORALE_MAPPED UINT32_MAX

/* On a mapped link the outbox is the peer's inbox. On a network link it is a local mirror, whose
 * parts a transport sends to the peer. */
struct chorale_link {
    char *inbox, *outbox;
    uint32_t peer;
    uint32_t posted_to; /* the number of a network link, or CHORALE_MAPPED */
    union {
        const struct chorale_window *windows; /* NULL if the peer cannot map this rank's buffers */
        struct chorale_link_writes *writes; /* on a network link; NULL if it makes no RDMA writes */
    };
};

CHORALE_INLINE bool chorale_link_is_network(const struct chorale_link *link)
{
    return link->posted_to != CHORALE_MAPPED;
}

/* A request to set a semaphore in an outbox, after the `bytes` that follow it have arrived. */
struct chorale_notice {
    uint64_t *semaphore;
    uint64_t value;
    uint32_t bytes;
    uint32_t posted_to; /* as in the link */
};

#endif
