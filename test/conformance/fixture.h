/* The links of one transport, with nothing above them. All ranks of MPI_COMM_WORLD take part. */
#ifndef TEST_CONFORMANCE_FIXTURE_H
#define TEST_CONFORMANCE_FIXTURE_H

#include "test/harness/mpi_driver.h"
#include "test/harness/table.h"
#include "transports/core/links.h"

#define FIXTURE_BOX_BYTES (20 * MIB) /* more than Soft-RoCE takes in one message */
#define FIXTURE_SLOTS 256
#define FIXTURE_HOST_KIND 2

struct fixture {
    const struct transport *transport;
    const struct device *device;
    uint32_t rank, size, next, previous;
    uint32_t kind; /* of the links that are used: 0 at first, and at most FIXTURE_HOST_KIND */
    bool is_open;
    struct job job;
    struct carrier_ref carrier_ref;
    const struct transport *allowed[2];
    struct links links;
};

/* Collective. The caller sets `transport` and `device` first. */
bool fixture_open(struct fixture *fixture);

/* Neither needs another rank. Closing flushes nothing, and does nothing the second time. */
void fixture_flush(struct fixture *fixture);
void fixture_close(struct fixture *fixture);

/* A semaphore at `offset` of a link's buffer, followed by bytes that depend on its value and on
 * their sender. */
struct piece {
    size_t offset;
    uint64_t value;
    uint32_t bytes;
};

void fixture_put(struct fixture *fixture, uint32_t peer, struct piece piece);

/* The same, for a caller that holds the network's lock if there is a network. */
void fixture_queue(struct fixture *fixture, uint32_t peer, struct piece piece);

/* Drives the links once, and reads a semaphore. */
uint64_t fixture_read(struct fixture *fixture, uint32_t peer, size_t offset);

/* Waits for the semaphore, and then at once expects the bytes, and zeros in the 64 bytes after
 * them. */
void fixture_expect(struct fixture *fixture, uint32_t peer, struct piece piece);

/* Whether a wait that began at `start_s` may go on. If not, the case has failed. */
bool fixture_may_wait(struct fixture *fixture, double start_s, const char *what);

struct transport_case {
    const char *name; /* NULL ends the table */
    void (*run)(struct fixture *fixture);
    bool needs_network;
    void (*prepare)(void); /* before the fixture opens; may be NULL */
};

extern const struct transport_case transport_cases[];

/* For two ranks on the fabric of test/rails_test.sh. Empty in a build without `ib`. */
extern const struct transport_case rail_cases[];

#endif
