/* A window says where one peer sees a registration of this rank. Each mapped link has a table of
 * them in the executor's memory.
 *
 * Host:     W1 once the peer has mapped the memory, write `shift`; W2 release `key`. Deregistering
 *           zeroes `key` before it returns.
 * Executor: X1 acquire `key`, and find it equal to the call's; read `shift`.
 *
 * No key is used twice, so a graph that outlives a registration finds no window for it. */
#ifndef CHORALE_DEVICE_DETAIL_WINDOW_H
#define CHORALE_DEVICE_DETAIL_WINDOW_H

#include "semaphore.h"

#define CHORALE_WINDOWS 2048 /* in a table; key k uses window k % CHORALE_WINDOWS */
#define CHORALE_NO_KEY 0

struct chorale_window {
    uint64_t key;
    uint64_t shift; /* the peer's address minus this rank's, modulo 2^64 */
};

/* Addresses that may lie outside any object are worked out as integers. */
CHORALE_INLINE char *chorale_address(uint64_t address)
{
    return (char *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

/* The peer's address for one within registration `key`, or 0. `windows` may be NULL. */
CHORALE_INLINE uint64_t chorale_window_translate(const struct chorale_window *windows, uint32_t key,
                                                 uint64_t address)
{
    if (!windows || key == CHORALE_NO_KEY)
        return 0;
    const struct chorale_window *window = &windows[key % CHORALE_WINDOWS];
    if (chorale_semaphore_read(&window->key) != key) /* X1 */
        return 0;
    return address + window->shift;
}

#endif
