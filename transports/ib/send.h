/* Posting a connection's frames, and polling for their completions. Frames of more than
 * SMALL_PIECE_BYTES use the live rails in turn. Smaller ones share messages with the credits. */
#ifndef TRANSPORTS_IB_SEND_H
#define TRANSPORTS_IB_SEND_H

#include "transports/ib/conn.h"

/* Both return whether anything moved. */
bool send_frames(struct net_context *ctx, struct net_conn *conn);
bool send_poll(struct rail_set *set, uint32_t rail_index);

#endif
