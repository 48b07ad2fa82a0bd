/* What executors need for RDMA writes between users' buffers: a window for each registration that
 * the NIC can reach, and a table of writes for each link. Both are in host memory; see
 * net_region.h. Any thread may call these functions. */
#ifndef TRANSPORTS_CORE_NET_WINDOWS_H
#define TRANSPORTS_CORE_NET_WINDOWS_H

#include <chorale.h>
#include <pthread.h>
#include <stdbool.h>

#include "transports/core/net_region.h"

struct net;
struct net_conn;

struct net_windows {
    pthread_mutex_t lock; /* never held during a CUDA call, so revoking cannot stall */
    bool is_revoked;
    _Atomic(struct net_window *) table; /* NULL until it is first needed */
};

/* Whether the transport makes such writes. NULL is accepted. */
bool net_has_writes(const struct net *net);

/* Registers the memory with the NIC, or fails with the reason why it cannot. The key's window must
 * not be open. */
chorale_status net_open_window(struct net *net, uint32_t key, void *address, size_t bytes);

/* Accepts a key that has no window. */
void net_close_window(struct net *net, uint32_t key);

/* Closes all windows for good. Once it returns, no peer can write their memory, and nothing that is
 * then stored there reaches a peer. NULL is accepted. */
void net_revoke_windows(struct net *net);

/* ---- For net.c and net_create.c ---- */

/* Gives the connection's link its writes, if its kind and its transport have them. */
chorale_status net_writes_open(struct net *net, struct net_conn *conn);
void net_writes_close(struct net *net, struct net_conn *conn);

void net_windows_close(struct net *net);

#endif
