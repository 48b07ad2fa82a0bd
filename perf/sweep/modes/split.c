#include "perf/sweep/modes/split.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdlib.h>
#include <time.h>

#include "perf/sweep/check.h"
#include "perf/sweep/comms.h"
#include "perf/sweep/device_open.h"
#include "perf/sweep/loop.h"
#include "perf/sweep/usage.h"

#define ALLREDUCE_BYTES 256
#define ALLREDUCE_COUNT (ALLREDUCE_BYTES / sizeof(float))
#define SETTLE_NS 100000000 /* for threads and sockets that end by themselves after a split */

union comm {
    chorale_comm *chorale;
    MPI_Comm mpi;
};

/* ---- The two libraries ---- */

static union comm split_chorale(void)
{
    union comm comm;
    comms_require(chorale_comm_split(comms[0], 0, job.process, NULL, &comm.chorale));
    return comm;
}

static void allreduce_chorale(union comm comm, const struct call *call)
{
    comms_require(chorale_allreduce(call->send, call->recv, call->count, call->type, CHORALE_SUM,
                                    comm.chorale, call->stream));
    comms_require(chorale_comm_sync(comm.chorale));
}

static void destroy_chorale(union comm comm)
{
    comms_require(chorale_comm_destroy(comm.chorale));
}

static union comm split_mpi(void)
{
    union comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, 0, job.process, &comm.mpi);
    return comm;
}

/* On host memory even for GPU ranks, so that it needs no CUDA-aware MPI. */
static void allreduce_mpi(union comm comm, const struct call *call)
{
    (void)call;
    static float send[ALLREDUCE_COUNT], recv[ALLREDUCE_COUNT];
    MPI_Allreduce(send, recv, ALLREDUCE_COUNT, MPI_FLOAT, MPI_SUM, comm.mpi);
}

static void destroy_mpi(union comm comm)
{
    MPI_Comm_free(&comm.mpi);
}

enum { OURS, PEER, LIBRARIES };

static const struct library {
    const char *name;
    union comm (*split)(void); /* gives a duplicate of the communicator of all ranks */
    void (*allreduce)(union comm comm, const struct call *call);
    void (*destroy)(union comm comm);
} libraries[LIBRARIES] = {
    [OURS] = {"chorale", split_chorale, allreduce_chorale, destroy_chorale},
    [PEER] = {"mpi", split_mpi, allreduce_mpi, destroy_mpi},
};

/* ---- Time ---- */

/* A cycle is a split, the call unless it is NULL, and a destroy. */
static void run_cycles(const struct library *library, const struct call *call, int cycles)
{
    for (int i = 0; i < cycles; i++) {
        union comm comm = library->split();
        if (call)
            library->allreduce(comm, call);
        library->destroy(comm);
    }
}

static void print_time_row(const struct options *options, const char *name, const struct call *call)
{
    double seconds[LIBRARIES][MAX_REPEATS];
    for (int round = 0; round < options->repeats; round++) {
        for (int turn = 0; turn < LIBRARIES; turn++) {
            int i = (round + turn) % LIBRARIES; /* neither always goes first */
            job_barrier();
            double start_s = now_s();
            run_cycles(&libraries[i], call, options->iters);
            seconds[i][round] = job_average((now_s() - start_s) / options->iters, options->average);
        }
    }
    double ours_us = 1e6 * median(seconds[OURS], options->repeats);
    double peer_us = 1e6 * median(seconds[PEER], options->repeats);
    if (job.process == 0)
        printf(" %16s %12.2f %12.2f %8.3g\n", name, ours_us, peer_us, peer_us / ours_us);
    fflush(stdout);
}

static void print_times(const struct options *options, const struct call *call)
{
    if (job.process == 0) {
        printf("#\n# Time to make a communicator and destroy it. A ratio is MPI's time over "
               "Chorale's.\n#%16s %12s %12s %8s\n#%16s %12s %12s\n",
               "cycle", libraries[OURS].name, libraries[PEER].name, "ratio", "", "(us)", "(us)");
    }
    print_time_row(options, "split", NULL);
    print_time_row(options, "split+allreduce", call);
}

/* ---- Resources ---- */

static struct usage settled_usage(void)
{
    job_barrier();
    nanosleep(&(struct timespec){.tv_nsec = SETTLE_NS}, NULL);
    struct usage usage = usage_read();
    job_barrier(); /* no rank may start on the next step while another is still reading */
    return usage;
}

static double max_over_ranks(int64_t value)
{
    return job_average((double)value, AVERAGE_MAX);
}

