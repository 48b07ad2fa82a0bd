#include <chorale_mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    chorale_config config = CHORALE_CONFIG_INIT;
    config.device = CHORALE_DEVICE_HOST; /* or a CUDA ordinal, with GPU buffers and a stream */
    chorale_comm *comm;
    float ranks = 1;
    if (chorale_comm_init_mpi(MPI_COMM_WORLD, &config, &comm) ||
        chorale_allreduce(&ranks, &ranks, 1, CHORALE_FLOAT32, CHORALE_SUM, comm, NULL) ||
        chorale_comm_destroy(comm)) {
        fprintf(stderr, "%s\n", chorale_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    printf("%g ranks\n", ranks);
    return MPI_Finalize();
}
