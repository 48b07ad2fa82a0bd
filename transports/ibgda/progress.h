/* What the host does for open connections: it posts its own frames, rings where kernels cannot,
 * and watches for errors. */
#ifndef TRANSPORTS_IBGDA_PROGRESS_H
#define TRANSPORTS_IBGDA_PROGRESS_H

#include "transports/ibgda/conn.h"

bool ibgda_send(struct net_context *ctx, struct net_conn *conn);
bool ibgda_serve_kernels(struct net_context *ctx);
bool ibgda_has_unsent(struct net_context *ctx, struct net_conn *conn);

#endif
