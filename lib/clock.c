#include "lib/clock.h"

#include <stdatomic.h>

/* Gaps between readings are measured in units of 67 ms, so that the clock's state fits in one
 * word. */
#define UNIT_SHIFT 26
#define MAX_GAP_UNITS 3

_Static_assert((MAX_GAP_UNITS - 1) << UNIT_SHIFT > CLOCK_TICK_NS, "a tick is never a gap");

/* High half: the units of suspension so far. Low half: the time of the latest reading. */
static _Atomic uint64_t state;

/* Returns CLOCK_MONOTONIC, and in *skipped_ns how much of it was spent suspended. */
static uint64_t read_clock(uint64_t *skipped_ns)
{
    for (;;) {
        uint64_t before = state, now_ns = clock_monotonic_ns();
        uint32_t now = (uint32_t)(now_ns >> UNIT_SHIFT), gap = before ? now - (uint32_t)before : 0;
        uint64_t skipped = (before >> 32) + (gap > MAX_GAP_UNITS ? gap - MAX_GAP_UNITS : 0);
        uint64_t after = skipped << 32 | now;
        *skipped_ns = skipped << UNIT_SHIFT;
        if (after == before || atomic_compare_exchange_strong(&state, &before, after))
            return now_ns;
    }
}

uint64_t clock_ns(void)
{
    uint64_t skipped_ns, now_ns = read_clock(&skipped_ns);
    return now_ns - skipped_ns;
}

uint64_t clock_discount(struct clock_discount *discount, uint64_t waited_ns)
{
    uint64_t skipped_ns, now_ns = read_clock(&skipped_ns);
    if (waited_ns && now_ns - waited_ns + CLOCK_TICK_NS >= discount->last_call_ns)
        discount->skipped_before_wait_ns = discount->skipped_by_last_call_ns;
    discount->last_call_ns = now_ns;
    discount->skipped_by_last_call_ns = skipped_ns;
    uint64_t suspended_ns = skipped_ns - discount->skipped_before_wait_ns;
    return waited_ns > suspended_ns ? waited_ns - suspended_ns : 0;
}
