/* One rank runs out of something at each step of start-up in turn. The ranks are processes. */
#include <chorale.h>
#include <criterion/criterion.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/status.h"
#include "test/support/alloc_failure.h"
#include "test/support/process.h"

enum { RANKS = 3, MAX_STEPS = 200 };
enum shortage { ONE_REQUEST, MEMORY, DESCRIPTORS };

struct trial {
    enum shortage shortage;
    int victim, step;
    bool is_nonblocking;
};

static struct shared {
    chorale_id id;
    atomic_bool has_id;
    bool was_refused;
    struct {
        chorale_status status;
        char flaw[MESSAGE_BYTES];
    } ranks[RANKS];
} * shared;

static void set_up(void)
{
    clearenv();
    setenv("CHORALE_IFNAME", "lo", 1);
    setenv("CHORALE_LOG", "off", 1);
    setenv("CHORALE_TIMEOUT", "15", 1);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

TestSuite(shortage, .init = set_up, .timeout = 120);

/* The limit is above all that are open, as it is in a process that has really run out. */
static void run_short_of_fds(int room, int *plugs, int *plug_count)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 128;
    setrlimit(RLIMIT_NOFILE, &limit);
    while ((plugs[*plug_count] = dup(STDIN_FILENO)) >= 0)
        ++*plug_count;
    while (room-- && *plug_count)
        close(plugs[--*plug_count]);
}

static chorale_status create(const struct trial *trial, int rank, chorale_comm **comm)
{
    int plugs[129], plug_count = 0;
    chorale_config config = CHORALE_CONFIG_INIT;
    config.device = CHORALE_DEVICE_HOST;
    config.nonblocking = trial->is_nonblocking;
    if (rank == trial->victim && trial->shortage == DESCRIPTORS)
        run_short_of_fds(trial->step, plugs, &plug_count);
    else if (rank == trial->victim)
        alloc_failure_begin(trial->step, trial->shortage == MEMORY ? LONG_MAX : 1);
    chorale_status status = chorale_comm_init_id(&shared->id, rank, RANKS, &config, comm);
    if (status == CHORALE_OK)
        status = chorale_comm_sync(*comm);
    if (alloc_failure_end())
        shared->was_refused = true;
    while (plug_count)
        close(plugs[--plug_count]);
    return status;
}

static long count_holdings(void)
{
    return alloc_failure_count_live() * 1000000 + process_count_fds() * 1000 +
           process_count_threads();
}

/* A rank that has started may yet hear that another has not. */
static void live(const struct trial *trial, int rank)
{
    setenv("CHORALE_NODE", rank == 1 ? "b" : "a", 1);
    long before = count_holdings();
    char *flaw = shared->ranks[rank].flaw;
    if (rank == 0)
        shared->has_id = chorale_id_create(&shared->id) == CHORALE_OK;
    for (int i = 0; i < 10000 && !shared->has_id; i++)
        usleep(500);
    chorale_comm *comm;
    int sum = 1;
    chorale_status status = create(trial, rank, &comm);
    if (status == CHORALE_OK)
        status = chorale_allreduce(&sum, &sum, 1, CHORALE_INT32, CHORALE_SUM, comm, NULL);
    shared->ranks[rank].status = status;
    if (status == CHORALE_ERR_TIMEOUT || (status == CHORALE_OK && sum != RANKS))
        text_append(flaw, MESSAGE_BYTES, "the sum is %d: %s", sum, chorale_last_error());
    chorale_comm_destroy(comm);
    for (int i = 0; i < 3000 && count_holdings() != before; i++)
        usleep(1000); /* for the server's thread */
    if (count_holdings() != before)
        text_append(flaw, MESSAGE_BYTES, "blocks, fds and threads went from %ld to %ld", before,
                    count_holdings());
    _exit(0);
}

/* Returns whether the ranks failed. */
static bool run(struct trial trial)
{
    *shared = (struct shared){0};
    for (int rank = 0; rank < RANKS; rank++)
        if (fork() == 0)
            live(&trial, rank);
    for (int rank = 0, status; rank < RANKS; rank++)
        cr_assert(wait(&status) > 0 && status == 0, "a rank crashed at step %d", trial.step);
    for (int rank = 0; rank < RANKS; rank++) {
        cr_assert_str_empty(shared->ranks[rank].flaw, "rank %d, at step %d of rank %d: %s", rank,
                            trial.step, trial.victim, shared->ranks[rank].flaw);
        cr_assert_eq(!shared->ranks[rank].status, !shared->ranks[0].status,
                     "only some ranks failed at step %d of rank %d", trial.step, trial.victim);
    }
    return shared->ranks[0].status != CHORALE_OK;
}

/* A few steps have a way round, such as a slower transport. Rank 0 also has the server. */
static void run_each_step(enum shortage shortage, bool is_nonblocking, int least_failures)
{
    for (int victim = 0; victim < RANKS; victim += 2) {
        struct trial trial = {shortage, victim, 0, is_nonblocking};
        int failures = 0;
        for (bool failed = true; failed || shared->was_refused; trial.step++) {
            cr_assert_lt(trial.step, MAX_STEPS);
            failures += failed = run(trial);
        }
        cr_assert_geq(failures, least_failures);
    }
}

Test(shortage, of_memory_fails_every_rank_and_leaks_nothing)
{
    run_each_step(MEMORY, false, 20);
}

Test(shortage, for_one_request_fails_every_rank_and_leaks_nothing)
{
    run_each_step(ONE_REQUEST, true, 20);
}

Test(shortage, of_descriptors_fails_every_rank_and_leaks_nothing)
{
    run_each_step(DESCRIPTORS, false, 6);
    run_each_step(DESCRIPTORS, true, 6);
}
