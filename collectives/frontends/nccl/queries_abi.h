/* The ABI of ncclCommMemStats() and ncclCommQueryProperties(), as of NCCL 2.32.3. */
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

/* NCCL's struct has further fields for the device API. They are zeroed, which means no support. */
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
