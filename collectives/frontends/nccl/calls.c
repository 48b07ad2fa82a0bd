/* The calls that communicate, and their operators. */
#include "collectives/frontends/nccl/group.h"
#include "collectives/frontends/nccl/handles.h"

_Static_assert((int)ncclNumTypes == CHORALE_FLOAT8_E5M2 + 1 && (int)ncclNumOps == CHORALE_AVG + 1,
               "types and operators have the same numbers");

static ncclResult_t noted(chorale_status status)
{
    return status == CHORALE_OK ? ncclSuccess : group_note_call(result_of(status));
}

/* Chorale's further operators have no number in NCCL. */
static chorale_op op_of(ncclRedOp_t op)
{
    return op >= ncclNumOps && chorale_op_name((chorale_op)op) ? CHORALE_OP_NONE : (chorale_op)op;
}

/* NCCL drops an empty collective, so ranks need not agree on making it. A bad one is refused. */
static bool is_dropped(size_t count, ncclDataType_t type, int root, ncclComm_t comm)
{
    int size;
    return !count && chorale_type_bytes((chorale_type)type) &&
           chorale_comm_size(comm_native(comm), &size) == CHORALE_OK && root >= 0 && root < size;
}

struct elements {
    size_t count;
    chorale_type type;
};

/* In a call that only moves data, NCCL's ranks need only agree on the bytes. What makes no sense is
 * passed on as it is, to be refused. */
static struct elements as_bytes(size_t count, ncclDataType_t type)
{
    size_t bytes;
    return __builtin_mul_overflow(count, chorale_type_bytes((chorale_type)type), &bytes) || !bytes
               ? (struct elements){count, (chorale_type)type}
               : (struct elements){bytes, CHORALE_UINT8};
}

#define ELEMENTS count, (chorale_type)type
#define BYTES as_bytes(count, type).count, as_bytes(count, type).type
#define PLACE comm_native(comm), stream

ncclResult_t ncclAllReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    if (is_dropped(count, type, 0, comm))
        return ncclSuccess;
    return noted(chorale_allreduce(send, recv, ELEMENTS, op_of(op), PLACE));
}

ncclResult_t ncclReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    if (is_dropped(count, type, root, comm))
        return ncclSuccess;
    return noted(chorale_reduce(send, recv, ELEMENTS, op_of(op), root, PLACE));
}

ncclResult_t ncclReduceScatter(const void *send, void *recv, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    if (is_dropped(count, type, 0, comm))
        return ncclSuccess;
    return noted(chorale_reduce_scatter(send, recv, ELEMENTS, op_of(op), PLACE));
}

ncclResult_t ncclAllGather(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    if (is_dropped(count, type, 0, comm))
        return ncclSuccess;
    return noted(chorale_allgather(send, recv, BYTES, PLACE));
}

ncclResult_t ncclAlltoAll(const void *send, void *recv, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream)
{
    if (is_dropped(count, type, 0, comm))
        return ncclSuccess;
    return noted(chorale_alltoall(send, recv, BYTES, PLACE));
}

ncclResult_t ncclBroadcast(const void *send, void *recv, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream)
{
    if (is_dropped(count, type, root, comm))
        return ncclSuccess;
    return noted(chorale_broadcast(send, recv, BYTES, root, PLACE));
}

ncclResult_t ncclGather(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream)
{
    if (is_dropped(count, type, root, comm))
        return ncclSuccess;
    return noted(chorale_gather(send, recv, BYTES, root, PLACE));
}

ncclResult_t ncclScatter(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream)
{
    if (is_dropped(count, type, root, comm))
        return ncclSuccess;
    return noted(chorale_scatter(send, recv, BYTES, root, PLACE));
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclSend(const void *buffer, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return noted(chorale_send(buffer, BYTES, peer, PLACE));
}

ncclResult_t ncclRecv(void *buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return noted(chorale_recv(buffer, BYTES, peer, PLACE));
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm)
{
    if (!op)
        return refuse_null(__func__, "op");
    *op = ncclMaxRedOp; /* PyTorch ignores the result, and must not get a plain sum */
    if (!comm)
        return refuse_null(__func__, "comm");
    if ((unsigned)residence > ncclScalarHostImmediate)
        return refuse(ncclInvalidArgument, "%s: residence is %d", __func__, (int)residence);
    chorale_op made;
    chorale_status status = chorale_op_create_premul_sum(
        scalar, (chorale_type)type,
        residence == ncclScalarDevice ? CHORALE_SCALAR_DEVICE : CHORALE_SCALAR_HOST, &made);
    *op = (ncclRedOp_t)made;
    return result_of(status);
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
    return comm ? result_of(chorale_op_destroy((chorale_op)op)) : refuse_null(__func__, "comm");
}
