/* How the ranks of a node come to map each other's registered memory, with no call from the
 * application.
 *
 * A rank's sharer thread dials a peer with PURPOSE_SHARE, and sends one request at a time: a
 * `struct share_request`, then the deed's descriptors. The peer's mapper thread answers each with a
 * `struct share_reply`. They are two threads because a sharer waits for mappers, and the control
 * thread takes no part because CUDA calls can stall. Each is started when it is first needed.
 *
 * Once its job has failed a sharer sends nothing more, and a mapper keeps what it has until it is
 * closed: the kernels of a failed call may still be using it. */
#ifndef TRANSPORTS_SHARE_H
#define TRANSPORTS_SHARE_H

#include "transports/transport.h"

#define SHARE_REASON_BYTES 256

struct share_request {
    uint32_t key;
    uint32_t maps; /* or else the key's memory is to be let go */
    struct deed deed;
};

struct share_reply {
    uint64_t shift;
    char obstacle[SHARE_REASON_BYTES]; /* empty if the memory was mapped */
};

/* The ranks that can map this one's memory, and whose memory it can map. */
struct circle {
    struct job *job;
    const struct device *device;
    const struct share_ops *ops;
    uint32_t count;
    uint32_t *peers;
};

/* Called from the sharer's thread, once for each peer in the circle. */
typedef void share_listener(void *context, uint32_t key, uint32_t member,
                            const struct share_reply *reply);

struct sharer;
struct mapper;

/* The circle must outlive both. *out may be set, and must then be closed, even on failure. */
chorale_status sharer_open(const struct circle *circle, share_listener *listen, void *context,
                           struct sharer **out);
chorale_status mapper_open(const struct circle *circle, struct mapper **out);

/* Both accept NULL. */
void sharer_close(struct sharer *sharer);
void mapper_close(struct mapper *mapper);

/* Never waits, and takes over the descriptors. Requests go out in order. */
chorale_status sharer_post(struct sharer *sharer, const struct share_request *request, int *fds);

#endif
