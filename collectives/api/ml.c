/* The entry points of chorale_ml.h. They check their arguments, and hand over to the group. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "collectives/api/checks.h"
#include "collectives/comm/group.h"
#include "lib/names.h"
#include "lib/trace.h"

#define MAX_BUFFERS 6

/* So that a kernel can have a block for each row, and for each part of one. */
#define MAX_ELEMENTS ((uint64_t)1 << 40)

struct buffer {
    const char *name;
    size_t field; /* where struct compound has its address */
    chorale_type type;
    uint64_t count;
    bool is_written;
};

#define READS(name, field, type, count) \
    { \
        name, offsetof(struct compound, field), type, count, false \
    }
#define WRITES(name, field, type, count) \
    { \
        name, offsetof(struct compound, field), type, count, true \
    }

/* One call, as its entry point describes it. */
struct described_call {
    const char *function;
    struct call call;
    struct compound compound;
    struct buffer buffers[MAX_BUFFERS];
};

static char *address_of(const struct described_call *described, const struct buffer *buffer)
{
    char *address;
    memcpy(&address, (const char *)&described->compound + buffer->field, sizeof address);
    return address;
}

static uint64_t bytes_of(const struct buffer *buffer)
{
    return buffer->count * chorale_type_bytes(buffer->type);
}

static chorale_status check_at_most(const char *function, const char *name, uint64_t value,
                                    uint64_t most)
{
    return value <= most ? CHORALE_OK
                         : fail(CHORALE_ERR_ARGUMENT, "%s: %s is %zu, but may be at most %zu",
                                function, name, (size_t)value, (size_t)most);
}

static chorale_status check_rows(const struct described_call *described, const char *name,
                                 uint64_t rows)
{
    const struct compound *compound = &described->compound;
    const uint64_t most =
        min_u64(MAX_ROWS_TIMES_TOP_K, MAX_ELEMENTS / 2 / max_u64(compound->width, 1));
    return check_at_most(described->function, name, rows, most / max_u64(compound->top_k, 1));
}

static chorale_status check_widens(const struct described_call *described, bool takes_fp8)
{
    const chorale_type type = described->compound.type;
    if (type == CHORALE_FLOAT32 ||
        (type_is_narrow(type) && (takes_fp8 || chorale_type_bytes(type) > 1)))
        return CHORALE_OK;
    return fail(CHORALE_ERR_ARGUMENT, "%s: type is %s, but must be %sfloat16, bfloat16 or float32",
                described->function, chorale_type_name(type), takes_fp8 ? "an fp8 type, " : "");
}

static chorale_status check_sum(const struct described_call *described)
{
    const struct call *call = &described->call;
    if (call->op != CHORALE_SUM && call->op != CHORALE_AVG)
        return fail(CHORALE_ERR_ARGUMENT, "%s: op must be CHORALE_SUM or CHORALE_AVG",
                    described->function);
    const uint64_t most =
        MAX_ELEMENTS / (call->collective == REDUCE_SCATTER ? described->compound.size : 1);
    chorale_status status = check_widens(described, true);
    return status == CHORALE_OK ? check_at_most(described->function, "count", call->count, most)
                                : status;
}

static chorale_status check_norm(const struct described_call *described)
{
    const struct compound *compound = &described->compound;
    if (!(compound->epsilon >= 0) || isinf(compound->epsilon))
        return fail(CHORALE_ERR_ARGUMENT, "%s: epsilon is %g, but must be finite and not negative",
                    described->function, compound->epsilon);
    chorale_status status = check_widens(described, false);
    if (status == CHORALE_OK)
        status =
            check_at_most(described->function, "width", compound->width, CHORALE_MAX_NORM_WIDTH);
    return status == CHORALE_OK ? check_rows(described, "rows", compound->rows) : status;
}

static chorale_status check_from_one(const char *function, const char *name, int value, int most)
{
    return value >= 1 && value <= most
               ? CHORALE_OK
               : fail(CHORALE_ERR_ARGUMENT, "%s: %s is %d, but must be from 1 to %d", function,
                      name, value, most);
}

static chorale_status check_exchange(const struct described_call *described,
                                     const chorale_comm *comm)
{
    const char *function = described->function;
    const struct compound *compound = &described->compound;
    const bool is_routed = compound->kind != COMPOUND_DYNAMIC;
    if (comm->executor->needs_sizes)
        return fail(
            CHORALE_ERR_USAGE,
            "%s: copy_engine needs a call's sizes before it runs; run ranks that share a GPU "
            "under MPS, or set CHORALE_TRANSPORT=^copy_engine",
            function);
    chorale_status status =
        compound->kind == COMPOUND_COMBINE ? check_widens(described, true) : CHORALE_OK;
    if (status == CHORALE_OK && is_routed)
        status = check_from_one(function, "routing->experts", (int)compound->experts,
                                CHORALE_MAX_EXPERTS);
    if (status == CHORALE_OK && is_routed)
        status =
            check_from_one(function, "routing->top_k", (int)compound->top_k, CHORALE_MAX_TOP_K);
    if (status == CHORALE_OK)
        status = check_at_most(function, "width", compound->width, INT32_MAX);
    if (status == CHORALE_OK)
        status =
            check_rows(described, is_routed ? "routing->tokens" : "send_capacity", compound->rows);
    if (status == CHORALE_OK)
        status = check_rows(described, is_routed ? "routing->capacity" : "recv_capacity",
                            compound->capacity);
    return status;
}

