/* Shared host memory, which `staged` and the ties of channels build on. */
#ifndef TRANSPORTS_SHM_SHM_H
#define TRANSPORTS_SHM_SHM_H

#include "transports/core/transport.h"

extern const struct mapped_ops shm_ops;

#endif
