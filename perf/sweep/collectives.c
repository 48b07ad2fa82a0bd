#include "perf/sweep/collectives.h"

#include "perf/sweep/job.h"

static const void *mpi_send_buffer(const struct call *call)
{
    return call->in_place ? MPI_IN_PLACE : call->send;
}

/* ---- allreduce ---- */

static struct origin allreduce_origin(const struct call *call, int part)
{
    (void)call;
    return (struct origin){ORIGIN_REDUCED, part};
}

static double allreduce_bus_factor(int ranks)
{
    return 2.0 * (ranks - 1) / ranks;
}

static chorale_status allreduce_chorale(const struct call *call, chorale_comm *comm)
{
    return chorale_allreduce(call->send, call->recv, call->count, call->type, call->op, comm,
                             call->stream);
}

static void allreduce_mpi(const struct call *call, MPI_Datatype type, MPI_Op op)
{
    MPI_Allreduce(mpi_send_buffer(call), call->recv, (int)call->count, type, op, MPI_COMM_WORLD);
}

static nccl_status allreduce_nccl(const struct call *call, const struct nccl *nccl)
{
    typedef nccl_status function(const void *, void *, size_t, nccl_type, nccl_op, nccl_comm,
                                 chorale_stream);
    return ((function *)nccl->function)(call->send, call->recv, call->count, call->type, call->op,
                                        nccl->comm, call->stream);
}

/* ---- allgather ---- */

static struct origin allgather_origin(const struct call *call, int part)
{
    (void)call;
    return (struct origin){part, 0};
}

static double allgather_bus_factor(int ranks)
{
    return (ranks - 1.0) / ranks;
}

static chorale_status allgather_chorale(const struct call *call, chorale_comm *comm)
{
    return chorale_allgather(call->send, call->recv, call->count, call->type, comm, call->stream);
}

static void allgather_mpi(const struct call *call, MPI_Datatype type, MPI_Op op)
{
    (void)op;
    int count = (int)call->count;
    MPI_Allgather(mpi_send_buffer(call), count, type, call->recv, count, type, MPI_COMM_WORLD);
}

static nccl_status allgather_nccl(const struct call *call, const struct nccl *nccl)
{
    typedef nccl_status function(const void *, void *, size_t, nccl_type, nccl_comm,
                                 chorale_stream);
    return ((function *)nccl->function)(call->send, call->recv, call->count, call->type, nccl->comm,
                                        call->stream);
}

/* ---- sendrecv: a shift around the ring ---- */

static int left(void)
{
    return (job.rank + job.size - 1) % job.size;
}

static int right(void)
{
    return (job.rank + 1) % job.size;
}

static struct origin sendrecv_origin(const struct call *call, int part)
{
    (void)call;
    return (struct origin){left(), part};
}

static double sendrecv_bus_factor(int ranks)
{
    (void)ranks;
    return 1;
}

static chorale_status sendrecv_chorale(const struct call *call, chorale_comm *comm)
{
    chorale_status status = chorale_group_begin();
    if (status == CHORALE_OK)
        status = chorale_send(call->send, call->count, call->type, right(), comm, call->stream);
    if (status == CHORALE_OK)
        status = chorale_recv(call->recv, call->count, call->type, left(), comm, call->stream);
    return status == CHORALE_OK ? chorale_group_end() : status;
}

static void sendrecv_mpi(const struct call *call, MPI_Datatype type, MPI_Op op)
{
    (void)op;
    int count = (int)call->count;
    MPI_Sendrecv(call->send, count, type, right(), 0, call->recv, count, type, left(), 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static nccl_status sendrecv_nccl(const struct call *call, const struct nccl *nccl)
{
    nccl_status status = nccl->group_start();
    if (status == NCCL_OK)
        status = nccl->send(call->send, call->count, call->type, right(), nccl->comm, call->stream);
    if (status == NCCL_OK)
        status = nccl->recv(call->recv, call->count, call->type, left(), nccl->comm, call->stream);
    return status == NCCL_OK ? nccl->group_end() : status;
}

const struct collective collectives[] = {
    {
        .name = "allreduce",
        .reduces = true,
        .has_in_place = true,
        .origin = allreduce_origin,
        .bus_factor = allreduce_bus_factor,
        .chorale = allreduce_chorale,
        .mpi = allreduce_mpi,
        .nccl = allreduce_nccl,
        .nccl_function = "ncclAllReduce",
    },
    {
        .name = "allgather",
        .has_in_place = true,
        .recv_part_per_rank = true,
        .origin = allgather_origin,
        .bus_factor = allgather_bus_factor,
        .chorale = allgather_chorale,
        .mpi = allgather_mpi,
        .nccl = allgather_nccl,
        .nccl_function = "ncclAllGather",
    },
    {
        .name = "sendrecv",
        .origin = sendrecv_origin,
        .bus_factor = sendrecv_bus_factor,
        .chorale = sendrecv_chorale,
        .mpi = sendrecv_mpi,
        .nccl = sendrecv_nccl,
    },
};

const size_t collective_count = LENGTH(collectives);
