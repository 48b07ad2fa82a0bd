#include "perf/sweep/job.h"

#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ABORT_TIMEOUT_S 10

struct job job;

bool job_has_launcher(void)
{
    return getenv("PMIX_RANK") || getenv("PMI_RANK");
}

void job_start(int *argc, char ***argv, int locals, bool any_thread)
{
    /* MPI_THREAD_MULTIPLE makes MPI take locks, which would bias comparisons against it. */
    int provided;
    MPI_Init_thread(argc, argv, any_thread ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.process);
    MPI_Comm_size(MPI_COMM_WORLD, &job.processes);
    job.locals = locals;
    job.size = job.processes * locals;

    MPI_Comm node;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, job.process, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &job.node_process);
    MPI_Comm_free(&node);
}

void job_finish(void)
{
    /* The launcher kills the job at the first bad exit, so all output must be out before any. */
    fflush(stdout);
    job_barrier();
    MPI_Finalize();
}

static void print_error(bool name_rank, const char *format, va_list arguments)
{
    char message[2048];
    vsnprintf(message, sizeof message, format, arguments);
    fflush(stdout);
    if (name_rank)
        fprintf(stderr, "chorale-perf: rank %d: %s\n", job_rank(0), message);
    else
        fprintf(stderr, "chorale-perf: %s\n", message);
}

void job_die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_error(true, format, arguments);
    va_end(arguments);

    alarm(ABORT_TIMEOUT_S); /* NCCL's abort can block while a graph holds its calls */
    if (job.before_abort)
        job.before_abort();
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    _exit(EXIT_FAILURE);
}

void *job_calloc(size_t count, size_t bytes)
{
    void *memory = calloc(count, bytes);
    if (!memory)
        job_die("out of memory for %zu items of %zu bytes", count, bytes);
    return memory;
}

bool error_append(char *message, const char *format, ...)
{
    size_t used = strlen(message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, ERROR_BYTES - used, format, arguments);
    va_end(arguments);
    return false;
}

void job_require(bool ok, const char *format, ...)
{
    int first = ok ? job.processes : job.process;
    MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (first == job.processes)
        return;
    if (first == job.process) {
        va_list arguments;
        va_start(arguments, format);
        print_error(job.process != 0, format, arguments);
        va_end(arguments);
    }
    job_finish();
    exit(EXIT_REFUSED);
}

void job_barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

bool job_all(bool condition)
{
    return job_sum(condition) == job.processes;
}

int64_t job_sum(int64_t value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

double job_average(double value, enum average how)
{
    MPI_Op op = how == AVERAGE_MIN ? MPI_MIN : how == AVERAGE_MAX ? MPI_MAX : MPI_SUM;
    if (how == AVERAGE_RANK_0 && job.process != 0)
        value = 0;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, op, MPI_COMM_WORLD);
    return how == AVERAGE_MEAN ? value / job.processes : value;
}

int job_argmin(int value)
{
    int entry[2] = {value, job.process};
    MPI_Allreduce(MPI_IN_PLACE, entry, 1, MPI_2INT, MPI_MINLOC, MPI_COMM_WORLD);
    return entry[1];
}

void job_broadcast(void *record, size_t bytes, int from)
{
    MPI_Bcast(record, (int)bytes, MPI_BYTE, from, MPI_COMM_WORLD);
}

void *job_gather(const void *record, size_t bytes)
{
    void *all = job.process == 0 ? job_calloc((size_t)job.processes, bytes) : NULL;
    MPI_Gather(record, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
    return all;
}

void *job_gather_all(const void *record, size_t bytes)
{
    void *all = job_calloc((size_t)job.processes, bytes);
    MPI_Allgather(record, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
    return all;
}
