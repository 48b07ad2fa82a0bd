/* Maps statuses to ncclResult_t, and keeps the message that ncclGetLastError() returns. */
#ifndef COLLECTIVES_FRONTENDS_NCCL_RESULTS_H
#define COLLECTIVES_FRONTENDS_NCCL_RESULTS_H

#include <chorale/front.h>

#include "collectives/frontends/nccl/abi.h"

/* The `magic` fields that NCCL_CONFIG_INITIALIZER and NCCL_SIM_INFO_INITIALIZER set. */
#define CONFIG_MAGIC 0xcafebeefu
#define SIMULATION_MAGIC 0x74685283u

/* For a failure, it also copies chorale_last_error() to the process's last error. */
ncclResult_t result_of(chorale_status status);

/* These set the last error and return a failure. They also log, since few programs read it. */
ncclResult_t result_fail(ncclResult_t result, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
ncclResult_t result_fail_null(const char *function, const char *argument);

#endif
