/* A channel proxy's passes, which carry out the queued operations. */
#ifndef TRANSPORTS_CHANNEL_PROXY_PROGRESS_H
#define TRANSPORTS_CHANNEL_PROXY_PROGRESS_H

#include "transports/channel/channel.h"
#include "transports/core/proxy.h"

/* Ends all waits of kernels on these channels, now and later. Needs no lock. */
void channel_proxy_release_kernels(const struct channel_proxy *proxy);

/* For a job that has failed, before a caller gets its buffers back; see rdma.h. */
void channel_proxy_revoke_keys(struct channel_proxy *proxy);

/* Queues an operation on an open channel. It has left the queue once `finished` reaches *number. */
chorale_status channel_proxy_post(chorale_channel *channel, struct channel_op op, uint64_t *number);

/* Makes a pass, unless another thread holds the lock. Returns whether anything moved. */
bool channel_proxy_progress(struct channel_proxy *proxy);

/* Makes a pass. Of the channels with undelivered operations, finds the one that these calls have
 * seen stuck for longest. Returns its peer, or NO_PEER. */
uint32_t channel_proxy_find_unflushed(struct channel_proxy *proxy, uint64_t *stuck_ns);

/* Returns once the peers are sure to get the credits for what has taken effect here, even if the
 * proxy is then closed. */
void channel_proxy_flush_credits(struct channel_proxy *proxy);

/* For the device's PROXY_CHANNELS thread. */
enum proxy_result channel_proxy_progress_from_thread(void *context);

/* Waits for all copies in flight. Needs the lock. */
void channel_proxy_finish_copies(struct channel_proxy *proxy);

#endif
