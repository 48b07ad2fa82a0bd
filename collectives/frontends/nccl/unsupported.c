/* Functions that only report an error, for the rest of what NCCL 2.32.3 exports: its device API,
 * and what came after 2.28. Clients bind to every name as they load, and one that is missing here
 * would bind to NVIDIA's library. The caller cleans up the arguments on all of Linux's ABIs, so
 * these need not declare them. */
#include "collectives/frontends/nccl/results.h"

struct team {
    int size, rank, stride;
};

static ncclResult_t report_unsupported(const char *function)
{
    return result_fail(ncclInvalidUsage,
                       "%s is not in Chorale, which has the host API of NCCL 2.28", function);
}

#define UNSUPPORTED_RETURNING(name, type, ...) \
    type name(void); \
    type name(void) \
    { \
        report_unsupported(#name); \
        return __VA_ARGS__; \
    }

#define UNSUPPORTED(name) UNSUPPORTED_RETURNING(name, ncclResult_t, ncclInvalidUsage)

UNSUPPORTED(ncclAllGatherConfig)
UNSUPPORTED(ncclAllReduceConfig)
UNSUPPORTED(ncclAlltoAllConfig)
UNSUPPORTED(ncclBroadcastConfig)
UNSUPPORTED(ncclCommGetUniqueId)
UNSUPPORTED(ncclCommGrow)
UNSUPPORTED(ncclCommResume)
UNSUPPORTED(ncclCommSuspend)
UNSUPPORTED(ncclDevCommCreate)
UNSUPPORTED(ncclDevCommDestroy)
UNSUPPORTED(ncclGatherConfig)
UNSUPPORTED(ncclGetCftDeviceLeInfo)
UNSUPPORTED(ncclGetLsaDevicePointer)
UNSUPPORTED(ncclGetLsaMultimemDevicePointer)
UNSUPPORTED(ncclGetMultimemDeviceLeInfo)
UNSUPPORTED(ncclGetMultimemDevicePointer)
UNSUPPORTED(ncclGetPeerDeviceLeInfo)
UNSUPPORTED(ncclGetPeerDevicePointer)
UNSUPPORTED(ncclGinBarrierCreateRequirement)
UNSUPPORTED(ncclGinInboxA2ACreateRequirement)
UNSUPPORTED(ncclGinOutboxCreateRequirement)
UNSUPPORTED(ncclLLA2ACreateRequirement)
UNSUPPORTED(ncclLsaBarrierCreateRequirement)
UNSUPPORTED(ncclParamBind)
UNSUPPORTED(ncclParamDumpAll)
UNSUPPORTED(ncclParamGet)
UNSUPPORTED(ncclParamGetAllParameterKeys)
UNSUPPORTED(ncclParamGetI16)
UNSUPPORTED(ncclParamGetI32)
UNSUPPORTED(ncclParamGetI64)
UNSUPPORTED(ncclParamGetI8)
UNSUPPORTED(ncclParamGetParameter)
UNSUPPORTED(ncclParamGetStr)
UNSUPPORTED(ncclParamGetU16)
UNSUPPORTED(ncclParamGetU32)
UNSUPPORTED(ncclParamGetU64)
UNSUPPORTED(ncclParamGetU8)
UNSUPPORTED(ncclPutSignal)
UNSUPPORTED(ncclReduceConfig)
UNSUPPORTED(ncclReduceScatterConfig)
UNSUPPORTED(ncclScatterConfig)
UNSUPPORTED(ncclSetEncryption)
UNSUPPORTED(ncclSignal)
UNSUPPORTED(ncclWaitSignal)
UNSUPPORTED(ncclWinGetUserPtr)

/* These do not return an ncclResult_t. */
UNSUPPORTED_RETURNING(ncclTeamCft, struct team, (struct team){0})
UNSUPPORTED_RETURNING(ncclTeamCftMultimem, struct team, (struct team){0})
UNSUPPORTED_RETURNING(ncclTeamLsa, struct team, (struct team){0})
UNSUPPORTED_RETURNING(ncclTeamRail, struct team, (struct team){0})
UNSUPPORTED_RETURNING(ncclTeamWorld, struct team, (struct team){0})
UNSUPPORTED_RETURNING(ncclTeamRankToLsa, int, -1)
UNSUPPORTED_RETURNING(ncclTeamRankToWorld, int, -1)
UNSUPPORTED_RETURNING(ncclLLA2ACalcSlots, int, -1)
