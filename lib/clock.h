/* The clock of all timeouts. It stops while the process is suspended, so that a job which a
 * scheduler stops and resumes finds no rank late.
 *
 * A process cannot see its own suspension, only a gap between two readings. So a waiting thread
 * must read the clock every CLOCK_TICK_NS, and the part of a gap beyond a few ticks is not
 * counted. */
#ifndef LIB_CLOCK_H
#define LIB_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

#define CLOCK_TICK_NS (100 * MILLISECOND)

uint64_t clock_ns(void);

static inline uint64_t deadline_after(uint64_t span_ns)
{
    return span_ns == NEVER ? NEVER : clock_ns() + span_ns;
}

/* CLOCK_MONOTONIC, which runs on through a suspension. */
static inline uint64_t clock_monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* Corrects waits that a kernel times, since kernels keep running while their process is suspended.
 * Starts zeroed. */
struct clock_discount {
    uint64_t last_call_ns;
    uint64_t skipped_by_last_call_ns, skipped_before_wait_ns;
};

/* Returns `waited_ns`, the length of a wait so far, less any suspension during it. Call this
 * regularly, with 0 while there is no wait. */
uint64_t clock_discount(struct clock_discount *discount, uint64_t waited_ns);

#endif
