/* Start-up goes wrong, mostly by a kill. A rank that dies before it has reached the rendezvous
 * server is only late, so the last rank holds back until all the others have joined. */
#include <stdlib.h>
#include <string.h>

#include "test/faults/cases.h"
#include "test/faults/isolation.h"

/* Long enough for the last rank to see a notification, so that both sides can aim at one moment. */
#define LEAD_S 0.03

static bool is_last(void)
{
    return self.rank == trial.size - 1;
}

static void await_all_but_the_last(void)
{
    supervisor_await_ranks();
    /* A GPU rank also sleeps while the driver serves other processes. */
    supervisor_await_blocked(RANK(trial.size - 1) - 1, scenario.gpu ? 0.5 : 0.15);
}

static void join_and_expect_the_death(const chorale_id *id)
{
    chorale_config config = rank_config();
    chorale_comm *comm;
    chorale_status status = chorale_comm_init_id(id, self.rank, trial.size, &config, &comm);
    if (rank_is_victim())
        rank_await_kill();
    if (status == CHORALE_OK)
        status = run_call(comm, (struct call){SMALL_ALLREDUCE});

    /* An id does not know its maker's rank, nor can a rank that never reached the maker. */
    if (is_last() && first_victim() == scenario.test->id_maker && !comm &&
        strstr(chorale_last_error(), "the process that made the id")) {
        expect_status(status, CHORALE_ERR_PEER, "the death of the id's maker");
        expect_within(trial.shared->fault_s, NOTICE_WITHIN_S, "noticing the death");
    } else {
        expect_death(status, scenario.test->victims);
    }
    if (comm)
        destroy_failed(comm);
}

/* The last rank comes only when the others have noticed without it. */
static void join_before_a_late_rank(void)
{
    rank_open();
    chorale_id id = rank_share_id();
    rank_notify();
    if (is_last())
        rank_barrier();
    join_and_expect_the_death(&id);
    if (!is_last())
        rank_barrier();
}

static void kill_a_waiting_rank(void)
{
    await_all_but_the_last();
    supervisor_kill(scenario.test->victims);
}

static void join_at_the_set_moment(void)
{
    rank_open();
    /* The second creation shows how long one takes once all libraries are loaded. */
    for (int i = 0; i < 2; i++) {
        rank_barrier();
        double start_s = now_s();
        chorale_comm *comm = rank_connect();
        if (is_last())
            scenario.shared->moment_s = now_s() - start_s;
        EXPECT_OK(chorale_comm_destroy(comm));
    }
    chorale_id id = rank_share_id();
    rank_notify();
    if (is_last()) {
        rank_await_supervisor();
        double left_s = scenario.shared->moment_s - now_s();
        sleep_s(left_s > 0 ? left_s : 0);
    }
    join_and_expect_the_death(&id);
}

/* Each run of the case takes its own share of the time that creation needs. */
static void kill_at_a_random_moment(void)
{
    await_all_but_the_last();
    uint64_t random = seed_with(trial.seed, scenario.run);
    double share =
        (scenario.run + random_below(&random, 1000) * 1e-3) / (scenario.test->extra_runs + 1);
    double delay_s = share * scenario.shared->moment_s;
    scenario.shared->moment_s = now_s() + LEAD_S;
    supervisor_notify();
    supervisor_sleep(LEAD_S + delay_s);
    supervisor_kill(scenario.test->victims);
}

static void form_a_tree(void)
{
    setenv("CHORALE_STARTUP_FANOUT", "2", 1);
}

/* The victim comes first, so that it is a relay, and its child is one too. */
static void join_a_tree_before_a_late_rank(void)
{
    rank_open();
    chorale_id id = rank_share_id();
    sleep_s(rank_is_victim() ? 0 : 0.3);
    rank_notify();
    if (is_last())
        rank_barrier();
    join_and_expect_the_death(&id);
    if (!is_last())
        rank_barrier();
}

/* The victim stops as a relay that has sent its own part. The last rank is then placed below it. */
static void join_below_a_stopped_relay(void)
{
    rank_open();
    chorale_id id = rank_share_id();
    chorale_config config = rank_config();
    chorale_comm *comm;
    config.timeout_s = 3;
    sleep_s(rank_is_victim() ? 0 : 0.3);
    rank_notify();
    if (is_last())
        rank_await_supervisor();
    chorale_status status = chorale_comm_init_id(&id, self.rank, trial.size, &config, &comm);
    expect_status(status, CHORALE_ERR_TIMEOUT, "start-up");
    expect_named(scenario.test->victims);
    expect(!text_names_one_of(chorale_last_error(), ~scenario.test->victims), "%s",
           chorale_last_error());
    rank_notify();
}

static void stop_a_waiting_relay(void)
{
    await_all_but_the_last();
    supervisor_stop(first_victim());
    supervisor_notify();
    supervisor_await_ranks_except(first_victim());
    supervisor_kill(scenario.test->victims);
}

static void refuse_deep_in_a_tree(void)
{
    rank_open();
    chorale_id id = rank_share_id();
    chorale_config config = rank_config();
    chorale_comm *comm;
    double start_s = now_s();
    if (is_last()) {
        sleep_s(0.3);
        config.device = 99;
    }
    chorale_status status = chorale_comm_init_id(&id, self.rank, trial.size, &config, &comm);
    expect_status(status, is_last() ? CHORALE_ERR_UNAVAILABLE : CHORALE_ERR_PEER, "start-up");
    expect_mention("config.device is 99");
    expect_within(start_s, NOTICE_WITHIN_S, "hearing of the failure");
}