/* The first two buffers are `send` and `recv`. */
static chorale_status check_overlaps(const struct described_call *described,
                                     const struct buffer *buffer)
{
    const uintptr_t start = (uintptr_t)address_of(described, buffer);
    for (const struct buffer *other = described->buffers; other < buffer; other++) {
        const uintptr_t others = (uintptr_t)address_of(described, other);
        const bool is_in_place = described->compound.kind == COMPOUND_RMS_NORM &&
                                 buffer == described->buffers + 1 && start == others;
        if (other->count && (buffer->is_written || other->is_written) && !is_in_place &&
            start < others + bytes_of(other) && others < start + bytes_of(buffer))
            return fail(CHORALE_ERR_ARGUMENT, "%s: %s and %s overlap", described->function,
                        other->name, buffer->name);
    }
    return CHORALE_OK;
}

static chorale_status check_buffers(struct described_call *described, chorale_comm *comm)
{
    chorale_status status = CHORALE_OK;
    for (const struct buffer *each = described->buffers;
         each < described->buffers + MAX_BUFFERS && status == CHORALE_OK; each++) {
        if (!each->count)
            continue;
        const struct arg_check check = {described->function, comm, each->type,
                                        described->call.stream};
        bool bounces = false;
        status = check_buffer(&check, each->name, address_of(described, each), 0, &bounces);
        if (status == CHORALE_OK)
            status = check_overlaps(described, each);
        if (status == CHORALE_OK && bounces)
            status = bounce_add_field(&described->call.bounce, address_of(described, each),
                                      bytes_of(each), each->is_written, each->field);
    }
    return status;
}

static chorale_status check(struct described_call *described, chorale_type type, chorale_comm *comm)
{
    struct compound *compound = &described->compound;
    chorale_status status =
        check_common(&(struct arg_check){described->function, comm, type, described->call.stream});
    compound->type = (uint8_t)type;
    compound->element_bytes = (uint8_t)chorale_type_bytes(type);
    compound->rank = comm->ctx.job.rank;
    compound->size = comm->ctx.job.size;
    if (status == CHORALE_OK)
        status = compound->kind == COMPOUND_TO_FLOAT32 ? check_sum(described)
                 : compound->kind == COMPOUND_RMS_NORM ? check_norm(described)
                                                       : check_exchange(described, comm);
    return status == CHORALE_OK ? check_buffers(described, comm) : status;
}

static chorale_status submit(struct described_call *described, chorale_type type,
                             chorale_comm *comm)
{
    struct call *call = &described->call;
    chorale_status status = check(described, type, comm);
    if (status == CHORALE_OK && !(call->compound = malloc(sizeof *call->compound)))
        status = job_fail(&comm->ctx.job, fail_memory("a call"));
    if (!call->compound) {
        call_release(call);
        return group_refuse_call(comm, call->stream, status);
    }
    *call->compound = described->compound;
    trace_begin(described->function);
    status = group_add_call(comm, call);
    trace_end();
    return status;
}

static chorale_status sum(const char *function, struct call call, struct compound compound,
                          chorale_type type, chorale_comm *comm)
{
    chorale_status status = comm_check_active(function, comm);
    if (status != CHORALE_OK)
        return status;
    call.type = CHORALE_FLOAT32;
    compound.kind = COMPOUND_TO_FLOAT32;
    compound.capacity = call.count;
    compound.rows = call.count * (call.collective == REDUCE_SCATTER ? comm->ctx.job.size : 1);
    return submit(&(struct described_call){function,
                                           call,
                                           compound,
                                           {READS("send", send, type, compound.rows),
                                            WRITES("recv", recv, CHORALE_FLOAT32, call.count)}},
                  type, comm);
}

#define BUFFERS .send = (char *)send, .recv = (char *)recv

chorale_status chorale_allreduce_to_float32(const void *send, float *recv, size_t count,
                                            chorale_type type, chorale_op op, int accumulates,
                                            chorale_comm *comm, chorale_stream stream)
{
    return sum(__func__, (struct call){ALLREDUCE, .op = op, .count = count, .stream = stream},
               (struct compound){BUFFERS, .adds = accumulates}, type, comm);
}

