/* How the ranks of a domain come to map each other's registered memory, with no call from the
 * application.
 *
 * A rank's exporter sends each peer a request with a `struct import_request` and the handle's
 * descriptors. The peer's importer maps the memory, and replies with a `struct import_reply`. Both
 * work on worker threads, because CUDA calls can stall, and neither waits for the other.
 *
 * An exporter has requests outstanding for one window at a time, and looks up a window's
 * registration only when it is about to send it. So a slow peer costs neither memory nor
 * descriptors, and is sent nothing of a registration that has ended.
 *
 * Once its job has failed an exporter sends nothing more, and an importer keeps its mappings until
 * it is closed: the kernels of a failed call may still be using them. */
#ifndef TRANSPORTS_REGISTRATION_PROTOCOL_H
#define TRANSPORTS_REGISTRATION_PROTOCOL_H

#include "transports/core/transport.h"

#define IMPORT_REASON_BYTES 256

struct import_request {
    uint32_t key;
    uint32_t maps; /* 1 to map the key's memory; 0 to unmap it, with no reply */
    struct mem_handle handle;
};

struct import_reply {
    uint64_t shift;                   /* the importer's address minus the exporter's */
    char reason[IMPORT_REASON_BYTES]; /* empty if the memory was mapped */
};

/* The ranks that can map this one's memory, and whose memory it can map. */
struct peer_set {
    struct job *job;
    const struct device *device;
    const struct ipc_ops *ops;
    uint32_t count;
    uint32_t *peers;
};

#endif
