/* NCCL, opened at run time, with its default configuration and the caller's NCCL_* variables. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

#include "collectives/frontends/nccl/abi.h"
#include "perf/sweep/contender.h"
#include "perf/sweep/device.h"
#include "perf/sweep/pattern.h"

#define FP8_VERSION 22400
#define FP8_REDUCTION_ARCH 90
#define WINDOW_SYMMETRIC 1

/* Each function, and the lowest value of -R that needs it. */
#define NCCL_FUNCTIONS(X) \
    X(GetVersion, 0) \
    X(GetUniqueId, 0) \
    X(GetErrorString, 0) \
    X(GetLastError, 0) \
    X(CommInitRank, 0) \
    X(CommGetAsyncError, 0) \
    X(CommAbort, 0) \
    X(CommDestroy, 0) \
    X(GroupStart, 0) \
    X(GroupEnd, 0) \
    X(AllReduce, 0) \
    X(Reduce, 0) \
    X(ReduceScatter, 0) \
    X(AllGather, 0) \
    X(Broadcast, 0) \
    X(Send, 0) \
    X(Recv, 0) \
    X(RedOpCreatePreMulSum, 0) \
    X(RedOpDestroy, 0) \
    X(MemAlloc, 1) \
    X(MemFree, 1) \
    X(CommRegister, 1) \
    X(CommDeregister, 1) \
    X(CommWindowRegister, 2)

static struct {
#define NCCL_FIELD(name, registers) __typeof__(nccl##name) *(name);
    NCCL_FUNCTIONS(NCCL_FIELD)
#undef NCCL_FIELD
} nccl;

static int version;
static ncclComm_t comms[MAX_LOCAL_RANKS];
static void *handles[2 * MAX_LOCAL_RANKS];

static void require(ncclResult_t status, const char *action)
{
    if (status != ncclSuccess)
        job_die("NCCL, %s: %s: %s", action, nccl.GetErrorString(status),
                nccl.GetLastError(comms[0]));
}

/* Collective. The library stays loaded, because its threads may outlive the communicators. */
static void load(const struct options *options)
{
    static const struct {
        const char *name;
        int registers;
        void *slot;
    } functions[] = {
#define NCCL_ROW(name, registers) {"nccl" #name, registers, &nccl.name},
        NCCL_FUNCTIONS(NCCL_ROW)
#undef NCCL_ROW
    };
    static const char *const releases[] = {"2.13", "2.19", "2.27"};
    if (version)
        return;
    job_require(device_is_gpu(), "--vs nccl needs GPU ranks");
    void *handle = dlopen(options->nccl_lib, RTLD_NOW | RTLD_LOCAL);
    job_require(handle, "--vs nccl: %s; name the library with --nccl-lib", handle ? "" : dlerror());
    for (size_t i = 0; i < LENGTH(functions); i++) {
        void *function = *(void **)functions[i].slot = dlsym(handle, functions[i].name);
        job_require(function || functions[i].registers > options->registers,
                    "--vs nccl: the library has no %s; it must be NCCL %s or later",
                    functions[i].name, releases[options->registers]);
    }
    require(nccl.GetVersion(&version), "reading the version");
}

/* NCCL registers only memory from its own allocator, while Chorale registers any. */
static void *allocate(const struct options *options, int local, size_t bytes)
{
    (void)local;
    void *memory = NULL;
    load(options);
    return nccl.MemAlloc(&memory, bytes) == ncclSuccess ? memory : NULL;
}

static void release(void *memory)
{
    require(nccl.MemFree(memory), "freeing memory");
}

static void begin_group(void)
{
    require(nccl.GroupStart(), "starting a group");
}

static void end_group(void)
{
    require(nccl.GroupEnd(), "ending a group");
}

static void register_buffers(const struct buffers *buffers, bool as_windows)
{
    static ncclWindow_t windows[2 * MAX_LOCAL_RANKS];
    begin_group();
    for (int i = 0; i < 2 * job.locals; i++) {
        const struct buffers *own = &buffers[i / 2];
        void *buffer = i % 2 ? own->recv : own->send;
        require(as_windows ? nccl.CommWindowRegister(comms[i / 2], buffer, own->bytes, &windows[i],
                                                     WINDOW_SYMMETRIC)
                           : nccl.CommRegister(comms[i / 2], buffer, own->bytes, &handles[i]),
                "registering a buffer");
    }
    end_group();
}

static void open_comms(const struct options *options, const struct buffers *buffers,
                       char description[DESCRIPTION_BYTES])
{
    static const char *const registration_names[] = {"", ", registered", ", symmetric windows"};
    ncclUniqueId id = {{0}};
    if (job.process == 0)
        require(nccl.GetUniqueId(&id), "making an id");
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    begin_group();
    for (int local = 0; local < job.locals; local++) {
        device.select(local);
        require(nccl.CommInitRank(&comms[local], job.size, id, job_rank(local)),
                "making a communicator");
    }
    end_group();
    if (options->registers)
        register_buffers(buffers, options->registers == 2);

    Dl_info found;
    bool has_path = dladdr((void *)nccl.GetVersion, &found) != 0;
    snprintf(description, DESCRIPTION_BYTES, "NCCL %d.%d.%d%s, %s", version / 10000,
             version / 100 % 100, version % 100, registration_names[options->registers],
             has_path ? found.dli_fname : options->nccl_lib);
}

