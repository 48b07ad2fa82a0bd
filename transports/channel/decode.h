/* Decodes one entry of a kernel's FIFO into operations on a channel. */
#ifndef TRANSPORTS_CHANNEL_DECODE_H
#define TRANSPORTS_CHANNEL_DECODE_H

#include "transports/channel/channel.h"

struct decoded_command {
    chorale_channel *channel;
    struct channel_op ops[2]; /* a tile's notice is a put and a signal */
    uint32_t count;
};

/* `channels` is by index, and has gaps. Fails if an operation would leave the peer's memory, or if
 * the entry reports a mistake that the kernel has found. */
chorale_status command_decode(const struct chorale_notice *entry, uint64_t ticket,
                              chorale_channel *const *channels, uint32_t index_end,
                              struct decoded_command *out);

#endif
