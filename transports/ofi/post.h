/* Hands operations to the provider. */
#ifndef TRANSPORTS_OFI_POST_H
#define TRANSPORTS_OFI_POST_H

#include "transports/ofi/state.h"

/* Posts the operation, or the next part of a write. It is deferred if the provider has no room.
 * Returns false if it has failed. */
bool post_op(struct ofi *ofi, struct ofi_op *op);

/* Takes all operations off the list, which may be that of the deferred ones, and posts them. */
void post_list(struct ofi *ofi, struct ofi_op_list *list);

/* Breaks the operation's link, or all links if it is for no peer. */
void post_fail(struct ofi *ofi, struct ofi_op *op, int error, const char *cause);

#endif
