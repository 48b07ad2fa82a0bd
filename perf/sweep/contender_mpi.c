/* MPI's own collectives. Where it cannot reach GPU memory, they go through pinned host memory. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "perf/sweep/contender.h"
#include "perf/sweep/device.h"
#include "perf/sweep/job.h"

/* Empty unless calls are staged. */
static struct buffers staging;

/* Looked up at run time, because it is an extension that only some MPIs have. */
static bool is_cuda_aware(void)
{
    int (*query)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
    return query && query() == 1;
}

static void open_mpi(const struct options *options, const struct buffers *buffers,
                     char note[NOTE_BYTES])
{
    (void)options;
    const char *path = "host buffers";
    if (device_is_gpu() && job_all(is_cuda_aware())) {
        path = "device buffers (CUDA-aware), never in a graph";
    } else if (device_is_gpu()) {
        path = "staged through pinned host memory (not CUDA-aware), never in a graph";
        staging.bytes = buffers->bytes;
        staging.send = device.allocate_pinned(staging.bytes);
        staging.recv = device.allocate_pinned(staging.bytes);
        job_require(staging.send && staging.recv,
                    "--vs mpi: there is no room for two pinned buffers of %zu bytes; lower -e",
                    staging.bytes);
    }

    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    snprintf(note, NOTE_BYTES, "%.*s, %s", (int)strcspn(version, ",\n"), version, path);
}

static MPI_Datatype mpi_type(const struct call *call)
{
    bool reduces = call->collective->reduces;
    switch (call->type) {
    case CHORALE_INT8:
        return MPI_INT8_T;
    case CHORALE_UINT8:
        return MPI_UINT8_T;
    case CHORALE_INT32:
        return MPI_INT32_T;
    case CHORALE_UINT32:
        return MPI_UINT32_T;
    case CHORALE_INT64:
        return MPI_INT64_T;
    case CHORALE_UINT64:
        return MPI_UINT64_T;
    case CHORALE_FLOAT32:
        return MPI_FLOAT;
    case CHORALE_FLOAT64:
        return MPI_DOUBLE;
    case CHORALE_FLOAT16:
    case CHORALE_BFLOAT16:
        return reduces ? MPI_DATATYPE_NULL : MPI_UINT16_T;
    case CHORALE_FLOAT8_E4M3:
    case CHORALE_FLOAT8_E5M2:
        return reduces ? MPI_DATATYPE_NULL : MPI_UINT8_T;
    }
    return MPI_DATATYPE_NULL;
}

static MPI_Op mpi_op(chorale_op op)
{
    switch (op) {
    case CHORALE_SUM:
        return MPI_SUM;
    case CHORALE_PROD:
        return MPI_PROD;
    case CHORALE_MAX:
        return MPI_MAX;
    case CHORALE_MIN:
        return MPI_MIN;
    default:
        return MPI_OP_NULL;
    }
}

static bool lacks(const struct call *call)
{
    return !call->collective->mpi || call->count > INT_MAX || mpi_type(call) == MPI_DATATYPE_NULL ||
           mpi_op(call->op) == MPI_OP_NULL;
}

static void call_directly(const struct call *call)
{
    call->collective->mpi(call, mpi_type(call), mpi_op(call->op));
}

static void call_staged(const struct call *call)
{
    size_t part_bytes = call_part_bytes(call);
    struct call on_host = *call;
    call_place(&on_host, &staging, 0);
    device.copy(on_host.send, call->send, (size_t)call_send_parts(call) * part_bytes);
    device.sync(); /* also for the last call's upload, whose source is about to be overwritten */
    call_directly(&on_host);
    device.copy(call->recv, on_host.recv, (size_t)call_recv_parts(call) * part_bytes);
}

static void make_call(const struct call *call)
{
    if (staging.bytes)
        call_staged(call);
    else
        call_directly(call);
}

static void close_mpi(void)
{
    if (!staging.bytes)
        return;
    device.release_pinned(staging.send);
    device.release_pinned(staging.recv);
}

const struct contender contender_mpi = {
    .name = "mpi",
    .open = open_mpi,
    .call = make_call,
    .lacks = lacks,
    .close = close_mpi,
};
