#include "test/ranks/wait.h"

#include <math.h>
#include <time.h>

double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void sleep_s(double seconds)
{
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

void nap(double start_s)
{
    sleep_s(fmin((now_s() - start_s) / 16, 0.01));
}

int largest_of_ranks(MPI_Comm mpi, int value)
{
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, mpi, &request);
    double start_s = now_s();
    for (int done = 0;; nap(start_s)) {
        MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
        if (done)
            break;
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return value;
}

bool any_rank(MPI_Comm mpi, bool yes)
{
    return largest_of_ranks(mpi, yes);
}
