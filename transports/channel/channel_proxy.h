/* A channel proxy owns the channels of one rank of a job, and carries out the operations that
 * callers and kernels queue on them. It works in passes, which wait neither for a peer nor for a
 * copy engine. The device's PROXY_CHANNELS thread makes passes all the time, and so does any caller
 * that is waiting.
 *
 * Any thread may use a channel proxy, but only one at a time may open channels. */
#ifndef TRANSPORTS_CHANNEL_CHANNEL_PROXY_H
#define TRANSPORTS_CHANNEL_CHANNEL_PROXY_H

#include "transports/channel/proxy_channels.h"
#include "transports/channel/proxy_progress.h"
#include "transports/core/links.h"

/* *out may be set, and must then be closed, even on failure. */
chorale_status channel_proxy_open(const struct links *links, channel_stall_handler *on_stall,
                                  struct channel_proxy **out);

/* Notifies the peers that all channels are closed, for a process that is about to exit. */
void channel_proxy_say_goodbye(struct channel_proxy *proxy);

/* Ends the peers' access to all channels' memory, and waits for this rank's own copies. Unless the
 * job has failed, the channels must be flushed and never used again. NULL is accepted. */
void channel_proxy_withdraw(struct channel_proxy *proxy);

/* Releases kernels, withdraws, and frees the channels. NULL is accepted. */
void channel_proxy_close(struct channel_proxy *proxy);

#endif
