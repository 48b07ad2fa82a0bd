/* Driving a network; see net.h. A pass visits only the links that have work, or are being set up.
 */
#ifndef TRANSPORTS_CORE_NET_PROGRESS_H
#define TRANSPORTS_CORE_NET_PROGRESS_H

#include <chorale/device/detail/fifo.h>

#include "transports/core/proxy.h"

struct net;

/* The network proxy's callback, whose context is the network. */
proxy_callback net_progress_from_proxy;

/* ---- The functions after net_lock() need the lock ---- */

void net_lock(struct net *net);
void net_unlock(struct net *net);

/* Unlocks, but keeps the proxy paused until the next unlock. Used while I/O points into user
 * buffers, which the proxy must not touch after a failed call returns. */
void net_unlock_paused(struct net *net);

/* Queues a notice, which the next net_progress() sends. */
void net_post(struct net *net, const struct chorale_notice *notice);

struct chorale_host_sink net_host_sink(struct net *net);

/* Sends and receives without waiting. Returns whether anything moved. */
bool net_progress(struct net *net);

/* Returns a peer for which something posted is still pending, or NO_PEER. Unless `closing`, data
 * counts as sent once it needs no further net_progress(). */
#define NO_PEER UINT32_MAX
uint32_t net_find_unflushed(struct net *net, bool closing);

/* Fails with the error of a broken link, if there is one. */
chorale_status net_check(const struct net *net);

#endif
