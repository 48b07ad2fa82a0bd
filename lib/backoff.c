#include "lib/backoff.h"

#include <sched.h>
#include <stdbool.h>

#include "lib/base.h"

#define SPINS 64
#define YIELD_NS (2 * MILLISECOND)

/* Waking a thousand times a second takes over 1% of a core, so the longest waits sleep longer. */
#define LONG_SLEEP_NS MILLISECOND
#define LONGEST_SLEEP_NS (4 * MILLISECOND)

/* A yield that takes this long has run another thread. */
#define CROWDED_YIELD_NS (3 * MICROSECOND)

/* Whether this thread shares its core, in which case spinning only delays the peer it waits for. */
static _Thread_local bool crowded;

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

uint64_t backoff_pause(struct backoff *backoff)
{
    if (backoff->spins < SPINS && !crowded) {
        backoff->spins++;
        relax();
        return 0;
    }
    uint64_t now = clock_ns();
    if (!backoff->since_ns)
        backoff->since_ns = now;
    uint64_t waited = now - backoff->since_ns;
    if (waited < YIELD_NS) {
        sched_yield();
        crowded = clock_ns() - now > CROWDED_YIELD_NS;
    } else {
        /* In proportion, so that oversleeping adds little to a wait of any length. */
        uint64_t max_ns = clamp_u64(waited / 256, LONG_SLEEP_NS, LONGEST_SLEEP_NS);
        struct timespec pause = {.tv_nsec = (long)min_u64(waited / 32, max_ns)};
        nanosleep(&pause, NULL);
    }
    return waited;
}
