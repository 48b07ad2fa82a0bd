/* The frames that set links up travel on a peer's first socket, between any of the transport's own.
 * Such a frame's value is a tag, and its bytes are a conn_info or none. In memory it is a struct
 * message. */
#ifndef TRANSPORTS_CORE_NET_SETUP_H
#define TRANSPORTS_CORE_NET_SETUP_H

#include <sys/uio.h>

#include "transports/core/net_sockets.h"

/* Queues a frame. */
chorale_status net_setup_post(struct net_sockets *sockets, uint32_t tag, const void *data,
                              size_t bytes);

/* Writes what fits, unless the transport is in the middle of a frame. Returns whether it wrote. */
bool net_setup_write(struct net_sockets *sockets);

/* ---- For a transport that reads the socket. Whole frames are added to `arrived`. ---- */

/* Takes a frame's header. Returns false if it is invalid, or if there is no memory. */
bool net_setup_begin(struct net_sockets *sockets, const struct frame *frame,
                     struct message_list *arrived);

/* While `setup_input` is set: where its next bytes go, and that some have come. */
struct iovec net_setup_target(const struct net_sockets *sockets);
void net_setup_advance(struct net_sockets *sockets, size_t bytes, struct message_list *arrived);

/* ---- For any other ---- */

/* Reads all that has come. Returns false once the socket has ended, which it notes. */
bool net_setup_read(struct net_sockets *sockets, struct message_list *arrived);

#endif
