/* Chorale as a contender, and its variants odd, shifted and eager. */
#include <stdio.h>
#include <string.h>

#include "perf/sweep/comms.h"
#include "perf/sweep/contender.h"
#include "perf/sweep/device.h"
#include "perf/sweep/pattern.h"

static void begin_group(void)
{
    comms_require(chorale_group_begin());
}

static void end_group(void)
{
    comms_require(chorale_group_end());
}

/* Waits until the peers have mapped the buffer, so that no timed call is staged meanwhile. */
static bool register_buffer(void *buffer, size_t bytes, chorale_comm *comm)
{
    chorale_registration *registration;
    comms_require(chorale_mem_register(buffer, bytes, comm, &registration));
    chorale_status status = chorale_registration_wait(registration);
    comms_require(status == CHORALE_ERR_UNAVAILABLE ? CHORALE_OK : status);
    return status == CHORALE_OK;
}

size_t contender_chorale_gpu_bytes(int local)
{
    size_t bytes = 0;
    comms_require(chorale_comm_gpu_bytes(comms[local], &bytes));
    return bytes;
}

static void open_comms(const struct options *options, const struct buffers *buffers,
                       char description[DESCRIPTION_BYTES])
{
    comms_open((chorale_config)CHORALE_CONFIG_INIT);
    bool is_shared = true;
    for (int local = 0; options->registers && local < job.locals; local++) {
        is_shared &= register_buffer(buffers[local].send, buffers[local].bytes, comms[local]);
        is_shared &= register_buffer(buffers[local].recv, buffers[local].bytes, comms[local]);
    }
    int version = chorale_version();
    snprintf(description, DESCRIPTION_BYTES, "Chorale %d.%d.%d%s", version / 10000,
             version / 100 % 100, version % 100,
             !options->registers  ? ""
             : job_all(is_shared) ? ", registered"
                                  : ", registered but staged");
    size_t gpu_bytes = contender_chorale_gpu_bytes(0), used = strlen(description);
    if (gpu_bytes)
        snprintf(description + used, DESCRIPTION_BYTES - used, " (%.1f MiB of GPU memory)",
                 (double)gpu_bytes / (1 << 20));
}

static void *allocate(const struct options *options, int local, size_t bytes)
{
    (void)options;
    void *memory;
    chorale_mem_alloc(device_is_gpu() ? CHORALE_MEM_DEVICE : CHORALE_MEM_HOST,
                      local_ranks[local].ordinal, bytes, &memory);
    return memory;
}

static void release(void *memory)
{
    comms_require(chorale_mem_free(memory));
}

static chorale_status shift(const struct call *c, chorale_comm *comm)
{
    int to = call_peer(c, true), from = call_peer(c, false);
    begin_group();
    if (to >= 0)
        comms_require(chorale_send(c->send, c->count, c->type, to, comm, c->stream));
    if (from >= 0)
        comms_require(chorale_recv(c->recv, c->count, c->type, from, comm, c->stream));
    return chorale_group_end();
}

static chorale_status call_with(const struct call *c, chorale_op op)
{
    chorale_comm *comm = comms[c->local];
    switch (c->collective->id) {
    case ALLREDUCE:
        return chorale_allreduce(c->send, c->recv, c->count, c->type, op, comm, c->stream);
    case REDUCE:
        return chorale_reduce(c->send, c->recv, c->count, c->type, op, c->root, comm, c->stream);
    case REDUCE_SCATTER:
        return chorale_reduce_scatter(c->send, c->recv, c->count, c->type, op, comm, c->stream);
    case REDUCE_SCATTERV:
        return chorale_reduce_scatterv(c->send, c->recv, c->counts, c->type, op, comm, c->stream);
    case ALLGATHER:
        return chorale_allgather(c->send, c->recv, c->count, c->type, comm, c->stream);
    case ALLGATHERV:
        return chorale_allgatherv(c->send, c->recv, c->counts, NULL, c->type, comm, c->stream);
    case BROADCAST:
        return chorale_broadcast(c->send, c->recv, c->count, c->type, c->root, comm, c->stream);
    case GATHER:
        return chorale_gather(c->send, c->recv, c->count, c->type, c->root, comm, c->stream);
    case SCATTER:
        return chorale_scatter(c->send, c->recv, c->count, c->type, c->root, comm, c->stream);
    case ALLTOALL:
        return chorale_alltoall(c->send, c->recv, c->count, c->type, comm, c->stream);
    case ALLTOALLV:
        return chorale_alltoallv(c->send, c->counts, NULL, c->recv, c->counts, NULL, c->type, comm,
                                 c->stream);
    case BARRIER:
        return chorale_barrier(comm, c->stream);
    default:
        return shift(c, comm);
    }
}

static void make_call(const struct call *call)
{
    chorale_op op = (chorale_op)call->op;
    if (call->op == OP_MULSUM) {
        uint64_t scalar = pattern_scalar(call->type, call->rank);
        comms_require(chorale_op_create_premul_sum(&scalar, call->type, CHORALE_SCALAR_HOST, &op));
    }
    comms_require(call_with(call, op));
    if (call->op == OP_MULSUM)
        comms_require(chorale_op_destroy(op));
}

static void poll_comm(int local)
{
    comms_require(chorale_comm_status(comms[local]));
}

void contender_chorale_transports(int local, char *list, size_t list_bytes)
{
    const char *seen[16];
    size_t count = 0;
    snprintf(list, list_bytes, "self");
    for (int peer = 0; peer < job.size && count < LENGTH(seen); peer++) {
        if (peer == job_rank(local))
            continue;
        comms_require(chorale_comm_transport(comms[local], peer, &seen[count]));
        size_t first = 0;
        while (strcmp(seen[first], seen[count]) != 0)
            first++;
        if (first < count)
            continue;
        size_t used = count ? strlen(list) : 0;
        snprintf(list + used, list_bytes - used, "%s%s", count ? "," : "", seen[count]);
        count++;
    }
}

static double predict(const struct call *call)
{
    double seconds = 0;
    begin_group();
    make_call(call);
    comms_require(chorale_group_estimate(&seconds));
    comms_require(chorale_group_discard());
    return seconds;
}

#define CALLS \
    .call = make_call, .begin_group = begin_group, .end_group = end_group, .poll = poll_comm

const struct contender contender_chorale = {
    .name = "chorale",
    .can_be_captured = true,
    .has_start_up = true,
    .open = open_comms,
    CALLS,
    .allocate = allocate,
    .release = release,
    .abort = comms_revoke,
    .close = comms_close,
};

static void add_element(struct call *call)
{
    call->count += call->collective->id != BARRIER;
}

static void skip_element(struct call *call)
{
    call->shift_bytes = chorale_type_bytes(call->type);
}

const struct contender contender_odd = {
    .name = "odd",
    .description = "Chorale, with one element more in each part",
    .can_be_captured = true,
    .vary = add_element,
    CALLS,
};

const struct contender contender_shifted = {
    .name = "shifted",
    .description = "Chorale, with both buffers one element further on",
    .can_be_captured = true,
    .vary = skip_element,
    CALLS,
};

const struct contender contender_eager = {
    .name = "eager",
    .description = "Chorale, never in a graph",
    CALLS,
};

const struct contender contender_model = {
    .name = "model",
    .description = "the time that Chorale's cost model predicts",
    .predict = predict,
};
