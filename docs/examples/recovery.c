/* One of four ranks is killed in the middle of a run, and the others finish without it. The program
 * forks its own ranks, since most MPI launchers would end them all. */
#include <chorale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 4, STEPS = 10, DOOMED_RANK = 2, DOOMED_STEP = 5 };

static void check(chorale_status status)
{
    if (status != CHORALE_OK) {
        fprintf(stderr, "%s\n", chorale_last_error());
        exit(1);
    }
}

/* Each step counts the ranks. Returns the last count. */
static int work(const chorale_id *id, int rank)
{
    chorale_config config = CHORALE_CONFIG_INIT;
    config.device = CHORALE_DEVICE_HOST;
    chorale_comm *comm;
    check(chorale_comm_init_id(id, rank, RANKS, &config, &comm));
    int one = 1, ranks = 0;
    for (int step = 0; step < STEPS;) {
        if (rank == DOOMED_RANK && step == DOOMED_STEP)
            raise(SIGKILL);
        if (chorale_allreduce(&one, &ranks, 1, CHORALE_INT32, CHORALE_SUM, comm, NULL) ==
            CHORALE_OK) {
            step++;
            continue;
        }
        printf("rank %d, in step %d: %s\n", rank, step, chorale_last_error());
        check(chorale_comm_recover(comm, NULL, &comm));
        /* The survivors may have failed in different steps, so all go back to the earliest. */
        check(chorale_allreduce(&step, &step, 1, CHORALE_INT32, CHORALE_MIN, comm, NULL));
    }
    check(chorale_comm_destroy(comm));
    printf("rank %d finished as one of %d\n", rank, ranks);
    return ranks;
}

int main(void)
{
    /* The id comes after the forks, because making one starts a thread. */
    chorale_id id;
    int ends[2], finished = 0;
    if (pipe(ends) != 0)
        return 1;
    for (int rank = 0; rank < RANKS; rank++) {
        if (fork() == 0) {
            close(ends[1]);
            return read(ends[0], &id, sizeof id) != sizeof id || work(&id, rank) != RANKS - 1;
        }
    }
    check(chorale_id_create(&id));
    for (int rank = 0; rank < RANKS; rank++)
        if (write(ends[1], &id, sizeof id) != sizeof id)
            return 1;
    for (int status; wait(&status) > 0;)
        finished += WIFEXITED(status) && WEXITSTATUS(status) == 0;
    return finished != RANKS - 1;
}
