/* The receiver's steps, O2 to O5. */
#ifndef TRANSPORTS_OFI_RECEIVE_H
#define TRANSPORTS_OFI_RECEIVE_H

#include "transports/ofi/state.h"

/* Posts the receives. */
chorale_status ofi_receive_start(struct ofi *ofi);

/* For a receive of `bytes`, a flush or a signal. */
void ofi_receive_complete(struct ofi *ofi, struct ofi_op *op, size_t bytes);

/* For the remote CQ data of a peer's write. */
void ofi_receive_write(struct ofi *ofi, uint32_t data);

#endif
