/* What one entry of a kernel's FIFO asks of a channel. */
#ifndef TRANSPORTS_CHANNEL_DECODE_H
#define TRANSPORTS_CHANNEL_DECODE_H

#include "transports/channel/channel.h"

struct errand {
    chorale_channel *channel;
    struct task tasks[2]; /* a tile's notice is a put and a signal */
    uint32_t count;
};

/* `channels` is by index, and has gaps. It fails unless the tasks stay within the peer's memory,
 * and also if the entry reports a mistake that the kernel has found. */
chorale_status errand_read(const struct chorale_notice *entry, uint64_t ticket,
                           chorale_channel *const *channels, uint32_t index_end,
                           struct errand *out);

#endif
