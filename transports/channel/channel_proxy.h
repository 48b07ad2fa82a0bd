/* A channel proxy owns the channels of one rank of a job, and carries out the operations that
 * callers and kernels queue on them. It works in passes, which wait neither for a peer nor for a
 * copy engine. The device's PROXY_CHANNELS thread makes passes all the time, and so does any caller
 * that is waiting.
 *
 * Any thread may use a channel proxy, but only one at a time may open channels. */
#ifndef TRANSPORTS_CHANNEL_CHANNEL_PROXY_H
#define TRANSPORTS_CHANNEL_CHANNEL_PROXY_H

#include "transports/channel/channel.h"
#include "transports/core/links.h"

/* Called repeatedly while a kernel has been waiting for long. *warned_ns starts at 0. */
typedef void channel_stall_handler(struct job *job, uint32_t peer, uint64_t waited_ns,
                                   uint64_t *warned_ns);

/* *out may be set, and must then be closed, even on failure. */
chorale_status channel_proxy_open(const struct links *links, channel_stall_handler *on_stall,
                                  struct channel_proxy **out);

/* Ends all waits of kernels on these channels, now and later. Needs no lock. */
void channel_proxy_release_kernels(const struct channel_proxy *proxy);

/* For a job that has failed, before a caller gets its buffers back; see rdma.h. */
void channel_proxy_revoke_keys(struct channel_proxy *proxy);

/* Notifies the peers that all channels are closed, for a process that is about to exit. */
void channel_proxy_say_goodbye(struct channel_proxy *proxy);

/* Ends the peers' access to all channels' memory, and waits for this rank's own copies. Unless the
 * job has failed, the channels must be flushed and never used again. NULL is accepted. */
void channel_proxy_withdraw(struct channel_proxy *proxy);

/* Releases kernels, withdraws, and frees the channels. NULL is accepted. */
void channel_proxy_close(struct channel_proxy *proxy);

chorale_status channel_proxy_add(struct channel_proxy *proxy, void *memory, size_t bytes,
                                 uint32_t peer, unsigned flags, chorale_channel **out);

/* Uses up the sequence number of a channel that could not be added, and notifies the peer. */
void channel_proxy_refuse(struct channel_proxy *proxy, uint32_t peer);

/* Ends the peer's access and frees the channel, which must be open and flushed unless the job has
 * failed. */
void channel_proxy_remove(chorale_channel *channel);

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

#endif