static void form_trees_at_an_address(void)
{
    rank_open();
    chorale_config config = rank_config();
    for (int has_secret = 0; has_secret < 2; has_secret++) {
        chorale_comm *comm;
        EXPECT_OK(chorale_comm_init_address("127.0.0.1:29500",
                                            has_secret ? "known to all of the ranks" : NULL,
                                            self.rank, trial.size, &config, &comm));
        expect_working(comm);
        EXPECT_OK(chorale_comm_destroy(comm));
    }
}

static void form_a_tree_on_own_loopback(void)
{
    form_a_tree();
    isolate_on_loopback();
}

/* Rank 0 goes on waiting, since a connection without the secret need not be from a rank. */
static void rendezvous_across_hosts(void)
{
    const char *address = "10.77.0.1:29500";
    enter_bridged_node(node_of(self.rank));
    setenv("CHORALE_LOG", "warn", 1);
    rank_open();
    chorale_config config = rank_config();
    chorale_comm *comm = NULL;
    config.nonblocking = self.rank == 0;
    if (self.rank == 0)
        EXPECT_OK(chorale_comm_init_address(address, NULL, 0, 2, &config, &comm));
    while (!strstr(stderr_of(0), "CHORALE_SECRET")) {
        double start_s = now_s();
        if (self.rank == 0) {
            sleep_s(0.01);
            continue;
        }
        expect_status(chorale_comm_init_address(address, NULL, 1, 2, &config, &comm),
                      CHORALE_ERR_ARGUMENT, "having no secret");
        expect(strstr(chorale_last_error(), "CHORALE_SECRET"), "%s", chorale_last_error());
        expect_within(start_s, 2, "asking for a secret");
    }
    rank_barrier(); /* or the abort could fail rank 1's last attempt with another error */
    if (self.rank == 0) {
        expect_status(chorale_comm_status(comm), CHORALE_IN_PROGRESS, "rank 0's wait");
        EXPECT_OK(chorale_comm_abort(comm));
    }
    setenv("CHORALE_SECRET", "known to both of the ranks", 1);
    config.nonblocking = false;
    EXPECT_OK(chorale_comm_init_address("10.77.0.1:29501", NULL, self.rank, 2, &config, &comm));
    EXPECT_OK(run_call(comm, (struct call){SMALL_ALLREDUCE}));
    EXPECT_OK(chorale_comm_destroy(comm));
}

/* Not on ucx: UCX 1.13 may abort a process whose peer dies in the middle of its handshake. */
const struct fault_case startup_cases[] = {
    {"startup_names_a_rank_that_dies_waiting", join_before_a_late_rank, kill_a_waiting_rank,
     .cpu = {"shm,tcp", 4}, .gpu = {"cuda_ipc", 3}, .victims = RANK(1)},
    {"startup_names_an_ids_maker_that_dies_waiting", join_before_a_late_rank, kill_a_waiting_rank,
     .cpu = {"shm,tcp", 4}, .gpu = {"cuda_ipc", 3}, .victims = RANK(1), .id_maker = 1},
    {"startup_names_a_rank_that_dies_at_any_moment", join_at_the_set_moment,
     kill_at_a_random_moment, .cpu = {"shm,tcp,ib", 4}, .gpu = {"cuda_ipc,tcp", 3}, .extra_runs = 2,
     .victims = RANK(1)},
    {"startup_names_an_ids_maker_that_dies_at_any_moment", join_at_the_set_moment,
     kill_at_a_random_moment, .cpu = {"shm,tcp,ib", 4}, .gpu = {"cuda_ipc", 3}, .extra_runs = 2,
     .victims = RANK(1), .id_maker = 1},
    {"startup_tree_names_a_relay_that_dies_waiting", join_a_tree_before_a_late_rank,
     kill_a_waiting_rank, .cpu = {"shm", 8}, .prepare = form_a_tree, .victims = RANK(1)},
    {"startup_tree_names_an_ids_maker_that_dies_waiting", join_a_tree_before_a_late_rank,
     kill_a_waiting_rank, .cpu = {"shm", 8}, .prepare = form_a_tree, .victims = RANK(1),
     .id_maker = 1},
    {"startup_tree_names_a_rank_that_dies_at_any_moment", join_at_the_set_moment,
     kill_at_a_random_moment, .cpu = {"shm,tcp", 8}, .prepare = form_a_tree, .extra_runs = 2,
     .victims = RANK(1)},
    {"startup_tree_names_a_stopped_relay_alone", join_below_a_stopped_relay, stop_a_waiting_relay,
     .cpu = {"shm", 8}, .prepare = form_a_tree, .victims = RANK(1)},
    {"startup_tree_carries_the_reason_of_a_failure", refuse_deep_in_a_tree, .cpu = {"shm", 8},
     .prepare = form_a_tree},
    {"startup_tree_forms_at_an_address", form_trees_at_an_address, .cpu = {"shm", 8},
     .prepare = form_a_tree_on_own_loopback},
    {"startup_at_an_address_asks_another_host_for_a_secret", rendezvous_across_hosts, NULL,
     .cpu = {"tcp", 2}, .prepare = isolate_on_bridge},
    {0},
};
