/* Registers users' memory with a network, for RDMA writes. Executors find it through a window for
 * each registration, and ask for writes through a table for each link. Both are in host memory; see
 * net_region.h. Any thread may call these functions. */
#ifndef TRANSPORTS_CORE_NET_MEMORY_H
#define TRANSPORTS_CORE_NET_MEMORY_H

#include <chorale.h>
#include <stdbool.h>

#include "transports/core/net_region.h"

struct net;
struct net_conn;

/* Whether the transport makes such writes. NULL is accepted. */
bool net_has_writes(const struct net *net);

/* Fails with the reason if the transport cannot write straight between users' buffers, or cannot
 * register this memory. The second function accepts a region that is not registered. */
chorale_status net_register(struct net *net, void *address, size_t bytes,
                            struct net_region *region);
void net_deregister(struct net *net, struct net_region *region);

/* Registers the memory with the NIC, which can take long, or fails with the reason why it cannot.
 * The region must then go to the second function, for a window that is not open, or to
 * net_deregister(). */
chorale_status net_prepare_window(struct net *net, void *address, size_t bytes,
                                  struct net_region *region);
void net_open_window(struct net *net, uint32_t key, struct net_region region);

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
