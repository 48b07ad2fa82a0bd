/* A rank's zero-copy call fails, and it reuses its buffers. A peer that goes on with the call must
 * neither write them, nor take what it finds there for a result. */
#include "test/faults/cases.h"

#define ENTER_WAIT_S 0.3

/* On a GPU this also waits for the stream, which the abort has to release. */
static void abort_in_a_call_and_reuse(chorale_comm *comm, bool repeats)
{
    struct aborter aborter;
    aborter_start(&aborter, comm);
    rank_notify();
    chorale_status status;
    do
        status = make_call(comm, scenario.test->call);
    while (status == CHORALE_OK && repeats);
    expect_status(status, CHORALE_ERR_ABORTED, "the waiting call");
    aborter_finish(&aborter);
    expect_idle_streams();
    buffers_mark();
}

static void reuse_beside(void (*victim)(chorale_comm *, struct call), bool repeats)
{
    chorale_comm *comm = rank_start();
    load_call(comm, scenario.test->call);
    rank_barrier();
    if (rank_is_victim()) {
        rank_notify();
        victim(comm, scenario.test->call);
        destroy_failed(comm);
    } else {
        abort_in_a_call_and_reuse(comm, repeats);
        rank_notify();
    }
    rank_barrier();
    if (!rank_is_victim())
        buffers_expect_mark();
}

static void call_on_waking(chorale_comm *comm, struct call call)
{
    rank_await_supervisor();
    rank_await_supervisor();
    if (make_call(comm, call) == CHORALE_OK)
        check_call(comm, call);
}

static void call_and_check_until_failure(chorale_comm *comm, struct call call)
{
    while (make_call(comm, call) == CHORALE_OK)
        if (scenario.shared->moment_s > 0)
            check_call(comm, call);
}

/* The victim makes its call as it wakes, before the abort has reached it. */
static void come_after_the_abort(void)
{
    reuse_beside(call_on_waking, false);
}

/* The victim is stopped at a random moment of its calls, and so mostly in the middle of one. */
static void be_stopped_in_mid_call(void)
{
    reuse_beside(call_and_check_until_failure, true);
}

static void stop_until_the_reuse(void)
{
    uint64_t random = seed_with(trial.seed, scenario.run);
    supervisor_await_ranks();
    supervisor_sleep(0.05 + random_below(&random, 10000) * 1e-6);
    supervisor_stop(first_victim());
    supervisor_sleep(ENTER_WAIT_S);
    supervisor_notify();
    supervisor_await_ranks_except(first_victim());
    scenario.shared->moment_s = now_s();
    supervisor_notify();
    supervisor_wake(first_victim());
}

/* Ranks 0 and 1 have gone direct, and wait for the other node, which makes no call. Rank 1 holds
 * its stream until after rank 0 has reused its buffers. */
static void abort_beside_a_waiting_peer(void)
{
    chorale_comm *comm = rank_start();
    load_call(comm, scenario.test->call);
    rank_barrier();
    if (self.rank == 1)
        EXPECT_OK(launch_call(comm, scenario.test->call));
    if (self.rank == 0)
        abort_in_a_call_and_reuse(comm, false);
    else
        rank_notify();
    rank_barrier();
    expect(self.rank != 1 || !self.device->streams_are_idle(), "rank 1's stream has gone on");
    if (self.rank != 0) {
        await_status(comm, now_s() + NOTICE_WITHIN_S);
        destroy_failed(comm);
    }
    rank_barrier();
    if (self.rank == 0)
        buffers_expect_mark();
}

static void notify_during_the_wait(void)
{
    supervisor_await_ranks();
    supervisor_sleep(ENTER_WAIT_S);
    supervisor_notify();
}

#define REUSE_CASE(name, run, call_kind, runs) \
    { \
        name, run, stop_until_the_reuse, .cpu = {"*-zero-copy", 2}, .gpu = {"*-zero-copy", 2}, \
                                         .extra_runs = (runs)-1, .victims = RANK(1), \
                                         .call.kind = (call_kind), .call.count = MAX_COUNT \
    }

const struct fault_case reuse_cases[] = {
    REUSE_CASE("late_allreduce_leaves_reused_buffers_alone", come_after_the_abort, ALLREDUCE, 1),
    REUSE_CASE("late_receive_takes_no_reused_buffer", come_after_the_abort, RING, 1),
    REUSE_CASE("stopped_allreduce_leaves_reused_buffers_alone", be_stopped_in_mid_call, ALLREDUCE,
               3),
    REUSE_CASE("stopped_allgather_leaves_reused_buffers_alone", be_stopped_in_mid_call, ALLGATHER,
               1),
    REUSE_CASE("stopped_alltoall_leaves_reused_buffers_alone", be_stopped_in_mid_call, ALLTOALL, 1),
    REUSE_CASE("stopped_receive_takes_no_reused_buffer", be_stopped_in_mid_call, RING, 2),
    {"abort_needs_nothing_of_a_peer_that_waits_for_the_network", abort_beside_a_waiting_peer,
     notify_during_the_wait, .gpu = {"tcp-registered", 4}, .call = {LARGE_ALLREDUCE}},
    {0},
};
