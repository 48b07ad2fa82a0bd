/* A hub has the channels of one rank of a job. It works in turns, which never wait for a peer. Its
 * thread takes them for ever, and so does any caller that is waiting.
 *
 * That thread is not the proxy, because it makes CUDA calls. Any thread may use a hub, except that
 * one at a time opens channels. */
#ifndef TRANSPORTS_CHANNEL_CHANNEL_PROXY_H
#define TRANSPORTS_CHANNEL_CHANNEL_PROXY_H

#include "transports/channel/channel.h"
#include "transports/core/links.h"

/* Called over and over while a kernel has been waiting long. *warned_ns starts at 0. */
typedef void channel_stall_handler(struct job *job, uint32_t peer, uint64_t waited_ns,
                                   uint64_t *warned_ns);

/* *out may be set, and must then be closed, even on failure. */
chorale_status channel_proxy_open(const struct links *links, channel_stall_handler *complain,
                                  struct channel_proxy **out);

/* Ends the waits of kernels, for good. It needs no lock. */
void channel_proxy_release_kernels(const struct channel_proxy *channel_proxy);

/* Tells the peers that all channels are closed, for a process that is about to end. */
void channel_proxy_say_goodbye(struct channel_proxy *channel_proxy);

/* Takes back the memory of all channels, and waits for this rank's own copies. Unless the job has
 * failed, they must be flushed and never used again. NULL is accepted. */
void channel_proxy_withdraw(struct channel_proxy *channel_proxy);

/* Releases kernels, withdraws, and frees the channels. NULL is accepted. */
void channel_proxy_close(struct channel_proxy *channel_proxy);

chorale_status channel_proxy_add(struct channel_proxy *channel_proxy, void *memory, size_t bytes,
                                 uint32_t peer, unsigned flags, chorale_channel **out);

/* Uses up the place of a channel that could not be added, and tells the peer. */
void channel_proxy_refuse(struct channel_proxy *channel_proxy, uint32_t peer);

/* Takes its memory back. Unless the job has failed, the channel must be open and flushed. */
void channel_proxy_remove(chorale_channel *channel);

/* Queues a task on an open channel. It is off the queue once `finished` has reached *number. */
chorale_status channel_proxy_post(chorale_channel *channel, struct task task, uint64_t *number);

/* Takes a turn unless another thread is in one. Returns whether anything moved. */
bool channel_proxy_progress(struct channel_proxy *channel_proxy);

/* Takes a turn. Of the channels that have yet to deliver what was posted, finds the one that these
 * calls have seen stuck for longest. Returns its peer, or NO_PEER. */
uint32_t channel_proxy_find_unflushed(struct channel_proxy *channel_proxy, uint64_t *stuck_ns);

/* Returns once the peers will hear what has taken effect here, even if the hub is closed. */
void channel_proxy_flush_credits(struct channel_proxy *channel_proxy);

#endif
