/* What the tool needs of NCCL's ABI, so that it builds without NCCL's header. */
#ifndef PERF_SWEEP_NCCL_ABI_H
#define PERF_SWEEP_NCCL_ABI_H

#include <chorale.h>

#define NCCL_OK 0
#define NCCL_SCALAR_HOST 1
#define NCCL_WINDOW_SYMMETRIC 1

typedef int nccl_status;
typedef struct ncclComm *nccl_comm;

/* NCCL numbers its types, and the operators that it has, as Chorale does. */
typedef chorale_type nccl_type;
typedef chorale_op nccl_op;

typedef struct nccl_id {
    char bytes[128];
} nccl_id;

#define NCCL_BUFFERS const void *, void *, size_t, nccl_type
#define NCCL_PLACE nccl_comm, chorale_stream

/* Each name, the version that it came with, what it returns, and its parameters. */
#define NCCL_FUNCTIONS(X) \
    X(GetVersion, 21300, nccl_status, int *) \
    X(GetUniqueId, 21300, nccl_status, nccl_id *) \
    X(GetErrorString, 21300, const char *, nccl_status) \
    X(GetLastError, 21300, const char *, nccl_comm) \
    X(CommInitRank, 21300, nccl_status, nccl_comm *, int, nccl_id, int) \
    X(CommGetAsyncError, 21300, nccl_status, nccl_comm, nccl_status *) \
    X(CommAbort, 21300, nccl_status, nccl_comm) \
    X(CommDestroy, 21300, nccl_status, nccl_comm) \
    X(GroupStart, 21300, nccl_status, void) \
    X(GroupEnd, 21300, nccl_status, void) \
    X(AllReduce, 21300, nccl_status, NCCL_BUFFERS, nccl_op, NCCL_PLACE) \
    X(Reduce, 21300, nccl_status, NCCL_BUFFERS, nccl_op, int, NCCL_PLACE) \
    X(ReduceScatter, 21300, nccl_status, NCCL_BUFFERS, nccl_op, NCCL_PLACE) \
    X(AllGather, 21300, nccl_status, NCCL_BUFFERS, NCCL_PLACE) \
    X(Broadcast, 21300, nccl_status, NCCL_BUFFERS, int, NCCL_PLACE) \
    X(Send, 21300, nccl_status, const void *, size_t, nccl_type, int, NCCL_PLACE) \
    X(Recv, 21300, nccl_status, void *, size_t, nccl_type, int, NCCL_PLACE) \
    X(RedOpCreatePreMulSum, 21300, nccl_status, nccl_op *, void *, nccl_type, int, nccl_comm) \
    X(RedOpDestroy, 21300, nccl_status, nccl_op, nccl_comm) \
    X(MemAlloc, 21900, nccl_status, void **, size_t) \
    X(MemFree, 21900, nccl_status, void *) \
    X(CommRegister, 21900, nccl_status, nccl_comm, void *, size_t, void **) \
    X(CommWindowRegister, 22700, nccl_status, nccl_comm, void *, size_t, void **, int)

#endif
