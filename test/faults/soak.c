#include "test/faults/soak.h"

#include <chorale/front.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "test/faults/cases.h"

#define MAX_FAULTS 10
#define MAX_FAILURES 10
#define MAX_RECOVERIES 1000
#define CALLS_PER_ROUND 16

enum salt { LAYOUT_SALT, TIMEOUT_SALT, SUPERVISOR_SALT, CALL_SALT, OWN_SALT };

static struct {
    atomic_long calls, refusals, stops, long_stops, kills, in_recovery, recoveries, left_out;
} * totals;

/* Shared by the processes of one trial. */
static struct {
    _Atomic uint64_t serials[MAX_RECOVERIES]; /* of the communicator after so many recoveries */
    atomic_uint recovering;                   /* a set of ranks */
    atomic_bool has_lone_refusal;
} * shared;

/* In half of the trials, stops outlast the timeouts. The others keep the defaults, so that no
 * timeout can stand in for noticing a fault. */
static bool has_long_stops(void)
{
    uint64_t random = seed_with(trial.seed, TIMEOUT_SALT);
    return random_below(&random, 2);
}

/* A GPU rank needs longer to make a communicator. */
static double timeout_s(void)
{
    return scenario.gpu ? 6 : 1;
}

static void prepare(void)
{
    char timeout[16];
    shared = allocate_shared(sizeof *shared);
    snprintf(timeout, sizeof timeout, "%.0fs", timeout_s());
    if (has_long_stops())
        setenv("CHORALE_TIMEOUT", timeout, 1);
}

static struct call random_call(uint64_t *random, int size)
{
    struct call call = {.kind = tested_kinds[random_below(random, TESTED_KINDS)]};
    int max_count = (int)MAX_COUNT >> random_below(random, 22);
    call.count = 1 + random_below(random, max_count);
    call.peer = random_below(random, size);
    call.seed = *random;
    return call;
}

/* One rank or all get an allreduce or a split wrong. The others' call must not succeed. */
static chorale_status make_refused_call(chorale_comm *comm, uint64_t *random, int rank, int size)
{
    struct call call = {SMALL_ALLREDUCE};
    bool is_split = random_below(random, 3) == 0, is_lone = random_below(random, 3) == 0;
    int culprit = random_below(random, size);
    chorale_comm *child = NULL;
    chorale_status status;
    totals->refusals += rank == 0;
    if (is_lone && !is_split)
        shared->has_lone_refusal = true;
    if (is_lone && rank != culprit) {
        status = is_split ? chorale_comm_split(comm, 0, 0, NULL, &child) : make_call(comm, call);
        expect(status != CHORALE_OK, "a call succeeded that was refused on rank %d", culprit);
        return is_split ? chorale_comm_status(comm) : status;
    }
    status = is_split ? chorale_comm_split(comm, -2, 0, NULL, &child)
                      : chorale_allreduce(NULL, NULL, call.count, CHORALE_UINT32, CHORALE_SUM, comm,
                                          self.device->streams[0]);
    expect(status != CHORALE_OK, "a bad call was accepted");
    return status == CHORALE_ERR_ARGUMENT ? CHORALE_OK : status;
}

static void maybe_sleep(uint64_t *random, int one_in)
{
    if (random_below(random, one_in) == 0)
        sleep_s(random_below(random, 20000) * 1e-6);
}

/* Stops at a failure, or once the supervisor has notified any rank that the faults are over. */
static chorale_status make_calls(chorale_comm *comm, int recoveries, uint64_t *own)
{
    uint64_t random = seed_with(seed_with(trial.seed, CALL_SALT), recoveries);
    int rank, size;
    EXPECT_OK(chorale_comm_rank(comm, &rank));
    EXPECT_OK(chorale_comm_size(comm, &size));
    chorale_status status = CHORALE_OK;
    for (uint64_t flags = 0; status == CHORALE_OK && !flags;) {
        for (int i = 0; i < CALLS_PER_ROUND && status == CHORALE_OK; i++) {
            maybe_sleep(own, 50);
            status = random_below(&random, 25) ? run_call(comm, random_call(&random, size))
                                               : make_refused_call(comm, &random, rank, size);
            totals->calls += rank == 0 && status == CHORALE_OK;
        }
        _Static_assert(MAX_TRIAL_RANKS <= sizeof flags, "each rank has a byte");
        if (status == CHORALE_OK)
            status = chorale_bootstrap_allgather(&(char){(char)(trial.shared->notifications > 0)},
                                                 &flags, 1, comm);
    }
    return status;
}

static void expect_only_group(const chorale_comm *comm, int recoveries)
{
    uint64_t serial, first = 0;
    EXPECT_OK(chorale_comm_serial(comm, &serial));
    expect(recoveries < MAX_RECOVERIES, "the recoveries do not end");
    if (atomic_compare_exchange_strong(&shared->serials[recoveries], &first, serial))
        totals->recoveries++;
    else
        expect(first == serial, "a second group has come out of recovery %d", recoveries);
}

