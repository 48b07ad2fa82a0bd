/* A program that checks no MPI result, and whose last rank makes one mistake.
 *
 * usage: pmpi_faulty none|skip|count|barrier|late|stuck|request STEP
 * It makes that mistake in place of the allreduce of STEP, which is its last. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LATE_MS = 600, STUCK_S = 20 };

/* MPI has no memory for the interposer's requests. */
int PMPI_Grequest_start(MPI_Grequest_query_function *query_fn, MPI_Grequest_free_function *free_fn,
                        MPI_Grequest_cancel_function *cancel_fn, void *extra_state,
                        MPI_Request *request)
{
    (void)query_fn, (void)free_fn, (void)cancel_fn, (void)extra_state;
    *request = MPI_REQUEST_NULL;
    return MPI_ERR_NO_MEM;
}

static int sum_with(const char *mistake, int size)
{
    double ones[2] = {1, 1}, sums[2] = {0};
    if (strcmp(mistake, "skip") == 0)
        return 1;
    if (strcmp(mistake, "barrier") == 0)
        return MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS;
    if (strcmp(mistake, "request") == 0) {
        MPI_Request request;
        MPI_Ibarrier(MPI_COMM_WORLD, &request);
        return MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS;
    }
    if (strcmp(mistake, "late") == 0)
        usleep(LATE_MS * 1000);
    if (strcmp(mistake, "stuck") == 0)
        sleep(STUCK_S);
    int count = strcmp(mistake, "count") == 0 ? 2 : 1;
    MPI_Allreduce(ones, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return *sums == size;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: pmpi_faulty none|skip|count|barrier|late|stuck|request STEP\n");
        return 2;
    }
    int rank, size, steps = (int)strtol(argv[2], NULL, 10), right = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 1; step <= steps; step++)
        right += sum_with(step == steps && rank == size - 1 ? argv[1] : "none", size);
    if (rank == 0)
        printf("%d of %d sums are right\n", right, steps);
    MPI_Finalize();
    return right != steps;
}
