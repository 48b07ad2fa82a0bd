/* The entry points that communicate. They check their arguments, and hand over to the group. */
#include "collectives/comm/comm.h"
#include "collectives/comm/group.h"

/* Beyond any address space, and low enough that no offset within a message can overflow. */
#define LARGEST_BYTES ((uint64_t)1 << 56)

/* A buffer argument, which holds `copies` times the call's count. */
struct buffer {
    const char *name;
    const void *address;
    uint32_t copies;
};

static chorale_status check_buffer(const char *function, struct buffer buffer, size_t count,
                                   size_t element_bytes)
{
    uint64_t bytes;
    if (__builtin_mul_overflow(count, element_bytes * buffer.copies, &bytes) ||
        bytes > LARGEST_BYTES)
        return fail(CHORALE_ERR_ARGUMENT, "%s: count is %zu, which is too large for any buffer",
                    function, count);
    if (count && !buffer.address)
        return refuse_null(function, buffer.name);
    if (count && (uintptr_t)buffer.address & (element_bytes - 1))
        return fail(CHORALE_ERR_ARGUMENT, "%s: %s is %p, which is not aligned to its %zu-byte type",
                    function, buffer.name, buffer.address, element_bytes);
    return CHORALE_OK;
}

static chorale_status check_common(const char *function, const chorale_comm *comm,
                                   chorale_type type, chorale_stream stream)
{
    if (!comm)
        return refuse_null(function, "comm");
    if (!chorale_type_bytes(type))
        return fail(CHORALE_ERR_ARGUMENT, "%s: type is %d, which is not a chorale_type", function,
                    (int)type);
    if (stream && !device_is_gpu(&comm->shop.device))
        return fail(CHORALE_ERR_ARGUMENT, "%s: stream must be NULL, because this is a CPU rank",
                    function);
    return CHORALE_OK;
}

/* `recv` has `parts` times the elements of `send`, which is in place if it is part `own_part`. */
static chorale_status check_buffers(const char *function, const struct call *call, uint32_t parts,
                                    uint32_t own_part)
{
    size_t element_bytes = chorale_type_bytes(call->type);
    chorale_status status =
        check_buffer(function, (struct buffer){"send", call->input, 1}, call->count, element_bytes);
    if (status == CHORALE_OK)
        status = check_buffer(function, (struct buffer){"recv", call->output, parts}, call->count,
                              element_bytes);
    uintptr_t send = (uintptr_t)call->input, recv = (uintptr_t)call->output;
    uint64_t bytes = call->count * element_bytes;
    if (status == CHORALE_OK && send != recv + own_part * bytes && send < recv + parts * bytes &&
        recv < send + bytes)
        return fail(CHORALE_ERR_ARGUMENT, "%s: send and recv overlap, but are not in place",
                    function);
    return status;
}

chorale_status chorale_allreduce(const void *send, void *recv, size_t count, chorale_type type,
                                 chorale_op op, chorale_comm *comm, chorale_stream stream)
{
    struct call call = {ALLREDUCE, type, op, send, recv, count, stream, NULL};
    chorale_status status = check_common(__func__, comm, type, stream);
    if (status == CHORALE_OK && !chorale_op_name(op))
        return fail(CHORALE_ERR_ARGUMENT, "%s: op is %d, which is not a chorale_op", __func__,
                    (int)op);
    if (status == CHORALE_OK)
        status = check_buffers(__func__, &call, 1, 0);
    return status == CHORALE_OK ? group_add_call(comm, &call) : status;
}

chorale_status chorale_allgather(const void *send, void *recv, size_t count, chorale_type type,
                                 chorale_comm *comm, chorale_stream stream)
{
    struct call call = {ALLGATHER, type, CHORALE_SUM, send, recv, count, stream, NULL};
    chorale_status status = check_common(__func__, comm, type, stream);
    if (status == CHORALE_OK)
        status = check_buffers(__func__, &call, comm->shop.job.size, comm->shop.job.rank);
    return status == CHORALE_OK ? group_add_call(comm, &call) : status;
}

static chorale_status transfer(const char *function, bool sends, const void *buffer, size_t count,
                               chorale_type type, int peer, chorale_comm *comm,
                               chorale_stream stream)
{
    size_t element_bytes = chorale_type_bytes(type);
    chorale_status status = check_common(function, comm, type, stream);
    if (status == CHORALE_OK)
        status = comm_check_peer(function, comm, peer);
    if (status == CHORALE_OK)
        status = check_buffer(function, (struct buffer){"buffer", buffer, 1}, count, element_bytes);
    if (status != CHORALE_OK)
        return status;
    struct transfer_call call = {(void *)buffer, count * element_bytes, (uint32_t)peer, sends,
                                 stream,         CHORALE_NO_KEY};
    return group_add_transfer(comm, &call);
}

chorale_status chorale_send(const void *buffer, size_t count, chorale_type type, int peer,
                            chorale_comm *comm, chorale_stream stream)
{
    return transfer(__func__, true, buffer, count, type, peer, comm, stream);
}

chorale_status chorale_recv(void *buffer, size_t count, chorale_type type, int peer,
                            chorale_comm *comm, chorale_stream stream)
{
    return transfer(__func__, false, buffer, count, type, peer, comm, stream);
}
