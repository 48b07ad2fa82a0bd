/* Communicators of one process share its threads and connections, but not their fate. */

#include "test/faults/cases.h"
#include "test/support/process.h"

static chorale_comm *split(chorale_comm *parent, int color)
{
    chorale_comm *comm;
    EXPECT_OK(chorale_comm_split(parent, color, 0, NULL, &comm));
    return comm;
}

static void abort_some_of_many(void)
{
    chorale_comm *parent = rank_start(), *used = split(parent, 0), *unused = split(parent, 0);
    chorale_comm *kept = split(parent, 0), *failing[] = {parent, used, unused};
    expect_working(used);
    rank_barrier();
    for (size_t i = 0; i < LENGTH(failing); i++) {
        if (self.rank == 0) {
            EXPECT_OK(chorale_comm_abort(failing[i]));
            continue;
        }
        expect_status(await_status(failing[i], now_s() + NOTICE_WITHIN_S), CHORALE_ERR_PEER,
                      "the abort");
        expect_mention("aborted");
        destroy_failed(failing[i]);
    }
    expect_working(kept);
    EXPECT_OK(chorale_comm_destroy(kept));
}

/* A different rank is late each time, and so finishes while the others sleep. */
static void abort_the_parent_after_a_split(void)
{
    chorale_comm *world = rank_start();
    for (int round = 0; round < 20; round++) {
        chorale_comm *parent = split(world, 0);
        sleep_s(self.rank == round % trial.size ? 0.05 : 0);
        chorale_comm *comm = split(parent, 0);
        EXPECT_OK(chorale_comm_abort(parent));
        expect_working(comm);
        EXPECT_OK(chorale_comm_destroy(comm));
    }
    EXPECT_OK(chorale_comm_destroy(world));
}

/* The goodbyes are more than the socket to the stopped rank holds. */
static void leave_many_beside_a_stopped_rank(void)
{
    chorale_comm *comms[1000] = {rank_start()};
    for (size_t i = 1; i < LENGTH(comms); i++)
        comms[i] = split(*comms, 0);
    rank_notify();
    rank_await_supervisor();
    if (self.rank == 1)
        sleep_s(1.5); /* for the other's end to be noticed */
    for (size_t i = 0; i < LENGTH(comms); i++)
        EXPECT_OK(chorale_comm_destroy(comms[i]));
}

static void stop_rank_1_for_a_while(void)
{
    stop_rank_1();
    supervisor_sleep(1.5);
    supervisor_wake(1);
}

/* Rank 0 tries rank 2 in the place of rank 1, and gives up on it after 10 s. */
static void leave_after_passing_over_a_stopped_rank(void)
{
    chorale_comm *kept = rank_start(), *comm = split(kept, 0);
    int token = 0; /* so that rank 0 has a connection to rank 2 */
    if (self.rank == 0)
        EXPECT_OK(chorale_bootstrap_send(&token, sizeof token, 2, 0, comm));
    if (self.rank == 2)
        EXPECT_OK(chorale_bootstrap_recv(&token, sizeof token, 0, 0, comm));
    rank_notify();
    rank_await_supervisor();
    sleep_s((double[]){10.7, 0, 2, 0}[self.rank]);
    if (self.rank == 3)
        rank_await_supervisor();
    EXPECT_OK(chorale_comm_destroy(comm));
    expect_working(kept);
    EXPECT_OK(chorale_comm_destroy(kept));
}

static void stop_rank_2_until_rank_0_has_left(void)
{
    supervisor_await_ranks();
    supervisor_stop(2);
    supervisor_notify();
    supervisor_sleep(11.5);
    supervisor_wake(2);
    supervisor_notify();
}

static void refuse_the_first_call_and_leave(void)
{
    chorale_comm *parent = rank_start(), *comm = split(parent, 0);
    if (self.rank == 0) {
        expect_status(chorale_broadcast(&comm, &comm, 1, CHORALE_INT32, -7, comm, NULL),
                      CHORALE_ERR_ARGUMENT, "the call");
        EXPECT_OK(chorale_comm_destroy(comm));
    }
    rank_barrier();
    if (self.rank == 1) {
        expect_status(run_call(comm, (struct call){SMALL_ALLREDUCE}), CHORALE_ERR_MISMATCH,
                      "the call");
        destroy_failed(comm);
    }
    EXPECT_OK(chorale_comm_destroy(parent));
}

static void lose_a_rank_of_some(void)
{
    chorale_comm *parent = rank_start(), *unused = split(parent, 0);
    chorale_comm *without = split(parent, rank_is_victim());
    rank_barrier();
    expect_death(call_until_failure(parent, scenario.test->call), scenario.test->victims);
    expect_death(await_status(unused, now_s() + NOTICE_WITHIN_S), scenario.test->victims);
    destroy_failed(parent);
    destroy_failed(unused);
    expect_working(without);
    EXPECT_OK(chorale_comm_destroy(without));
}

