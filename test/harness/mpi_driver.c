#include "test/harness/mpi_driver.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "test/harness/clock.h"

static struct result result;
static int failures;

/* Keeps the first reason for the worst outcome. */
static void record(enum outcome outcome, const char *reason)
{
    if (outcome <= result.outcome)
        return;
    result.outcome = outcome;
    snprintf(result.reason, sizeof result.reason, "%s", reason);
}

static void abort_job(const char *reason)
{
    fprintf(stderr, "%s\n", reason);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

void mpi_driver_start(int thread_level, int *rank, int *size)
{
    MPI_Init_thread(NULL, NULL, thread_level, &(int){0});
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, size);
    set_check_handler((struct check_handler){&result.checks, record, abort_job});
}

int mpi_driver_finish(void)
{
    if (case_failed())
        fprintf(stderr, "after the last case, %s\n", result.reason);
    MPI_Finalize();
    return failures || case_failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}

int max_of_ranks(MPI_Comm mpi, int value)
{
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, mpi, &request);
    double start_s = now_s();
    for (int done = 0;; poll_pause(start_s)) {
        MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
        if (done)
            break;
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return value;
}

bool any_rank(MPI_Comm mpi, bool yes)
{
    return max_of_ranks(mpi, yes);
}

void wait_for_ranks(MPI_Comm mpi)
{
    max_of_ranks(mpi, 0);
}

bool case_failed(void)
{
    return result.outcome == FAILED;
}

void case_report(MPI_Comm mpi, const char *format, ...)
{
    char name[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);

    int size;
    MPI_Comm_size(mpi, &size);
    MPI_Comm_rank(mpi, &result.rank);
    struct result *results = calloc(size, sizeof *results);
    if (!results)
        die("out of memory");
    MPI_Gather(&result, sizeof result, MPI_BYTE, results, sizeof result, MPI_BYTE, 0, mpi);
    if (result.rank == 0) {
        failures += results_print(name, results, size, "") == FAILED;
        fflush(stdout);
    }
    free(results);
    result.outcome = PASSED;
    result.checks = 0;
}

int failed_case_count(void)
{
    return failures;
}
