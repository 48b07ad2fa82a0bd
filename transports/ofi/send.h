/* The sender's steps, O1 and O2. */
#ifndef TRANSPORTS_OFI_SEND_H
#define TRANSPORTS_OFI_SEND_H

#include "transports/ofi/state.h"

bool ofi_send(struct net_context *ctx, struct net_conn *conn);
bool ofi_has_unsent(struct net_context *ctx, struct net_conn *conn);

/* For a write or a send. */
void ofi_send_complete(struct ofi *ofi, struct ofi_op *op);

#endif
