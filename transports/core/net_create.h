/* Creating the links of a network, for this rank or because a peer has asked; see net.h. */
#ifndef TRANSPORTS_CORE_NET_CREATE_H
#define TRANSPORTS_CORE_NET_CREATE_H

#include <chorale/device/detail/link.h>

#include "bootstrap/control/frame.h"

struct net;

/* Returns a link to a peer, creating it on first use. Does not wait for the peer, and notices may
 * be posted at once. Any thread may call this. */
chorale_status net_link(struct net *net, uint32_t peer, uint32_t kind, struct chorale_link *link);

/* Takes over a set-up frame whose link does not exist, and passes it on after W2 of net_conn.h. */
void net_create_link_for(struct net *net, struct message *message);

/* Passes a set-up frame or a socket to net_progress(). Any thread may call this. */
void net_hand_over(struct net *net, struct message *message);

#endif
