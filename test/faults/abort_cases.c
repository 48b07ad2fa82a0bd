/* An abort needs no peer, and neither does a destroy. */
#include "test/faults/cases.h"

/* Ample for a rank to get inside its wait: the abort frees the communicator. */
#define ENTER_WAIT_S 0.5

static void call_until_aborted(chorale_comm *comm)
{
    struct call call = scenario.test->call;
    struct aborter aborter;
    load_call(comm, call);
    if (scenario.gpu)
        EXPECT_OK(launch_call(comm, call));
    aborter_start(&aborter, comm);
    rank_notify();
    expect_status(scenario.gpu ? chorale_comm_sync(comm) : launch_call(comm, call),
                  CHORALE_ERR_ABORTED, "the waiting call");
    aborter_finish(&aborter);
    expect_idle_streams();
}

static void abort_and_start_again(void)
{
    chorale_comm *comm = rank_start();
    rank_barrier();
    if (self.rank == 0) {
        call_until_aborted(comm);
    } else {
        rank_notify();
        rank_await_supervisor();
        expect_status(await_status(comm, now_s() + NOTICE_WITHIN_S), CHORALE_ERR_PEER,
                      "a peer's abort");
        expect_named(RANK(0));
        destroy_failed(comm);
    }
    comm = rank_connect();
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

static void signal_during_the_wait(void)
{
    supervisor_await_ranks();
    supervisor_sleep(ENTER_WAIT_S);
    supervisor_notify();
}

static void abort_a_creation(void)
{
    rank_open();
    chorale_id id = rank_share_id();
    chorale_config config = rank_config();
    config.nonblocking = 1;
    if (!rank_is_victim()) {
        rank_notify();
        rank_await_supervisor();
    }
    chorale_comm *comm;
    EXPECT_OK(chorale_comm_init_id(&id, self.rank, trial.size, &config, &comm));
    if (rank_is_victim()) {
        rank_notify();
        rank_await_supervisor();
        rank_await_supervisor();
    } else {
        sleep_s(ENTER_WAIT_S);
        expect_status(chorale_comm_status(comm), CHORALE_IN_PROGRESS, "the creation");
    }
    double start_s = now_s();
    EXPECT_OK(chorale_comm_abort(comm));
    expect_within(start_s, ABORT_WITHIN_S, "aborting the creation");
    rank_notify();
}

/* The victim has joined when it stops, so rank 0 gets past connecting to the rendezvous server. */
static void stop_during_creation(void)
{
    supervisor_await_ranks();
    supervisor_sleep(ENTER_WAIT_S);
    supervisor_stop(first_victim());
    supervisor_notify();
    supervisor_await_ranks_except(first_victim());
    supervisor_wake(first_victim());
    supervisor_notify();
}

static void destroy_in_different_orders(void)
{
    enum { COUNT = 3 };
    chorale_comm *comms[COUNT] = {rank_start()};
    for (int i = 1; i < COUNT; i++) {
        comms[i] = rank_connect();
        rank_warm_up(comms[i]);
    }
    /* They take turns, so a destroy that awaited a peer's would never return. */
    for (int turn = 0; turn < COUNT * trial.size; turn++) {
        rank_barrier();
        if (turn % trial.size == self.rank)
            EXPECT_OK(chorale_comm_destroy(comms[(turn / trial.size + self.rank) % COUNT]));
    }
}

const struct fault_case abort_cases[] = {
    {"abort_ends_a_small_call_and_a_new_communicator_works", abort_and_start_again,
     signal_during_the_wait, .cpu = {"shm,tcp,ucx,ofi,ib", 2},
     .gpu = {"cuda_ipc,*-no-packets,tcp", 2}, .call = {SMALL_ALLREDUCE}},
    {"abort_ends_a_large_call_and_a_new_communicator_works", abort_and_start_again,
     signal_during_the_wait, .cpu = {"*", 2}, .gpu = {"*-zero-copy,staged,ucx,ib*", 2},
     .call = {LARGE_ALLREDUCE}},
    {"abort_ends_a_creation_whose_peer_is_stopped", abort_a_creation, stop_during_creation,
     .cpu = {"shm,tcp", 2}, .gpu = {"cuda_ipc", 2}, .victims = RANK(1)},
    {"abort_ends_a_creation_whose_ids_maker_is_stopped", abort_a_creation, stop_during_creation,
     .cpu = {"shm,tcp", 2}, .victims = RANK(1), .id_maker = 1},
    {"destroy_works_in_any_order", destroy_in_different_orders, .cpu = {"*", 3},
     .gpu = {"*-zero-copy,tcp", 2}},
    {0},
};