/* Returns NULL if this rank is left out. */
static chorale_comm *recover(chorale_comm *failed, uint64_t *own)
{
    chorale_comm *comm = NULL;
    bool is_by_hand = random_below(own, 2);
    double start_s = now_s();
    shared->recovering |= RANK(self.rank);
    maybe_sleep(own, 3);
    if (random_below(own, 20) == 0) {
        expect_status(chorale_comm_shrink(failed, NULL, -1, NULL, &comm), CHORALE_ERR_ARGUMENT,
                      "a bad shrink");
        totals->refusals++;
    }
    chorale_status status =
        is_by_hand ? recover_by_hand(failed, &comm) : chorale_comm_recover(failed, NULL, &comm);
    shared->recovering &= ~RANK(self.rank);
    totals->left_out += status != CHORALE_OK;
    if (has_long_stops())
        return comm;
    /* The loop by hand may run out of tries. The library's fails only on a death in its
     * last round. */
    expect(status == CHORALE_OK || is_by_hand ||
               (trial.shared->killed && text_mentions(chorale_last_error(), "may have gone on")),
           "recovery failed: %s", chorale_last_error());
    expect_within(fmax(start_s, trial.shared->fault_s), NOTICE_WITHIN_S * (scenario.gpu ? 4 : 1),
                  "recovery");
    return comm;
}

static void run_rank(void)
{
    uint64_t own = seed_with(seed_with(trial.seed, OWN_SALT), self.rank);
    chorale_comm *comm = rank_start();
    rank_barrier(); /* or a refused first call could fail a slower rank's warm-up */
    rank_notify();
    for (int recoveries = 0; comm && make_calls(comm, recoveries, &own) != CHORALE_OK;) {
        expect(has_long_stops() || trial.shared->killed || shared->has_lone_refusal,
               "with nothing amiss, %s", chorale_last_error());
        if ((comm = recover(comm, &own)))
            expect_only_group(comm, ++recoveries);
    }
    chorale_comm_destroy(comm); /* which may report a refusal in the last round */
    rank_await_supervisor();
}

/* When each stopped rank is due to wake, or 0. */
static double wake_s[MAX_TRIAL_RANKS];

/* Sleeps, and wakes the stopped ranks that are due. With `until_recovery` it returns early, just
 * after a recovery has begun. */
static void pass_time(double seconds, bool until_recovery)
{
    for (double end_s = now_s() + seconds;
         now_s() < end_s && !(until_recovery && shared->recovering & ~trial.shared->killed);) {
        supervisor_sleep(until_recovery ? 2e-4 : fmin(end_s - now_s(), 0.01));
        for (int rank = 0; rank < trial.size; rank++) {
            if (wake_s[rank] > 0 && now_s() >= wake_s[rank]) {
                supervisor_wake(rank);
                wake_s[rank] = 0;
            }
        }
    }
}

static int random_live_rank(uint64_t *random)
{
    int rank;
    do
        rank = random_below(random, trial.size);
    while (trial.shared->killed & RANK(rank));
    return rank;
}

static void stop_one(uint64_t *random, double seconds)
{
    int rank = random_live_rank(random);
    supervisor_stop(rank);
    wake_s[rank] = fmax(wake_s[rank], now_s() + seconds);
}

static void make_fault(uint64_t *random)
{
    int kind = random_below(random, 4);
    totals->in_recovery += (shared->recovering & ~trial.shared->killed) != 0;
    if (kind == 0 && __builtin_popcount(trial.shared->killed) < trial.size - 1) {
        supervisor_kill(RANK(random_live_rank(random)));
        totals->kills++;
    } else if (kind == 1 && has_long_stops()) {
        /* A rank is dropped after two timeouts: one for the call, and one for the
         * liveness check. */
        for (int ranks = 1 + random_below(random, 3); ranks; ranks--, totals->long_stops++)
            stop_one(random, timeout_s() * (1 + random_below(random, 250) * 0.01));
    } else {
        stop_one(random, random_below(random, 150) * 1e-3);
        totals->stops++;
    }
}

static void supervise(void)
{
    uint64_t random = seed_with(trial.seed, SUPERVISOR_SALT);
    supervisor_await_ranks();
    for (int faults = 1 + random_below(&random, MAX_FAULTS); faults; faults--) {
        bool aims_at_recovery = random_below(&random, 2);
        double longest_s = has_long_stops() ? 1.5 * timeout_s() : 0.4;
        pass_time(longest_s * random_below(&random, 1000) * 1e-3, aims_at_recovery);
        if (aims_at_recovery)
            pass_time(random_below(&random, scenario.gpu ? 500000 : 20000) * 1e-6, false);
        make_fault(&random);
    }
    for (int rank = 0; rank < trial.size; rank++)
        while (wake_s[rank] > 0)
            pass_time(0.01, false);
    supervisor_notify();
}

void soak(const struct fault_layout *const *layouts, int seconds, struct launch_options options)
{
    static struct fault_case test = {"soak",          run_rank,        supervise,
                                     .cpu = {"*", 5}, .gpu = {"*", 4}, .prepare = prepare};
    int layout_count = 0, trials = 0;
    while (layouts[layout_count])
        layout_count++;
    if (!layout_count)
        die("there is no layout to soak");
    totals = allocate_shared(sizeof *totals);
    test.extra_s = options.gpu ? 180 : 40;
    for (double end_s = now_s() + seconds;
         pool_drain(options.jobs - 1) < MAX_FAILURES && now_s() < end_s; trials++, options.seed++) {
        uint64_t random = seed_with(options.seed, LAYOUT_SALT);
        scenario_launch(&test, layouts[random_below(&random, layout_count)], 0, options, NULL);
    }
    int failures = pool_drain(0);
    printf("%d trials: %ld calls, %ld refusals, %ld short stops, %ld long stops, %ld kills, "
           "%ld faults during recovery, %ld recoveries, %ld ranks left out, %d failures\n",
           trials, (long)totals->calls, (long)totals->refusals, (long)totals->stops,
           (long)totals->long_stops, (long)totals->kills, (long)totals->in_recovery,
           (long)totals->recoveries, (long)totals->left_out, failures);
    pool_print_failed_seeds();
}
