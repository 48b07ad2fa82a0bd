/* A benchmark of raw links. Each rank writes to the next rank's memory, with no staging and no
 * credits, and waits for the previous rank's write. */
#ifndef TRANSPORTS_CORE_PUT_BENCH_H
#define TRANSPORTS_CORE_PUT_BENCH_H

#include "transports/core/links.h"

#define MAX_PUT_BENCH_BYTES (64 * GIB)

/* A message is cut into chunks with a semaphore each, so that it can be striped over rails. */
struct put_bench {
    struct links *links;
    size_t chunk_bytes;
    struct chorale_link next, previous;
    void *source; /* for a mapped link, whose outbox is the target */
    uint64_t puts;
};

/* Adds room for messages of `capacity` bytes. */
void put_bench_add_needs(size_t capacity, struct link_needs *needs);

/* put_bench_add_needs() must have made the last addition to the links' needs. The benchmark must be
 * closed even on failure. */
chorale_status put_bench_open(struct links *links, size_t capacity, struct put_bench *bench);
void put_bench_close(struct put_bench *bench);

/* Makes one put. The bytes are copied in from `send` and out to `recv`, unless those are NULL. */
chorale_status put_bench_put(struct put_bench *bench, const char *send, char *recv, size_t bytes);

#endif
