/* NCCL, opened at run time, with its default configuration and whatever NCCL_* variables are set.
 */
#include <dlfcn.h>
#include <stdio.h>

#include "perf/sweep/contender.h"
#include "perf/sweep/device.h"
#include "perf/sweep/job.h"
#include "perf/sweep/options.h"

#define FP8_VERSION 22400
#define FP8_REDUCTION_ARCH 90

static struct nccl nccl;

static struct {
    int version;
    nccl_status (*get_version)(int *);
    nccl_status (*get_unique_id)(nccl_id *);
    nccl_status (*comm_init_rank)(nccl_comm *, int, nccl_id, int);
    nccl_status (*comm_get_async_error)(nccl_comm, nccl_status *);
    nccl_status (*comm_abort)(nccl_comm);
    nccl_status (*comm_destroy)(nccl_comm);
    const char *(*get_error_string)(nccl_status);
    const char *(*get_last_error)(nccl_comm);
} library;

static void require(nccl_status status, const char *action)
{
    if (status != NCCL_OK)
        job_die("NCCL, %s: %s: %s", action, library.get_error_string(status),
                library.get_last_error(nccl.comm));
}

static void *find(void *handle, const char *name)
{
    void *address = dlsym(handle, name);
    job_require(address, "--vs nccl: the library has no %s; it must be NCCL 2.13 or later", name);
    return address;
}

#define BIND(pointer, handle, name) ((pointer) = (__typeof__(pointer))find(handle, name))

/* The library stays loaded, because its threads may outlive the communicator. */
static void load(const char *path, const struct collective *collective)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    job_require(handle, "--vs nccl: %s; name the library with --nccl-lib", handle ? "" : dlerror());
    BIND(library.get_version, handle, "ncclGetVersion");
    BIND(library.get_unique_id, handle, "ncclGetUniqueId");
    BIND(library.comm_init_rank, handle, "ncclCommInitRank");
    BIND(library.comm_get_async_error, handle, "ncclCommGetAsyncError");
    BIND(library.comm_abort, handle, "ncclCommAbort");
    BIND(library.comm_destroy, handle, "ncclCommDestroy");
    BIND(library.get_error_string, handle, "ncclGetErrorString");
    BIND(library.get_last_error, handle, "ncclGetLastError");
    BIND(nccl.send, handle, "ncclSend");
    BIND(nccl.recv, handle, "ncclRecv");
    BIND(nccl.group_start, handle, "ncclGroupStart");
    BIND(nccl.group_end, handle, "ncclGroupEnd");
    if (collective->nccl_function)
        nccl.function = (void (*)(void))dlsym(handle, collective->nccl_function);
}

static void open_comm(const struct options *options, const struct buffers *buffers,
                      char note[NOTE_BYTES])
{
    (void)buffers;
    job_require(device_is_gpu(), "--vs nccl needs GPU ranks");
    load(options->nccl_lib, options->collective);
    require(library.get_version(&library.version), "reading the version");

    nccl_id id = {{0}};
    if (job.rank == 0)
        require(library.get_unique_id(&id), "making an id");
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    nccl_comm comm = NULL;
    require(library.comm_init_rank(&comm, job.size, id, job.rank), "making a communicator");
    nccl.comm = comm;

    Dl_info found;
    bool has_path = dladdr((void *)library.get_version, &found) != 0;
    snprintf(note, NOTE_BYTES, "NCCL %d.%d.%d, %s", library.version / 10000,
             library.version / 100 % 100, library.version % 100,
             has_path ? found.dli_fname : options->nccl_lib);
}

static void make_call(const struct call *call)
{
    require(call->collective->nccl(call, &nccl), call->collective->name);
}

static bool lacks(const struct call *call)
{
    const struct collective *collective = call->collective;
    if (!collective->nccl || (collective->nccl_function && !nccl.function))
        return true;
    if (call->type == CHORALE_FLOAT8_E4M3 || call->type == CHORALE_FLOAT8_E5M2)
        return library.version < FP8_VERSION ||
               (collective->reduces && device.arch < FP8_REDUCTION_ARCH);
    return false;
}

/* NCCL averages by multiplying with a rounded reciprocal. */
static bool is_unchecked(const struct call *call)
{
    return call->op == CHORALE_AVG;
}

static void poll_comm(void)
{
    nccl_status failure = NCCL_OK;
    require(library.comm_get_async_error(nccl.comm, &failure), "asking for errors");
    require(failure, "running");
}

static void abort_comm(void)
{
    if (nccl.comm)
        library.comm_abort(nccl.comm);
}

static void close_comm(void)
{
    nccl_comm closing = nccl.comm;
    nccl.comm = NULL;
    require(library.comm_destroy(closing), "destroying the communicator");
}

const struct contender contender_nccl = {
    .name = "nccl",
    .can_be_captured = true,
    .open = open_comm,
    .call = make_call,
    .lacks = lacks,
    .is_unchecked = is_unchecked,
    .poll = poll_comm,
    .abort = abort_comm,
    .close = close_comm,
};
