/* The links of one transport, with nothing above them. All ranks of MPI_COMM_WORLD take part. */
#ifndef TEST_CONFORMANCE_RIG_H
#define TEST_CONFORMANCE_RIG_H

#include "transports/core/links.h"

#define RIG_BOX_BYTES (20 * MIB) /* more than Soft-RoCE takes in one message */
#define RIG_SLOTS 256

struct rig {
    const struct transport *transport;
    const struct device *device;
    uint32_t rank, size, next, previous;
    bool is_open;
    struct job job;
    struct carrier_ref carrier_ref;
    struct links links;
};

/* Collective. The rig has its transport and its device. */
bool rig_open(struct rig *rig);

/* Neither needs another rank. Closing flushes nothing, and does nothing the second time. */
void rig_flush(struct rig *rig);
void rig_close(struct rig *rig);

/* Bytes behind a semaphore. They depend on its value and on their sender. */
struct piece {
    size_t offset;
    uint64_t value;
    uint32_t bytes;
};

void rig_put(struct rig *rig, uint32_t peer, struct piece piece);

/* Drives the links once, and reads a semaphore. */
uint64_t rig_read(struct rig *rig, uint32_t peer, size_t offset);

/* Waits for the semaphore, and then at once expects the bytes, and zeros for a line after them. */
void rig_expect(struct rig *rig, uint32_t peer, struct piece piece);

/* Whether a wait that began at `start_s` may go on. If not, the case has failed. */
bool rig_may_wait(struct rig *rig, double start_s, const char *what);

struct claim {
    const char *name; /* NULL ends the list */
    void (*check)(struct rig *rig);
    bool needs_posting;
};

extern const struct claim claims[];

#endif