/* Builds the other collectives from sends and receives in a group, as nccl-tests does. */
static ncclResult_t exchange(const struct call *c, ncclComm_t comm)
{
    enum collective_id id = c->collective->id;
    ncclDataType_t type = (ncclDataType_t)c->type;
    begin_group();
    for (int peer = 0; peer < job.size; peer++) {
        struct part out = call_send_part(c, peer), in = call_recv_part(c, peer);
        bool sends = id >= SENDRECV ? peer == call_peer(c, true)
                     : id == GATHER ? peer == c->root
                                    : id != SCATTER || c->rank == c->root;
        bool receives = id >= SENDRECV  ? peer == call_peer(c, false)
                        : id == SCATTER ? peer == c->root
                                        : id != GATHER || c->rank == c->root;
        if (sends)
            require(nccl.Send(out.address, out.count, type, peer, comm, c->stream), "sending");
        if (receives)
            require(nccl.Recv(in.address, in.count, type, peer, comm, c->stream), "receiving");
    }
    return nccl.GroupEnd();
}

static ncclResult_t call_with(const struct call *c, ncclRedOp_t op, ncclComm_t comm)
{
    ncclDataType_t type = (ncclDataType_t)c->type;
    switch (c->collective->id) {
    case ALLREDUCE:
        return nccl.AllReduce(c->send, c->recv, c->count, type, op, comm, c->stream);
    case REDUCE:
        return nccl.Reduce(c->send, c->recv, c->count, type, op, c->root, comm, c->stream);
    case REDUCE_SCATTER:
        return nccl.ReduceScatter(c->send, c->recv, c->count, type, op, comm, c->stream);
    case ALLGATHER:
        return nccl.AllGather(c->send, c->recv, c->count, type, comm, c->stream);
    case BROADCAST:
        return nccl.Broadcast(c->send, c->recv, c->count, type, c->root, comm, c->stream);
    default:
        return exchange(c, comm);
    }
}

static void make_call(const struct call *call)
{
    ncclComm_t comm = comms[call->local];
    ncclRedOp_t op = (ncclRedOp_t)call->op;
    if (call->op == OP_MULSUM) {
        uint64_t scalar = pattern_scalar(call->type, call->rank);
        require(nccl.RedOpCreatePreMulSum(&op, &scalar, (ncclDataType_t)call->type,
                                          ncclScalarHostImmediate, comm),
                "creating an operator");
    }
    require(call_with(call, op, comm), call->collective->name);
    if (call->op == OP_MULSUM)
        require(nccl.RedOpDestroy(op, comm), "destroying an operator");
}

static bool lacks(const struct call *call)
{
    const struct collective *collective = call->collective;
    bool is_alltoall = collective->send_part_per_rank && collective->recv_part_per_rank;
    if (collective->id == REDUCE_SCATTERV || collective->id == BARRIER || op_is_bitwise(call->op) ||
        (is_alltoall && call->in_place))
        return true;
    if (call->type == CHORALE_FLOAT8_E4M3 || call->type == CHORALE_FLOAT8_E5M2)
        return version < FP8_VERSION ||
               (collective->reduces && local_ranks[0].arch < FP8_REDUCTION_ARCH);
    return false;
}

/* NCCL averages by multiplying with a rounded reciprocal. */
static bool is_unchecked(const struct call *call)
{
    return call->op == CHORALE_AVG;
}

static void poll_comm(int local)
{
    ncclResult_t failure = ncclSuccess;
    require(nccl.CommGetAsyncError(comms[local], &failure), "asking for errors");
    require(failure, "running");
}

static void abort_comms(void)
{
    for (int local = 0; local < job.locals; local++)
        if (comms[local])
            nccl.CommAbort(comms[local]);
}

static void close_comms(void)
{
    /* Deregistering talks to the peers, so it comes before any of them has gone. */
    for (int i = 0; i < 2 * job.locals; i++)
        if (handles[i])
            require(nccl.CommDeregister(comms[i / 2], handles[i]), "deregistering a buffer");
    MPI_Barrier(MPI_COMM_WORLD);
    begin_group();
    for (int local = 0; local < job.locals; local++) {
        ncclComm_t closing = comms[local];
        comms[local] = NULL;
        require(nccl.CommDestroy(closing), "destroying the communicator");
    }
    end_group();
}

const struct contender contender_nccl = {
    .name = "nccl",
    .can_be_captured = true,
    .has_start_up = true,
    .load = load,
    .open = open_comms,
    .call = make_call,
    .allocate = allocate,
    .release = release,
    .begin_group = begin_group,
    .end_group = end_group,
    .lacks = lacks,
    .is_unchecked = is_unchecked,
    .poll = poll_comm,
    .abort = abort_comms,
    .close = close_comms,
};

static void require_nccl(const struct options *options)
{
    bool has_nccl = false;
    for (int i = 0; i < options->contender_count; i++)
        has_nccl |= options->contenders[i] == &contender_nccl;
    job_require(has_nccl, "nccl_eager uses the communicators of nccl, so --vs must name both");
}

const struct contender contender_nccl_eager = {
    .name = "nccl_eager",
    .description = "NCCL, never in a graph",
    .load = require_nccl,
    .call = make_call,
    .begin_group = begin_group,
    .end_group = end_group,
    .lacks = lacks,
    .is_unchecked = is_unchecked,
    .poll = poll_comm,
};
