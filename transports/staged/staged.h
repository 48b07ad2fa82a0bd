#ifndef TRANSPORTS_STAGED_STAGED_H
#define TRANSPORTS_STAGED_STAGED_H

#include "transports/core/transport.h"

/* Shared host memory that each rank has pinned. The host reaches a region at its `base`. */
extern const struct mapped_ops staged_ops;

#endif
