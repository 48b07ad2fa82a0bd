/* Users' memory that is registered with a network, so that the NIC moves it with no staging. */
#ifndef TRANSPORTS_CORE_NET_REGION_H
#define TRANSPORTS_CORE_NET_REGION_H

#include <stdint.h>

/* What a transport needs to reach a region. Sent as plain bytes. */
struct net_key {
    uint32_t words[4];
};

struct net_region {
    void *state; /* the transport's; NULL unless the memory is registered */
    struct net_key local_key, remote_key;
};

/* An RDMA write from one rank's region into another's, which goes ahead of a piece. It holds keys
 * and no pointers, so it fails harmlessly if either region has gone. */
struct net_write {
    uint64_t source, target; /* addresses */
    uint32_t bytes;
    struct net_key source_key, target_key;
};

/* Of one link's pieces that have not been credited, the most that may have a write. */
#define MAX_NET_WRITES 4

#endif
