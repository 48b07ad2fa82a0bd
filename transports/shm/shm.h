/* Shared host memory, on which the staged transport and the relays of channels also build. */
#ifndef TRANSPORTS_SHM_SHM_H
#define TRANSPORTS_SHM_SHM_H

#include "transports/core/transport.h"

extern const struct mapped_ops shm_ops;

#endif
