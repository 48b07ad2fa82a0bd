#include <stdio.h>

#include "test/ranks/data.h"
#include "test/ranks/verdict.h"
#include "test/ranks/wait.h"
#include "test/support/reference.h"

const struct kind_traits kind_traits[GROUP_END + 1] = {
    [ALLREDUCE] = {"allreduce", .reduces = true},
    [ALLGATHER] = {"allgather", .output_by_rank = true},
    [RING] = {.name = "ring"},
    [REDUCE] = {"reduce", .reduces = true, .has_root = true},
    [REDUCE_SCATTER] = {"reduce_scatter", .reduces = true, .input_by_rank = true},
    [BROADCAST] = {"broadcast", .has_root = true},
    [GATHER] = {"gather", .has_root = true, .output_by_rank = true},
    [SCATTER] = {"scatter", .has_root = true, .input_by_rank = true},
    [ALLTOALL] = {"alltoall", .input_by_rank = true, .output_by_rank = true},
    [BARRIER] = {.name = "barrier"},
    [REDUCE_SCATTERV] = {"reduce_scatterv", .reduces = true, .is_listed = true,
                         .input_by_rank = true},
    [ALLGATHERV] = {"allgatherv", .is_listed = true, .output_by_rank = true},
    [ALLTOALLV] = {"alltoallv", .is_listed = true, .input_by_rank = true, .output_by_rank = true},
    [SEND] = {.name = "send"},
    [RECV] = {.name = "recv"},
    [GROUP_BEGIN] = {.name = "group_begin"},
    [GROUP_END] = {.name = "group_end"},
};

static uint64_t (*device_scales)[MAX_RANKS];

void calls_open(struct device *device)
{
    static uint64_t scales[TYPES][MAX_RANKS];
    for (int type = 0; type < TYPES; type++)
        for (int rank = 0; rank < MAX_RANKS; rank++)
            scales[type][rank] = reference_scale(type, rank);
    device_scales = device->allocate(sizeof scales);
    device->copy_now(device_scales, scales, sizeof scales);
}

void calls_close(struct device *device)
{
    device->release(device_scales, TYPES * sizeof *device_scales);
}

struct call call_shared_out(struct call call, const struct team *team)
{
    if (kind_traits[call.kind].input_by_rank || kind_traits[call.kind].output_by_rank)
        call.count = (call.count + team->size - 1) / team->size;
    return call;
}

static chorale_status make_listed(const struct call *call, const struct team *team, chorale_op op,
                                  const void *send, void *recv)
{
    chorale_comm *comm = team->comms[call->comm];
    chorale_stream stream = team->device->streams[call->stream];
    struct parts in = call_parts(call, team, team->rank, true);
    struct parts out = call_parts(call, team, team->rank, false);
    const size_t *send_offsets = call->stagger ? in.offsets : NULL;
    const size_t *recv_offsets = call->stagger ? out.offsets : NULL;
    if (call->kind == REDUCE_SCATTERV)
        return chorale_reduce_scatterv(send, recv, in.counts, call->type, op, comm, stream);
    if (call->kind == ALLGATHERV)
        return chorale_allgatherv(send, recv, out.counts, recv_offsets, call->type, comm, stream);
    return chorale_alltoallv(send, in.counts, send_offsets, recv, out.counts, recv_offsets,
                             call->type, comm, stream);
}

static chorale_status make_with(const struct call *call, const struct team *team, chorale_op op,
                                const void *send, void *recv)
{
    chorale_comm *comm = team->comms[call->comm];
    chorale_stream stream = team->device->streams[call->stream];
    size_t count = call->count;
    switch (call->kind) {
    case ALLREDUCE:
        return chorale_allreduce(send, recv, count, call->type, op, comm, stream);
    case ALLGATHER:
        return chorale_allgather(send, recv, count, call->type, comm, stream);
    case REDUCE:
        return chorale_reduce(send, recv, count, call->type, op, call->peer, comm, stream);
    case REDUCE_SCATTER:
        return chorale_reduce_scatter(send, recv, count, call->type, op, comm, stream);
    case BROADCAST:
        return chorale_broadcast(send, recv, count, call->type, call->peer, comm, stream);
    case GATHER:
        return chorale_gather(send, recv, count, call->type, call->peer, comm, stream);
    case SCATTER:
        return chorale_scatter(send, recv, count, call->type, call->peer, comm, stream);
    case ALLTOALL:
        return chorale_alltoall(send, recv, count, call->type, comm, stream);
    case BARRIER:
        return chorale_barrier(comm, stream);
    case SEND:
        return chorale_send(send, count, call->type, call->peer, comm, stream);
    case RECV:
        return chorale_recv(recv, count, call->type, call->peer, comm, stream);
    case GROUP_BEGIN:
        return chorale_group_begin();
    case GROUP_END:
        return chorale_group_end();
    case RING:
        die("a ring is several calls, which batch_add() spells out");
    default:
        return make_listed(call, team, op, send, recv);
    }
}

/* A created operator is destroyed at once, which must not affect the call. */
chorale_status call_make(const struct call *call, const struct team *team, const void *input,
                         void *output)
{
    if (call->delay_s > 0)
        sleep_s(call->delay_s);
    if (call->stagger) {
        struct extent extent = call_extent(call, team);
        input = extent.input_bytes ? input : NULL;
        output = extent.output_bytes ? output : NULL;
    }
    chorale_op op = call->op;
    if (op < (chorale_op)PREMUL_HOST)
        return make_with(call, team, op, input, output);
    uint64_t scale = reference_scale(call->type, team->rank);
    if (op == (chorale_op)PREMUL_HOST)
        EXPECT_OK(chorale_op_create_premul_sum(&scale, call->type, CHORALE_SCALAR_HOST, &op));
    else
        EXPECT_OK(chorale_op_create_premul_sum(&device_scales[call->type][team->rank], call->type,
                                               CHORALE_SCALAR_DEVICE, &op));
    chorale_status status = make_with(call, team, op, input, output);
    EXPECT_OK(chorale_op_destroy(op));
    return status;
}

const char *call_describe(const struct call *call)
{
    const struct kind_traits *traits = &kind_traits[call->kind];
    if (call->kind == GROUP_BEGIN || call->kind == GROUP_END)
        return traits->name;

    static char text[192];
    char op[32] = "", peer[32] = "";
    if (traits->reduces)
        snprintf(op, sizeof op, ", %s",
                 chorale_op_name(call->op) ? chorale_op_name(call->op) : "premul");
    if (traits->has_root || call->kind >= SEND)
        snprintf(peer, sizeof peer, ", %s %d", traits->has_root ? "root" : "peer", call->peer);
    snprintf(text, sizeof text, "%s(%zu %s%s%s%s%s%s)", traits->name, call->count,
             chorale_type_name(call->type), op, peer, call->in_place ? ", in place" : "",
             call->stagger ? ", staggered" : "", call->edges ? ", edge values" : "");
    return text;
}
