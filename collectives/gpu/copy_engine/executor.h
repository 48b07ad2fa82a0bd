/* The copy-engine executor, which moves data with copies on the caller's stream, so that no kernel
 * occupies the GPU while a collective waits. flags.h gives its protocol. */
#ifndef COLLECTIVES_GPU_COPY_ENGINE_EXECUTOR_H
#define COLLECTIVES_GPU_COPY_ENGINE_EXECUTOR_H

#include "collectives/exec/executor.h"

/* For GPU ranks on the copy_engine transport. */
extern const struct executor_ops stream_executor;

#endif
