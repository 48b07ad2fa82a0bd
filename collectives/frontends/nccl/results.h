/* NCCL's results, and the process's last error. */
#ifndef COLLECTIVES_FRONTENDS_NCCL_RESULTS_H
#define COLLECTIVES_FRONTENDS_NCCL_RESULTS_H

#include <chorale/front.h>

#include "collectives/frontends/nccl/abi.h"

/* What the structs of NCCL's initialisers carry. */
#define CONFIG_MAGIC 0xcafebeefu
#define SIMULATION_MAGIC 0x74685283u

/* A failure makes chorale_last_error() the process's last error. */
ncclResult_t result_of(chorale_status status);

/* Both also log the message, since few programs ask for it. */
ncclResult_t refuse(ncclResult_t result, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
ncclResult_t refuse_null(const char *function, const char *argument);

#endif