static void print_usage_row(const struct library *library, const char *state,
                            const struct usage *before, const union comm *live, int count)
{
    struct usage now = settled_usage();
    size_t gpu_bytes = 0;
    for (int i = 0; i < count && library == &libraries[OURS]; i++) {
        size_t bytes = 0;
        comms_require(chorale_comm_gpu_bytes(live[i].chorale, &bytes));
        gpu_bytes += bytes;
    }
    double threads = max_over_ranks(now.threads - before->threads);
    double descriptors = max_over_ranks(now.descriptors - before->descriptors);
    double resident_kib = max_over_ranks(now.resident_bytes - before->resident_bytes) / 1024;
    char gpu_kib[32] = "N/A";
    if (library == &libraries[OURS])
        snprintf(gpu_kib, sizeof gpu_kib, "%.0f", max_over_ranks((int64_t)gpu_bytes) / 1024);
    if (job.process == 0)
        printf(" %8s %7s %12.0f %12.0f %12.0f %12s\n", library->name, state, threads, descriptors,
               resident_kib, gpu_kib);
    fflush(stdout);
}

/* Returns this rank's wrong elements. Only Chorale's results are checked. */
static int64_t print_usage(const struct library *library, const struct call *call, int count)
{
    union comm *live = job_calloc((size_t)count, sizeof *live);
    struct usage before = settled_usage();
    for (int i = 0; i < count; i++)
        live[i] = library->split();
    print_usage_row(library, "unused", &before, live, count);

    int64_t wrong = 0;
    for (int i = 0; i < count; i++) {
        check_prepare(call, (uint32_t)i);
        library->allreduce(live[i], call);
        if (library == &libraries[OURS])
            wrong += check_count_wrong(call, (uint32_t)i);
    }
    print_usage_row(library, "used", &before, live, count);

    for (int i = 0; i < count; i++)
        library->destroy(live[i]);
    free(live);
    return wrong;
}

static int64_t print_usages(const struct options *options, const struct call *call)
{
    if (job.process == 0) {
        printf("#\n# Added to a process by %d live duplicates, before and after an allreduce on "
               "each.\n#%8s %7s %12s %12s %12s %12s\n#%42s %12s %12s\n",
               options->live_comms, "library", "state", "threads", "descriptors", "resident", "gpu",
               "", "(KiB)", "(KiB)");
    }
    int64_t wrong = 0;
    for (int i = 0; i < LIBRARIES; i++)
        wrong += print_usage(&libraries[i], call, options->live_comms);
    return job_sum(wrong);
}

/* ---- The run ---- */

static void open_parent(const struct options *options, const struct buffers *buffers)
{
    char ours[DESCRIPTION_BYTES], peer[DESCRIPTION_BYTES];
    contender_chorale.open(options, buffers, ours);
    contender_mpi_describe("host buffers", peer);
    if (job.process != 0)
        return;
    printf("# %s: split on %d %s rank%s\n", ours, job.size, device_is_gpu() ? "GPU" : "CPU",
           job.size == 1 ? "" : "s");
    printf("# warmup iters: %d iters: %d repeats: %d allreduce: %d bytes\n# vs mpi: %s\n",
           options->warmup_iters, options->iters, options->repeats, ALLREDUCE_BYTES, peer);
}

bool split_run(const struct options *options)
{
    device_open(options->device, 1);
    struct buffers buffers;
    buffers_open(device.allocate(ALLREDUCE_BYTES), device.allocate(ALLREDUCE_BYTES),
                 ALLREDUCE_BYTES, &buffers);
    check_open();
    contenders_abort_on_failure(options);
    open_parent(options, &buffers);

    struct call call = {.collective = &collectives[ALLREDUCE],
                        .count = ALLREDUCE_COUNT,
                        .type = CHORALE_FLOAT32,
                        .op = CHORALE_SUM,
                        .root = -1};
    call_bind(&call, 0, &buffers);
    check_prepare(&call, 0);
    /* At least one cycle, so that what a process sets up only once is in neither table. */
    for (int i = 0; i < LIBRARIES; i++)
        run_cycles(&libraries[i], &call, options->warmup_iters ? options->warmup_iters : 1);
    print_times(options, &call);
    int64_t wrong = print_usages(options, &call);
    if (job.process == 0)
        printf("#\n# Out of bounds values : %" PRId64 " %s\n", wrong, wrong ? "FAILED" : "OK");

    comms_close();
    check_close();
    buffers_close(&buffers, device.release);
    return wrong == 0;
}
