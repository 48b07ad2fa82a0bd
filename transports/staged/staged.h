/* Pinned shared host memory, on which the copy_engine transport also builds. */
#ifndef TRANSPORTS_STAGED_STAGED_H
#define TRANSPORTS_STAGED_STAGED_H

#include "transports/core/transport.h"

/* Kernels reach a region at its `address`, and the host at its `base`. */
extern const struct mapped_ops staged_ops;

#endif
