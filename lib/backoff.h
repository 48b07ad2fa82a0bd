/* How a host thread waits for memory to change: it spins, then yields, then sleeps. */
#ifndef LIB_BACKOFF_H
#define LIB_BACKOFF_H

#include <stdint.h>

/* Starts zeroed. Zero it again after any progress. */
struct backoff {
    uint32_t spins;
    uint64_t since_ns;
};

/* Pauses once, for 4 ms at most. Returns how long the wait has lasted, or 0 while it spins. */
uint64_t backoff_pause(struct backoff *backoff);

#endif
