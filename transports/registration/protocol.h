/* How the ranks of a node come to map each other's registered memory, with no call from the
 * application.
 *
 * A rank's sharer thread dials a peer with SERVICE_SHARE, and sends one request at a time: a
 * `struct share_request`, then the deed's descriptors. The peer's mapper thread answers each with a
 * `struct share_reply`. They are two threads because a sharer waits for mappers, and the control
 * thread takes no part because CUDA calls can stall. Each is started when it is first needed.
 *
 * A sharer queues windows, not requests, and exports what is in one when its turn comes. So a slow
 * peer costs neither memory nor descriptors, and hears nothing of a registration that has ended.
 *
 * Once its job has failed a sharer sends nothing more, and a mapper keeps what it has until it is
 * closed: the kernels of a failed call may still be using it. */
#ifndef TRANSPORTS_REGISTRATION_PROTOCOL_H
#define TRANSPORTS_REGISTRATION_PROTOCOL_H

#include "transports/core/transport.h"

#define SHARE_REASON_BYTES 256

struct share_request {
    uint32_t key;
    uint32_t maps; /* or else the key's memory is to be let go */
    struct mem_handle mem_handle;
};

struct share_reply {
    uint64_t shift;
    char obstacle[SHARE_REASON_BYTES]; /* empty if the memory was mapped */
};

/* The ranks that can map this one's memory, and whose memory it can map. */
struct peer_set {
    struct job *job;
    const struct device *device;
    const struct ipc_ops *ops;
    uint32_t count;
    uint32_t *peers;
};

/* What a sharer asks of its registry, from its own thread. */
struct share_source {
    void *context;

    /* The key that is in a window now, or CHORALE_NO_KEY. */
    uint32_t (*key_in)(void *context, uint32_t window);

    /* As in ipc_ops. It also fails if the key has been withdrawn. */
    chorale_status (*export)(void *context, uint32_t key, struct mem_handle *mem_handle, int *fds);

    /* Once for each peer in the circle. */
    void (*hear)(void *context, uint32_t key, uint32_t member, const struct share_reply *reply);
};

struct exporter;
struct importer;

/* The circle must outlive both. *out may be set, and must then be closed, even on failure. */
chorale_status exporter_open(const struct peer_set *peer_set, struct share_source source,
                             struct exporter **out);
chorale_status importer_open(const struct peer_set *peer_set, struct importer **out);

/* Both accept NULL. */
void exporter_close(struct exporter *exporter);
void importer_close(struct importer *importer);

/* Has the peers catch up with a window whose key has changed. It never waits. */
chorale_status exporter_post(struct exporter *exporter, uint32_t window);

#endif
