/* Times what the MPI interposer adds to Chorale's own calls. Run it under the preload.
 * Batches of the two alternate, so that both meet the same load. */
#include <chorale_mpi.h>
#include <err.h>
#include <stdio.h>

#include "lib/base.h"
#include "perf/sweep/timing.h"

#define MAX_RANKS 64
#define MAX_BYTES (32 * KIB)
#define BATCHES 101
#define CALLS 200

static chorale_comm *comm;
static int rank, size;
static _Alignas(64) char send[MAX_RANKS * MAX_BYTES], recv[MAX_RANKS * MAX_BYTES];

/* A rank's part is `count` doubles, or as many pairs. The lists are for calls that take them. */
static int count, mpi_counts[MAX_RANKS], mpi_offsets[MAX_RANKS];
static size_t counts[MAX_RANKS], offsets[MAX_RANKS];

static void check(chorale_status status)
{
    if (status != CHORALE_OK)
        errx(1, "%s", chorale_last_error());
}

static void allreduce(bool is_native)
{
    if (is_native)
        check(chorale_allreduce(send, recv, counts[0], CHORALE_FLOAT64, CHORALE_SUM, comm, NULL));
    else
        MPI_Allreduce(send, recv, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void iallreduce(bool is_native)
{
    if (is_native) {
        chorale_request *request;
        check(chorale_group_begin());
        allreduce(true);
        check(chorale_group_end_request(&request));
        check(chorale_request_wait(&request));
    } else {
        MPI_Request request;
        MPI_Iallreduce(send, recv, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void maxloc(bool is_native)
{
    if (is_native)
        check(chorale_allreduce(send, recv, counts[0], CHORALE_FLOAT64_INT32, CHORALE_MAXLOC, comm,
                                NULL));
    else
        MPI_Allreduce(send, recv, count, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
}

static void bcast(bool is_native)
{
    if (is_native)
        check(chorale_broadcast(recv, recv, counts[0], CHORALE_FLOAT64, 0, comm, NULL));
    else
        MPI_Bcast(recv, count, MPI_DOUBLE, 0, MPI_COMM_WORLD);
}

static void allgather(bool is_native)
{
    if (is_native)
        check(chorale_allgather(send, recv, counts[0], CHORALE_FLOAT64, comm, NULL));
    else
        MPI_Allgather(send, count, MPI_DOUBLE, recv, count, MPI_DOUBLE, MPI_COMM_WORLD);
}

static void gatherv(bool is_native)
{
    if (is_native)
        check(chorale_gatherv(send, counts[0], recv, counts, offsets, CHORALE_FLOAT64, 0, comm,
                              NULL));
    else
        MPI_Gatherv(send, count, MPI_DOUBLE, recv, mpi_counts, mpi_offsets, MPI_DOUBLE, 0,
                    MPI_COMM_WORLD);
}

static void alltoallv(bool is_native)
{
    if (is_native)
        check(chorale_alltoallv(send, counts, offsets, recv, counts, offsets, CHORALE_FLOAT64, comm,
                                NULL));
    else
        MPI_Alltoallv(send, mpi_counts, mpi_offsets, MPI_DOUBLE, recv, mpi_counts, mpi_offsets,
                      MPI_DOUBLE, MPI_COMM_WORLD);
}

static void barrier(bool is_native)
{
    if (is_native)
        check(chorale_barrier(comm, NULL));
    else
        MPI_Barrier(MPI_COMM_WORLD);
}

static const struct timed_call {
    const char *name;
    void (*make)(bool is_native);
} calls[] = {{"Allreduce", allreduce}, {"Iallreduce+Wait", iallreduce},
             {"MAXLOC", maxloc},       {"Bcast", bcast},
             {"Allgather", allgather}, {"Gatherv", gatherv},
             {"Alltoallv", alltoallv}, {"Barrier", barrier}};

static void set_count(int doubles)
{
    count = doubles;
    for (int i = 0; i < size; i++) {
        counts[i] = (size_t)(mpi_counts[i] = count);
        offsets[i] = (size_t)(mpi_offsets[i] = i * count);
    }
}

/* The time of one call on the slowest rank. */
static double batch_ns(const struct timed_call *call, bool is_native)
{
    barrier(is_native);
    const double start_s = now_s();
    for (int i = 0; i < CALLS; i++)
        call->make(is_native);
    double ns = (now_s() - start_s) * 1e9 / CALLS;
    check(chorale_allreduce(&ns, &ns, 1, CHORALE_FLOAT64, CHORALE_MAX, comm, NULL));
    return ns;
}

static void report(const struct timed_call *call)
{
    double native_ns[BATCHES], added_ns[BATCHES];
    for (int i = 0; i < BATCHES; i++) {
        native_ns[i] = batch_ns(call, true);
        added_ns[i] = batch_ns(call, false) - native_ns[i];
    }
    if (rank == 0)
        printf("%-16s %6zu %10.0f %10.0f\n", call->name, counts[0] * sizeof(double),
               median(native_ns, BATCHES), median(added_ns, BATCHES));
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size > MAX_RANKS)
        errx(2, "it takes at most %d ranks", MAX_RANKS);
    chorale_config config = CHORALE_CONFIG_INIT;
    config.device = CHORALE_DEVICE_HOST;
    check(chorale_comm_init_mpi(MPI_COMM_WORLD, &config, &comm));
    if (rank == 0)
        printf("%-16s %6s %10s %10s\n", "call", "bytes", "native_ns", "added_ns");
    for (size_t i = 0; i < LENGTH(calls); i++) {
        const size_t max_bytes = calls[i].make == barrier ? sizeof(double) : MAX_BYTES;
        for (size_t bytes = sizeof(double); bytes <= max_bytes; bytes *= 8) {
            set_count((int)(bytes / sizeof(double)));
            report(&calls[i]);
        }
    }
    check(chorale_comm_destroy(comm));
    return MPI_Finalize();
}
