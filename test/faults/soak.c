/* Random calls under random delays, stops and kills. Each trial follows from its seed alone, so
 * `--soak 1 --jobs 1 --seed N` with the same layouts repeats its choices, though not its timing. */
#include <stdio.h>

#include "test/faults/cases.h"
#include "test/faults/pool.h"

#define MOST_KILLS 2
#define MOST_FAILURES 10

enum salt { LAYOUT_SALT, KILLS_SALT, SUPERVISOR_SALT, CALL_SALT, DELAY_SALT };

static struct {
    atomic_long calls, delays, stops, kills;
} * totals;

static int planned_kills(void)
{
    uint64_t random = seed_with(trial.seed, KILLS_SALT);
    return random_below(&random, MOST_KILLS + 1);
}

static struct call random_call(uint64_t *random, int size)
{
    struct call call = {.kind = random_below(random, CALL_KINDS)};
    int most = (int)MOST_COUNT >> random_below(random, 22);
    call.count = 1 + random_below(random, most);
    call.root = random_below(random, size);
    call.salt = (uint32_t)*random;
    return call;
}

/* Stops at a failure, or after `limit` calls if that is not 0. */
static chorale_status make_calls(chorale_comm *comm, int round, int limit)
{
    uint64_t shared = seed_with(seed_with(trial.seed, CALL_SALT), round);
    uint64_t own = seed_with(seed_with(shared, DELAY_SALT), self.rank);
    for (int i = 0; !limit || i < limit; i++) {
        if (random_below(&own, 50) == 0) {
            sleep_s(random_below(&own, 20000) * 1e-6);
            totals->delays++;
        }
        chorale_status status = call_run(comm, random_call(&shared, trial.size - round));
        if (status != CHORALE_OK)
            return status;
        int rank;
        EXPECT_OK(chorale_comm_rank(comm, &rank));
        totals->calls += rank == 0;
    }
    return CHORALE_OK;
}

static void run_rank(void)
{
    chorale_comm *comm = rank_start();
    unsigned dead = 0;
    for (int round = 0; round < planned_kills(); round++) {
        rank_cue();
        chorale_status status = make_calls(comm, round, 0);
        unsigned victim = trial.board->killed & ~dead;
        expect(victim, "with no new kill, %s", chorale_last_error());
        /* Its rank in this communicator is the number of live ranks before it. */
        unsigned lost = RANK(__builtin_popcount(~dead & (victim - 1)));
        expect_death(status, lost);
        dead = rank_await_deaths();
        comm = shrink_after_deaths(comm, lost);
    }
    rank_cue();
    EXPECT_OK(make_calls(comm, planned_kills(), trial.gpu ? 60 : 300));
    EXPECT_OK(chorale_comm_destroy(comm));
    trial.board->moment_s = now_s();
}

static int random_live_rank(uint64_t *random)
{
    int rank;
    do
        rank = random_below(random, trial.size);
    while (trial.board->killed & RANK(rank));
    return rank;
}

static void stop_briefly(uint64_t *random)
{
    int rank = random_live_rank(random);
    supervisor_stop(rank);
    supervisor_sleep(random_below(random, 150) * 1e-3);
    supervisor_wake(rank);
    totals->stops++;
}

static void pause_briefly(uint64_t *random)
{
    supervisor_sleep(random_below(random, 400000) * 1e-6);
}

static void supervise(void)
{
    uint64_t random = seed_with(trial.seed, SUPERVISOR_SALT);
    for (int round = 0; round < planned_kills(); round++) {
        supervisor_await_cue();
        pause_briefly(&random);
        for (int stops = random_below(&random, 4); stops; stops--) {
            stop_briefly(&random);
            pause_briefly(&random);
        }
        supervisor_kill(RANK(random_live_rank(&random)));
        totals->kills++;
    }
    supervisor_await_cue();
    /* A rank sets moment_s when it has finished. */
    for (pause_briefly(&random); trial.board->moment_s == 0; pause_briefly(&random))
        stop_briefly(&random);
}

void soak(struct trial model, const struct fault_layout *const *layouts, int seconds, int jobs)
{
    static const struct fault_case test = {"soak",          run_rank,        supervise,
                                           .cpu = {"*", 5}, .gpu = {"*", 4}, .extra_s = 60};
    int layout_count = 0, trials = 0;
    while (layouts[layout_count])
        layout_count++;
    if (!layout_count)
        die("there is no layout to soak");
    totals = allocate_shared(sizeof *totals);
    model.test = &test;
    for (double end_s = now_s() + seconds; pool_drain(jobs - 1) < MOST_FAILURES && now_s() < end_s;
         trials++, model.seed++) {
        uint64_t random = seed_with(model.seed, LAYOUT_SALT);
        model.layout = layouts[random_below(&random, layout_count)];
        pool_start(&model, jobs, NULL);
    }
    int failures = pool_drain(0);
    printf("%d trials: %ld calls, %ld delays, %ld stops, %ld kills, %d failures\n", trials,
           (long)totals->calls, (long)totals->delays, (long)totals->stops, (long)totals->kills,
           failures);
    pool_print_failed_seeds();
}
