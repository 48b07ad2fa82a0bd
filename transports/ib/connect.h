/* Making a connection's queue pairs, and pairing them with the peer's. */
#ifndef TRANSPORTS_IB_CONNECT_H
#define TRANSPORTS_IB_CONNECT_H

#include "transports/ib/conn.h"

/* The `attach`, `join` and `detach` of struct net_ops. */
chorale_status connect_attach(struct net_context *ctx, struct net_conn *conn,
                              struct conn_info *own);
chorale_status connect_join(struct net_context *ctx, struct net_conn *conn,
                            const struct conn_info *remote);
void connect_detach(struct net_context *ctx, struct net_conn *conn);

/* Gives each rail of `own` its partner among the peer's, or MAX_RAILS. Both ends find the same
 * pairs: first ports of the same position, and then the rest in order. */
void connect_pair_rails(const struct ib_info *own, const struct ib_info *peer,
                        uint32_t partners[MAX_RAILS]);

#endif
