/* The two queries from releases after NCCL 2.28 that are implemented. */
#include <string.h>

#include "collectives/frontends/nccl/handles.h"
#include "collectives/frontends/nccl/queries_abi.h"

/* Chorale has no ncclCommSuspend(), so all of its memory counts as persistent. */
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value)
{
    if (!value)
        return result_fail_null(__func__, "value");
    if ((unsigned)statistic > ncclStatGpuMemTotal)
        return result_fail(ncclInvalidArgument, "%s: stat is %d", __func__, (int)statistic);
    size_t bytes = 0;
    chorale_status status = chorale_comm_gpu_bytes(comm_native(comm), &bytes);
    *value = statistic == ncclStatGpuMemPersist || statistic == ncclStatGpuMemTotal ? bytes : 0;
    return result_of(status);
}

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties)
{
    if (!properties)
        return result_fail_null(__func__, "props");
    size_t size = properties->size;
    if (properties->magic != CONFIG_MAGIC || size < offsetof(ncclCommProperties_t, rank))
        return result_fail(ncclInvalidArgument,
                           "%s: start props from NCCL_COMM_PROPERTIES_INITIALIZER", __func__);
    chorale_comm *native = comm_native(comm);
    ncclCommProperties_t found = {size, properties->magic, properties->version, .nvmlDev = -1};
    chorale_status status = chorale_comm_serial(native, &found.commHash);
    if (status != CHORALE_OK)
        return result_of(status);
    chorale_comm_rank(native, &found.rank);
    chorale_comm_size(native, &found.nRanks);
    chorale_comm_device(native, &found.cudaDev);
    found.nLsaTeams = found.nRanks; /* no rank's kernels reach another's memory */
    memset(properties, 0, size);
    memcpy(properties, &found, size < sizeof found ? size : sizeof found);
    return ncclSuccess;
}
