/* Users' memory that is registered with a network, so that the NIC moves it with no staging.
 * Kernels use this header too. */
#ifndef TRANSPORTS_CORE_NET_REGION_H
#define TRANSPORTS_CORE_NET_REGION_H

#include <chorale/device/detail/link.h>
#include <chorale/device/detail/nic_queue.h>
#include <stddef.h>

/* What a transport needs to reach a region. Sent as plain bytes. */
struct net_key {
    uint32_t words[4];
};

struct net_region {
    void *state; /* the transport's; NULL unless the memory is registered */
    struct net_key local_key, remote_key;
};

/* A registration's region, which is found by its key as in window.h. */
struct net_window {
    uint64_t key;
    struct net_region region;
};

/* An RDMA write from one rank's region into another's, which goes ahead of a piece. It holds keys
 * and no pointers, so it fails harmlessly if either region has gone. */
struct net_write {
    uint64_t source, target; /* addresses */
    uint32_t bytes;
    struct net_key source_key, target_key;
};

/* For a transport whose kernels post to the NIC, which has one rail. */
CHORALE_INLINE struct chorale_nic_request net_write_request(const struct net_write *write)
{
    struct chorale_nic_request request = {write->source,
                                          write->target,
                                          write->bytes,
                                          write->source_key.words[0],
                                          write->target_key.words[0],
                                          CHORALE_NIC_WRITE,
                                          0};
    return request;
}

/* A link's queue for kernels, as they and the host see it. Both are NULL if the proxy posts. */
struct net_nic_queue {
    struct chorale_nic_queue *on_gpu;
    const struct chorale_nic_queue *on_host;
};

struct net_slot_write {
    uint64_t offset, value; /* of the piece's frame */
    struct net_write write;
};

/* A link's writes, in host memory. A sender stores one between S1 and S2 of its piece, so the
 * lane's credits keep it until the piece has arrived. */
struct chorale_link_writes {
    const struct net_window *windows; /* the network's */
    struct net_slot_write *slots;
    uint64_t slot_stride; /* in the link's boxes */
};

/* For a link that has writes. Call it before sending the notice. */
CHORALE_INLINE void net_add_write(const struct chorale_link *link, struct chorale_notice notice,
                                  struct net_write write)
{
    uint64_t offset = (uint64_t)((char *)notice.semaphore - link->outbox);
    struct net_slot_write added = {offset, notice.value, write};
    link->writes->slots[offset / link->writes->slot_stride] = added;
}

CHORALE_INLINE const struct net_window *net_window_of(const struct chorale_link *link, uint32_t key)
{
    return &link->writes->windows[key % CHORALE_WINDOWS];
}

/* NULL if the NIC cannot reach the registration. */
CHORALE_INLINE const struct net_region *net_find_region(const struct chorale_link *link,
                                                        uint32_t key)
{
    const struct net_window *window = net_window_of(link, key);
    return key != CHORALE_NO_KEY && chorale_semaphore_read(&window->key) == key ? &window->region
                                                                                : NULL;
}

#endif
