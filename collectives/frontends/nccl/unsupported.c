/* The rest of what NCCL 2.32.3 exports: its device API, and what came after 2.28. Clients bind to
 * every name as they load, and one that is missing here would bind to NVIDIA's library. The
 * caller cleans up the arguments on all of Linux's ABIs, so these need not declare them. */
#include "collectives/frontends/nccl/results.h"

struct team {
    int size, rank, stride;
};

static ncclResult_t lack(const char *function)
{
    return refuse(ncclInvalidUsage, "%s is not in Chorale, which has the host API of NCCL 2.28",
                  function);
}

#define ABSENT_GIVING(name, type, ...) \
    type name(void); \
    type name(void) \
    { \
        lack(#name); \
        return __VA_ARGS__; \
    }

#define ABSENT(name) ABSENT_GIVING(name, ncclResult_t, ncclInvalidUsage)

ABSENT(ncclAllGatherConfig)
ABSENT(ncclAllReduceConfig)
ABSENT(ncclAlltoAllConfig)
ABSENT(ncclBroadcastConfig)
ABSENT(ncclCommGetUniqueId)
ABSENT(ncclCommGrow)
ABSENT(ncclCommResume)
ABSENT(ncclCommSuspend)
ABSENT(ncclDevCommCreate)
ABSENT(ncclDevCommDestroy)
ABSENT(ncclGatherConfig)
ABSENT(ncclGetCftDeviceLeInfo)
ABSENT(ncclGetLsaDevicePointer)
ABSENT(ncclGetLsaMultimemDevicePointer)
ABSENT(ncclGetMultimemDeviceLeInfo)
ABSENT(ncclGetMultimemDevicePointer)
ABSENT(ncclGetPeerDeviceLeInfo)
ABSENT(ncclGetPeerDevicePointer)
ABSENT(ncclGinBarrierCreateRequirement)
ABSENT(ncclGinInboxA2ACreateRequirement)
ABSENT(ncclGinOutboxCreateRequirement)
ABSENT(ncclLLA2ACreateRequirement)
ABSENT(ncclLsaBarrierCreateRequirement)
ABSENT(ncclParamBind)
ABSENT(ncclParamDumpAll)
ABSENT(ncclParamGet)
ABSENT(ncclParamGetAllParameterKeys)
ABSENT(ncclParamGetI16)
ABSENT(ncclParamGetI32)
ABSENT(ncclParamGetI64)
ABSENT(ncclParamGetI8)
ABSENT(ncclParamGetParameter)
ABSENT(ncclParamGetStr)
ABSENT(ncclParamGetU16)
ABSENT(ncclParamGetU32)
ABSENT(ncclParamGetU64)
ABSENT(ncclParamGetU8)
ABSENT(ncclPutSignal)
ABSENT(ncclReduceConfig)
ABSENT(ncclReduceScatterConfig)
ABSENT(ncclScatterConfig)
ABSENT(ncclSetEncryption)
ABSENT(ncclSignal)
ABSENT(ncclWaitSignal)
ABSENT(ncclWinGetUserPtr)

/* These have no way to give a result. */
ABSENT_GIVING(ncclTeamCft, struct team, (struct team){0})
ABSENT_GIVING(ncclTeamCftMultimem, struct team, (struct team){0})
ABSENT_GIVING(ncclTeamLsa, struct team, (struct team){0})
ABSENT_GIVING(ncclTeamRail, struct team, (struct team){0})
ABSENT_GIVING(ncclTeamWorld, struct team, (struct team){0})
ABSENT_GIVING(ncclTeamRankToLsa, int, -1)
ABSENT_GIVING(ncclTeamRankToWorld, int, -1)
ABSENT_GIVING(ncclLLA2ACalcSlots, int, -1)
