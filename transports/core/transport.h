/* A transport is a table of functions. It knows the job and the device, never the communicator. */
#ifndef TRANSPORTS_CORE_TRANSPORT_H
#define TRANSPORTS_CORE_TRANSPORT_H

#include <chorale/device/detail/link.h>

#include "bootstrap/job/job.h"
#include "lib/device/device.h"

/* Memory that a mapped transport has created or mapped. Zeroed, it holds nothing. */
struct region {
    char *address; /* as the rank's executor sees it */
    void *base;    /* the rest is the transport's */
    size_t bytes;
    size_t gpu_bytes; /* that an arena takes */
};

/* Each rank makes one arena, which holds its inboxes for the other ranks of its node. */
struct mapped_ops {
    /* The arena is zeroed, and `fd` lets other ranks map it. */
    chorale_status (*create)(const struct device *, size_t bytes, struct region *arena, int *fd);

    /* Maps at least the `bytes` at `offset`, which are both multiples of the page size. */
    chorale_status (*map)(const struct device *, int fd, size_t arena_bytes, size_t offset,
                          size_t bytes, struct region *out);

    /* Also after a failure. The memory lives until every rank has released it. */
    void (*release)(const struct device *, struct region *);
};

#define MAX_SEGMENTS 128
#define IPC_HANDLE_BYTES 64
#define MEM_HANDLE_PRIVATE 0 /* the memory can be used only within its process */

/* What a peer needs, with some descriptors, to map a user's memory. It travels as plain bytes. */
struct mem_handle {
    uint32_t kind; /* the other values are the transport's */
    uint32_t fd_count;
    uint64_t base; /* of what the peer maps, at or before the memory, as its owner sees it */
    uint64_t process, context;
    uint64_t segment_bytes[MAX_SEGMENTS]; /* by descriptor */
    unsigned char handle[IPC_HANDLE_BYTES];
};

/* For a mapped transport whose ranks can reach each other's buffers. */
struct ipc_ops {
    /* Gets a private deed. A failure says why it stays one. */
    chorale_status (*export)(const struct device *, void *address, size_t bytes,
                             struct mem_handle *, int *fds);

    /* The region's address stands for the deed's base. */
    chorale_status (*map)(const struct device *, const struct mem_handle *, const int *fds,
                          struct region *out);
    void (*unmap)(const struct device *, uint32_t kind, struct region *);
};

struct multicast;

/* The GPU is current. Every rank has finished one step before any takes the next. */
typedef chorale_status multicast_step(struct multicast *);

/* Fills in the memory of multicast.h. */
struct multicast_ops {
    multicast_step *const *steps; /* ending with NULL */

    /* Once there is a state, whichever step came last. */
    void (*close)(struct multicast *);

    /* If there are windows, these open and close a registration's, from any thread. */
    chorale_status (*admit)(struct multicast *, uint32_t key, void *address, size_t bytes);
    void (*evict)(struct multicast *, uint32_t key);
};

struct net_context;
struct net_conn;
struct conn_info;

/* Carries the frames of wire.h. One thread at a time calls these, and none of them waits. */
struct net_ops {
    bool needs_self_test; /* start-up itself has not shown that it reaches the other ranks */
    bool is_offloaded;    /* what is in flight arrives without further progress */
    bool has_zero_copy;   /* it follows net_conn_locate(), and touches that memory only in its own
                             calls */

    /* fabric->state may be set, and is then closed, even on failure. */
    chorale_status (*open)(struct net_context *);

    /* Makes this end, and describes it for the other. wire->state may be set, and is then detached,
     * even on failure. */
    chorale_status (*attach)(struct net_context *, struct net_conn *, struct conn_info *own);

    /* After this, the wire must take in what the peer sends. */
    chorale_status (*join)(struct net_context *, struct net_conn *, const struct conn_info *theirs);

    /* These two do what they can, and return whether anything moved. The first is called for an
     * open wire that has frames due or in flight. */
    bool (*send)(struct net_context *, struct net_conn *);
    bool (*receive)(struct net_context *);

    /* Whether closing could lose something that is no longer in flight. It may put something in
     * flight to find out. May be NULL. */
    bool (*holds_back)(struct net_context *, struct net_conn *);

    void (*detach)(struct net_context *, struct net_conn *);
    void (*close)(struct net_context *);
};

struct transport {
    const char *name;
    bool serves_cpu, serves_gpu;

    /* Says why the machine lacks what the transport needs. May be NULL. */
    chorale_status (*probe)(const struct device *);

    /* Says why it should be used only if it is named. May be NULL. */
    chorale_status (*recommend)(void);

    const struct mapped_ops *mapped; /* one of these two */
    const struct net_ops *net;
    const struct ipc_ops *share; /* may be NULL */

    /* A transport that has a companion makes no links: naming it also names that, which does. It
     * has multicast, and is used only if it is named. Or else it drives streams, and its mapped
     * memory holds what they wait on. */
    const struct transport *base_transport;
    const struct multicast_ops *multicast;
    bool drives_streams;
};

#define MAX_TRANSPORTS 12

static inline bool transport_serves(const struct transport *transport, const struct device *device)
{
    return device_is_gpu(device) ? transport->serves_gpu : transport->serves_cpu;
}

/* Whether the first of a list that serves this kind of device is a posted one. */
bool transports_begin_with_net(const struct transport *const *list, const struct device *device);

/* The first of a list that has multicast for this kind of device, or NULL. */
const struct transport *transports_find_multicast(const struct transport *const *list,
                                                  const struct device *device);

/* The same for one that drives streams. */
const struct transport *transports_find_copy_engine(const struct transport *const *list,
                                                    const struct device *device);

/* Fails with the reason if ranks on this kind of device cannot use the transport. */
chorale_status transport_probe(const struct transport *transport, const struct device *device);

#endif
