/* The entry points that communicate. They check their arguments, and hand over to the group. */
#include "collectives/api/checks.h"
#include "collectives/api/operator.h"
#include "collectives/comm/group.h"
#include "lib/trace.h"
#include "transports/registration/registry.h"

/* `lists` has as many as the collective takes. */
static chorale_status collective(const char *function, chorale_comm *comm, struct call *call,
                                 const struct vcounts *lists)
{
    const struct collective_traits *traits = &collective_traits[call->collective];
    struct arg_check check = {function, comm, call->type, call->stream};
    chorale_status status = comm_check(function, comm);
    if (status != CHORALE_OK)
        return status;
    status = check_common(&check);
    if (status == CHORALE_OK && traits->root != HAS_NO_ROOT)
        status = comm_check_rank(function, comm, "root", (int)call->root);
    if (status == CHORALE_OK && traits->reduces)
        status = operator_resolve(function, call);
    if (status == CHORALE_OK && call->scale.address)
        status = check_buffer(&check, "the scalar of op", call->scale.address, 0);
    if (status == CHORALE_OK)
        status = lists ? check_variable_parts(&check, lists, call) : check_even_parts(&check, call);
    if (status != CHORALE_OK)
        return group_refuse_call(comm, call->stream, status);
    trace_begin(function);
    status = group_add_call(comm, call);
    trace_end();
    return status;
}

/* The arguments that nearly all have, under the names that they have. */
#define COMMON .input = send, .output = recv, .type = type, .stream = stream

chorale_status chorale_allreduce(const void *send, void *recv, size_t count, chorale_type type,
                                 chorale_op op, chorale_comm *comm, chorale_stream stream)
{
    struct call call = {ALLREDUCE, COMMON, .count = count, .op = op};
    return collective(__func__, comm, &call, NULL);
}

chorale_status chorale_reduce(const void *send, void *recv, size_t count, chorale_type type,
                              chorale_op op, int root, chorale_comm *comm, chorale_stream stream)
{
    struct call call = {REDUCE, COMMON, .count = count, .op = op, .root = (uint32_t)root};
    return collective(__func__, comm, &call, NULL);
}

chorale_status chorale_reduce_scatter(const void *send, void *recv, size_t count, chorale_type type,
                                      chorale_op op, chorale_comm *comm, chorale_stream stream)
{
    struct call call = {REDUCE_SCATTER, COMMON, .count = count, .op = op};
    return collective(__func__, comm, &call, NULL);
}

chorale_status chorale_reduce_scatterv(const void *send, void *recv, const size_t *counts,
                                       chorale_type type, chorale_op op, chorale_comm *comm,
                                       chorale_stream stream)
{
    struct call call = {REDUCE_SCATTERV, COMMON, .op = op};
    return collective(__func__, comm, &call, &(struct vcounts){"counts", "counts", counts, NULL});
}

chorale_status chorale_allgather(const void *send, void *recv, size_t count, chorale_type type,
                                 chorale_comm *comm, chorale_stream stream)
{
    struct call call = {ALLGATHER, COMMON, .count = count};
    return collective(__func__, comm, &call, NULL);
}

chorale_status chorale_allgatherv(const void *send, void *recv, const size_t *counts,
                                  const size_t *offsets, chorale_type type, chorale_comm *comm,
                                  chorale_stream stream)
{
    struct call call = {ALLGATHERV, COMMON};
    return collective(__func__, comm, &call,
                      &(struct vcounts){"counts", "offsets", counts, offsets});
}

chorale_status chorale_broadcast(const void *send, void *recv, size_t count, chorale_type type,
                                 int root, chorale_comm *comm, chorale_stream stream)
{
    struct call call = {BROADCAST, COMMON, .count = count, .root = (uint32_t)root};
    return collective(__func__, comm, &call, NULL);
}

