/* Operations, with buffers that are registered on every rail. */
#ifndef TRANSPORTS_OFI_OP_POOL_H
#define TRANSPORTS_OFI_OP_POOL_H

#include "transports/ofi/state.h"

void op_pool_init(size_t buffer_bytes, struct ofi_op_pool *pool);

/* The rails must be closed first. */
void op_pool_close(struct ofi_op_pool *pool);

/* Returns NULL, with the reason in chorale_last_error(), if the pool cannot grow. */
struct ofi_op *op_pool_take(struct ofi *ofi, enum ofi_op_kind kind, struct net_conn *conn);
void op_pool_give_back(struct ofi_op *op);

#endif
