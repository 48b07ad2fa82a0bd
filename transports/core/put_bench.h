/* Measures what links can carry. Every rank writes to the next one's memory, with no staging and no
 * credits, and waits for what the one before has written. */
#ifndef TRANSPORTS_CORE_PUT_BENCH_H
#define TRANSPORTS_CORE_PUT_BENCH_H

#include "transports/core/links.h"

#define MOST_GAUGE_BYTES (64 * GIB)

/* A message goes in chunks, each behind its own semaphore, so that rails can share it. */
struct gauge {
    struct links *links;
    size_t offset, chunk_bytes; /* in the boxes */
    struct chorale_link next, previous;
    void *source; /* for a mapped link, whose outbox is the target */
    uint64_t puts;
};

/* Adds room for messages of `capacity` bytes. */
void gauge_add_needs(size_t capacity, struct link_needs *needs);

/* The links must have had those needs added last. Whatever it returns, the gauge may be closed. */
chorale_status gauge_open(struct links *links, size_t capacity, struct gauge *gauge);
void gauge_close(struct gauge *gauge);

/* The bytes come from `send` and end in `recv`, which each cost a copy unless they are NULL. */
chorale_status gauge_put(struct gauge *gauge, const char *send, char *recv, size_t bytes);

#endif
