/* How a kernel tells the proxy that it has ended; see net_expect_launch(). */
#ifndef TRANSPORTS_CORE_LAUNCH_MARK_H
#define TRANSPORTS_CORE_LAUNCH_MARK_H

#include <chorale/device/detail/semaphore.h>

struct launch_mark {
    uint64_t *last_ended; /* in host memory; NULL if the proxy need not know */
    uint64_t number;
};

/* For one thread of the first block. Other blocks end within the time that the proxy goes on
 * spinning. */
CHORALE_INLINE void launch_mark_end(const struct launch_mark *mark)
{
    if (mark->last_ended)
        chorale_semaphore_set(mark->last_ended, mark->number);
}

#endif
