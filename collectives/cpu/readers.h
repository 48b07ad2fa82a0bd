/* Keeps a failed call from returning while a peer in the same process still reads its buffers. Such
 * a peer reads at the owner's own addresses, so it would crash if the caller freed the buffer. It
 * is also never stopped alone, and so can be waited for:
 *
 *   Reader: F1 set `reader`; fence; check that the buffer is still exposed; read a slice; F2 clear.
 *   Owner:  withdraw the buffer; fence; F3 wait while `reader` names its own process.
 *
 * The word lies in the reader's inbox, so it costs no traffic between cores. */
#ifndef COLLECTIVES_CPU_READERS_H
#define COLLECTIVES_CPU_READERS_H

#include "collectives/cpu/run_state.h"
#include "lib/backoff.h"

/* F1. A full fence must follow. */
static inline void reader_enter(const struct run *run, const struct chorale_link *link)
{
    chorale_semaphore_set(&direct_header_in(&run->self, link->inbox)->reader, run->process);
}

/* F2. */
static inline void reader_leave(const struct run *run, const struct chorale_link *link)
{
    __atomic_store_n(&direct_header_in(&run->self, link->inbox)->reader, 0, __ATOMIC_RELEASE);
}

/* F3, with the fence before it. */
static inline void reader_await_exit(const struct run *run, const struct chorale_link *link)
{
    const uint64_t *reader = &direct_header_in(&run->self, link->outbox)->reader;
    chorale_semaphore_fence_in_full();
    for (struct backoff backoff = {0}; chorale_semaphore_read(reader) == run->process;)
        backoff_pause(&backoff);
}

#endif
