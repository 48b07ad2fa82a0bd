/* The queries that the front answers from later releases of NCCL, as of 2.32.3. */
#ifndef COLLECTIVES_FRONTENDS_NCCL_QUERIES_ABI_H
#define COLLECTIVES_FRONTENDS_NCCL_QUERIES_ABI_H

#include <stdbool.h>
#include <stdint.h>

#include "collectives/frontends/nccl/abi.h"

typedef enum {
    ncclStatGpuMemSuspend,
    ncclStatGpuMemSuspended,
    ncclStatGpuMemPersist,
    ncclStatGpuMemTotal
} ncclCommMemStat_t;

/* All later fields describe the device API, and zeros say that there is none. */
typedef struct {
    size_t size;
    unsigned magic, version;
    int rank, nRanks, cudaDev, nvmlDev;
    bool deviceApiSupport, multimemSupport;
    int ginType, nLsaTeams;
    bool hostRmaSupport;
    int railedGinType;
    uint64_t commHash;
} ncclCommProperties_t;

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value);
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties);

#endif
