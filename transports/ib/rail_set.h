/* Opening and closing sets of rails. */
#ifndef TRANSPORTS_IB_RAIL_SET_H
#define TRANSPORTS_IB_RAIL_SET_H

#include "transports/ib/conn.h"

/* Opens the ports that ports_open() finds for `port_bits`. *out is NULL on failure. */
chorale_status rail_set_open(struct net_context *ctx, uint64_t port_bits, struct rail_set **out);
void rail_set_close(struct rail_set *set);

/* The set for the links to a peer. A borrowed one is opened on first use. */
chorale_status rail_set_find(struct net_context *ctx, uint32_t peer, struct rail_set **out);

#endif
