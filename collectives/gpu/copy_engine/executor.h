#ifndef COLLECTIVES_GPU_COPY_CE_EXECUTOR_H
#define COLLECTIVES_GPU_COPY_CE_EXECUTOR_H

#include "collectives/exec/executor.h"

/* For GPU ranks whose links have bells. */
extern const struct executor_ops stream_executor;

#endif