chorale_status chorale_reduce_scatter_to_float32(const void *send, float *recv, size_t count,
                                                 chorale_type type, chorale_op op, int accumulates,
                                                 chorale_comm *comm, chorale_stream stream)
{
    return sum(__func__, (struct call){REDUCE_SCATTER, .op = op, .count = count, .stream = stream},
               (struct compound){BUFFERS, .adds = accumulates}, type, comm);
}

chorale_status chorale_allreduce_rms_norm(const void *send, void *recv, void *residual,
                                          const void *weight, size_t rows, size_t width,
                                          float epsilon, chorale_type type, chorale_comm *comm,
                                          chorale_stream stream)
{
    const size_t count = rows * width;
    struct described_call described = {
        __func__,
        {ALLREDUCE, type, CHORALE_SUM, .count = count, .stream = stream},
        {COMPOUND_RMS_NORM, BUFFERS, .residual = residual, .weights = (char *)weight, .rows = rows,
         .width = width, .epsilon = epsilon},
        {READS("send", send, type, count), WRITES("recv", recv, type, count),
         WRITES("residual", residual, type, count),
         READS("weight", weights, type, count ? width : 0)}};
    chorale_status status = comm_check_active(__func__, comm);
    return status == CHORALE_OK ? submit(&described, type, comm) : status;
}

static struct call exchange_of_counts(chorale_stream stream)
{
    return (struct call){ALLTOALL, CHORALE_UINT64, .count = 1, .stream = stream};
}

chorale_status chorale_alltoallv_dynamic(const void *send, const size_t *send_counts,
                                         size_t send_capacity, void *recv, size_t *recv_counts,
                                         size_t recv_capacity, size_t width, chorale_type type,
                                         chorale_comm *comm, chorale_stream stream)
{
    chorale_status status = comm_check_active(__func__, comm);
    if (status != CHORALE_OK)
        return status;
    struct described_call described = {
        __func__,
        exchange_of_counts(stream),
        {COMPOUND_DYNAMIC, BUFFERS, .send_counts = (uint64_t *)send_counts, .rows = send_capacity,
         .capacity = recv_capacity, .width = width},
        {READS("send", send, type, send_capacity * width),
         WRITES("recv", recv, type, recv_capacity * width),
         READS("send_counts", send_counts, CHORALE_UINT64, comm->ctx.job.size),
         WRITES("recv_counts", recv_counts, CHORALE_UINT64, comm->ctx.job.size)}};
    described.compound.recv_counts = recv_counts;
    return submit(&described, type, comm);
}

/* Only a combine has weights, and it reads the routing that a dispatch writes. */
static chorale_status route(const char *function, struct compound compound, chorale_type type,
                            const chorale_routing *routing, chorale_comm *comm,
                            chorale_stream stream)
{
    chorale_status status = comm_check_active(function, comm);
    if (status != CHORALE_OK)
        return status;
    if (!routing)
        return group_refuse_call(comm, stream, refuse_null(function, "routing"));
    compound.experts = (uint32_t)routing->experts;
    compound.top_k = (uint32_t)routing->top_k;
    compound.rows = routing->tokens;
    compound.capacity = routing->capacity;
    compound.token_experts = (int32_t *)routing->token_experts;
    compound.row_experts = routing->row_experts;
    compound.recv_counts = routing->row_counts;
    const bool dispatches = compound.kind == COMPOUND_DISPATCH;
    const uint64_t choices = compound.rows * compound.top_k,
                   entries = compound.capacity * compound.top_k;
    struct described_call described = {
        function,
        exchange_of_counts(stream),
        compound,
        {READS("send", send, type, (dispatches ? compound.rows : entries) * compound.width),
         WRITES("recv", recv, dispatches ? type : CHORALE_FLOAT32,
                (dispatches ? compound.capacity : compound.rows) * compound.width),
         READS("weights", weights, CHORALE_FLOAT32, dispatches ? 0 : choices),
         READS("routing->token_experts", token_experts, CHORALE_INT32, choices),
         {"routing->row_experts", offsetof(struct compound, row_experts), CHORALE_INT32, entries,
          dispatches},
         {"routing->row_counts", offsetof(struct compound, recv_counts), CHORALE_UINT64,
          comm->ctx.job.size, dispatches}}};
    return submit(&described, type, comm);
}

chorale_status chorale_dispatch(const void *send, void *recv, size_t width, chorale_type type,
                                const chorale_routing *routing, chorale_comm *comm,
                                chorale_stream stream)
{
    return route(__func__, (struct compound){COMPOUND_DISPATCH, BUFFERS, .width = width}, type,
                 routing, comm, stream);
}

chorale_status chorale_combine(const void *send, float *recv, const float *weights, size_t width,
                               chorale_type type, const chorale_routing *routing,
                               chorale_comm *comm, chorale_stream stream)
{
    return route(
        __func__,
        (struct compound){COMPOUND_COMBINE, BUFFERS, .weights = (char *)weights, .width = width},
        type, routing, comm, stream);
}