chorale_status chorale_gather(const void *send, void *recv, size_t count, chorale_type type,
                              int root, chorale_comm *comm, chorale_stream stream)
{
    struct call call = {GATHER, COMMON, .count = count, .root = (uint32_t)root};
    return collective(__func__, comm, &call, NULL);
}

chorale_status chorale_scatter(const void *send, void *recv, size_t count, chorale_type type,
                               int root, chorale_comm *comm, chorale_stream stream)
{
    struct call call = {SCATTER, COMMON, .count = count, .root = (uint32_t)root};
    return collective(__func__, comm, &call, NULL);
}

chorale_status chorale_alltoall(const void *send, void *recv, size_t count, chorale_type type,
                                chorale_comm *comm, chorale_stream stream)
{
    struct call call = {ALLTOALL, COMMON, .count = count};
    return collective(__func__, comm, &call, NULL);
}

chorale_status chorale_alltoallv(const void *send, const size_t *send_counts,
                                 const size_t *send_offsets, void *recv, const size_t *recv_counts,
                                 const size_t *recv_offsets, chorale_type type, chorale_comm *comm,
                                 chorale_stream stream)
{
    struct call call = {ALLTOALLV, COMMON};
    struct vcounts lists[] = {{"send_counts", "send_offsets", send_counts, send_offsets},
                              {"recv_counts", "recv_offsets", recv_counts, recv_offsets}};
    return collective(__func__, comm, &call, lists);
}

chorale_status chorale_barrier(chorale_comm *comm, chorale_stream stream)
{
    return collective(__func__, comm, &(struct call){BARRIER, .stream = stream}, NULL);
}

/* A mapped peer reads a send's buffer, and a NIC needs the buffers of both ends. */
static bool may_skip_staging(const struct exec_context *ctx, const struct transfer_call *call)
{
    const struct transport *transport = ctx->links.peers[call->peer].transport;
    if (!transport || ctx->links.flag_links)
        return false;
    if (!transport->net)
        return call->sends && transport->ipc &&
               !link_costs_between(&ctx->layout.costs, ctx->job.rank, call->peer).has_slow_loads;
    return net_has_writes(ctx->links.net) && call->bytes > net_layout_held_bytes(&ctx->layout.net);
}

static chorale_status transfer(const struct arg_check *check, bool sends, const void *buffer,
                               size_t count, int peer)
{
    chorale_status status = comm_check(check->function, check->comm);
    if (status == CHORALE_OK)
        status = comm_check_rank(check->function, check->comm, "peer", peer);
    if (status != CHORALE_OK)
        return status;
    status = check_common(check);
    if (status == CHORALE_OK)
        status = check_count(check, count, 1);
    if (status == CHORALE_OK && count)
        status = check_buffer(check, "buffer", buffer, 0);
    struct transfer_call call = {
        .buffer = (void *)buffer, .peer = (uint32_t)peer, .sends = sends, .stream = check->stream};
    if (status != CHORALE_OK)
        return group_refuse_transfer(check->comm, call, status);
    struct exec_context *ctx = &check->comm->ctx;
    call.bytes = count * chorale_type_bytes(check->type);
    if (call.bytes > EAGER_BYTES && call.bytes >= ctx->job.settings.direct_bytes &&
        may_skip_staging(ctx, &call))
        call.key = registry_find_key(ctx->links.registry, buffer, call.bytes);
    trace_begin(check->function);
    status = group_add_transfer(check->comm, &call);
    trace_end();
    return status;
}

chorale_status chorale_send(const void *buffer, size_t count, chorale_type type, int peer,
                            chorale_comm *comm, chorale_stream stream)
{
    return transfer(&(struct arg_check){__func__, comm, type, stream}, true, buffer, count, peer);
}

chorale_status chorale_recv(void *buffer, size_t count, chorale_type type, int peer,
                            chorale_comm *comm, chorale_stream stream)
{
    return transfer(&(struct arg_check){__func__, comm, type, stream}, false, buffer, count, peer);
}
