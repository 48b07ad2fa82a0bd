#ifndef TRANSPORTS_CUDA_SHARE_H
#define TRANSPORTS_CUDA_SHARE_H

#include "transports/transport.h"

extern const struct share_ops cuda_share_ops;

#endif