/* Rank 1 is stopped, and rank 2 has destroyed the split. Neither is needed for ranks 0 and 3. */
static void connect_past_absent_ranks(void)
{
    chorale_comm *parent = rank_start(), *comm = split(parent, 0);
    if (self.rank == 2)
        EXPECT_OK(chorale_comm_destroy(comm));
    rank_notify();
    rank_await_supervisor();
    int value = self.rank ? 0 : 42;
    if (self.rank == 0) {
        EXPECT_OK(chorale_send(&value, 1, CHORALE_INT32, 3, comm, NULL));
        EXPECT_OK(chorale_comm_destroy(comm));
    }
    if (self.rank == 3) {
        sleep_s(0.5); /* until the sender has left */
        EXPECT_OK(chorale_recv(&value, 1, CHORALE_INT32, 0, comm, NULL));
        expect(value == 42, "it received %d", value);
    }
    rank_notify();
    rank_barrier();
    if (self.rank % 2)
        EXPECT_OK(chorale_comm_destroy(comm));
    EXPECT_OK(chorale_comm_destroy(parent));
}

static void call_first_on_a_split_that_a_rank_has_left(void)
{
    chorale_comm *parent = rank_start(), *comm = split(parent, 0);
    double start_s = now_s();
    if (self.rank == 1) {
        EXPECT_OK(chorale_comm_destroy(comm));
    } else {
        expect_status(run_call(comm, (struct call){SMALL_ALLREDUCE}), CHORALE_ERR_PEER, "the call");
        expect_named(RANK(1));
        expect_within(start_s, NOTICE_WITHIN_S, "noticing the departure");
        destroy_failed(comm);
    }
    expect_working(parent);
    EXPECT_OK(chorale_comm_destroy(parent));
}

/* The last rank comes when the others have given up, and must not take their data for a split. */
static void come_too_late_to_a_split(void)
{
    chorale_comm *parent = rank_start(), *comm;
    chorale_config config = CHORALE_CONFIG_INIT;
    config.timeout_s = 1.5;
    bool is_late = self.rank == trial.size - 1;
    if (is_late) {
        rank_barrier();
        sleep_s(0.2);
    }
    expect_status(chorale_comm_split(parent, 0, 0, &config, &comm), CHORALE_ERR_TIMEOUT,
                  "the split");
    expect(text_mentions(chorale_last_error(), "for rank %d", trial.size - 1), "%s",
           chorale_last_error());
    if (!is_late)
        rank_barrier();
    comm = split(parent, 0);
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
    EXPECT_OK(chorale_comm_destroy(parent));
}

/* Each rank talks to more than its neighbours once. The connections close, and open again. */
static void let_connections_go_idle(void)
{
    rank_open();
    chorale_comm *comm = rank_connect();
    for (int round = 0; round < 2; round++) {
        int opposite = (self.rank + trial.size / 2) % trial.size, got = -1;
        EXPECT_OK(chorale_bootstrap_send(&round, sizeof round, opposite, 0, comm));
        EXPECT_OK(chorale_bootstrap_recv(&got, sizeof got, opposite, 0, comm));
        expect(got == round, "message %d came in the place of %d", got, round);
        int fds = process_count_fds();
        for (double start_s = now_s(); !round && process_count_fds() > fds - 2; sleep_s(0.05))
            expect_within(start_s, NOTICE_WITHIN_S, "closing idle connections");
        rank_barrier();
    }
    EXPECT_OK(chorale_comm_destroy(comm));
}

const struct fault_case sharing_cases[] = {
    {"abort_leaves_other_communicators_alone", abort_some_of_many, .cpu = {"*", 3},
     .gpu = {"cuda_ipc", 2}},
    {"abort_of_the_parent_leaves_a_new_split_alone", abort_the_parent_after_a_split,
     .cpu = {"shm,tcp", 4}},
    {"goodbyes_of_many_reach_a_stopped_rank", leave_many_beside_a_stopped_rank,
     stop_rank_1_for_a_while, .cpu = {"shm", 2}},
    {"goodbye_reaches_a_rank_that_was_passed_over", leave_after_passing_over_a_stopped_rank,
     stop_rank_2_until_rank_0_has_left, .cpu = {"shm", 4}},
    {"refused_first_call_on_a_split_is_a_mismatch", refuse_the_first_call_and_leave,
     .cpu = {"shm,tcp", 2}},
    {"death_fails_just_the_communicators_of_that_rank", lose_a_rank_of_some, kill_victims,
     .cpu = {"shm,tcp", 4}, .gpu = {"cuda_ipc", 3}, .victims = RANK(2), .call = {SMALL_ALLREDUCE}},
    {"first_send_on_a_split_needs_only_its_receiver", connect_past_absent_ranks,
     stop_rank_1_between_notifications, .cpu = {"shm", 4}},
    {"first_call_on_a_split_names_a_rank_that_has_left", call_first_on_a_split_that_a_rank_has_left,
     .cpu = {"shm,tcp", 2}, .gpu = {"cuda_ipc", 2}},
    {"split_names_a_late_rank_and_fails_it_too", come_too_late_to_a_split, .cpu = {"shm,tcp", 5}},
    {"idle_connections_close_and_open_again", let_connections_go_idle, .cpu = {"shm,tcp", 4}},
    {0},
};
