/* What travels between the two ends of a network link. */
#ifndef TRANSPORTS_CORE_NET_FRAME_H
#define TRANSPORTS_CORE_NET_FRAME_H

#include "lib/base.h"

/* A notice in its wire format. In the boxes, a frame's bytes follow its semaphore. */
struct frame {
    uint64_t offset; /* of the semaphore */
    uint64_t value;
    uint32_t bytes;
    uint32_t from; /* the receiver's number for the link, which names the sender and the kind */
};

/* The offset of a set-up frame; see net_setup.h. */
#define SETUP_FRAME UINT64_MAX

#define MAX_CONN_INFO_BYTES (16 * KIB)

#endif
