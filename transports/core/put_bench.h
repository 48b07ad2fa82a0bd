/* Measures what links can carry. Every rank writes to the next one's memory, with no staging and no
 * credits, and waits for what the one before has written. */
#ifndef TRANSPORTS_CORE_PUT_BENCH_H
#define TRANSPORTS_CORE_PUT_BENCH_H

#include "transports/core/links.h"

#define MAX_PUT_BENCH_BYTES (64 * GIB)

/* A message goes in chunks, each behind its own semaphore, so that rails can share it. */
struct put_bench {
    struct links *links;
    size_t offset, chunk_bytes; /* in the boxes */
    struct chorale_link next, previous;
    void *source; /* for a mapped link, whose outbox is the target */
    uint64_t puts;
};

/* Adds room for messages of `capacity` bytes. */
void put_bench_add_needs(size_t capacity, struct link_needs *needs);

/* The links must have had those needs added last. Whatever it returns, the gauge may be closed. */
chorale_status put_bench_open(struct links *links, size_t capacity, struct put_bench *put_bench);
void put_bench_close(struct put_bench *put_bench);

/* The bytes come from `send` and end in `recv`, which each cost a copy unless they are NULL. */
chorale_status put_bench_put(struct put_bench *put_bench, const char *send, char *recv,
                             size_t bytes);

#endif
