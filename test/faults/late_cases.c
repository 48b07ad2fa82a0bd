/* A rank sleeps or is stopped. That is no failure until the timeout. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/faults/cases.h"

/* Twice the network's timeout, so a library that took the stop for a cut has time to say so. */
#define STOP_S 4.0

static void warn_early(void)
{
    setenv("CHORALE_WARN_AFTER", "0.5", 1);
    setenv("CHORALE_NETWORK_TIMEOUT", "2", 1);
}

/* The timeout bounds start-up too, which is slow on a GPU that other cases share. */
static int timeout_s(void)
{
    return scenario.gpu ? 4 : 2;
}

static void time_out_early(void)
{
    char text[16];
    snprintf(text, sizeof text, "%d", timeout_s());
    setenv("CHORALE_TIMEOUT", text, 1);
}

/* The supervisor's first notification lets the others make their call, and its second
 * the victim. */
static chorale_comm *start_and_await_turn(void)
{
    chorale_comm *comm = rank_start();
    EXPECT_OK(run_call(comm, scenario.test->call));
    rank_notify();
    rank_await_supervisor();
    if (rank_is_victim())
        rank_await_supervisor();
    return comm;
}

static void finish_late(void)
{
    chorale_comm *comm = start_and_await_turn();
    struct call call = scenario.test->call;
    call.seed++;
    EXPECT_OK(run_call(comm, call));
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

static bool is_the_warning(const char *line)
{
    bool names_call = scenario.test->call.kind == RING ? strstr(line, "send") || strstr(line, "rec")
                                                       : strstr(line, "allreduce(") != NULL;
    return names_call && strstr(line, "warning") &&
           text_mentions(line, "for rank %d", first_victim());
}

static int count_warnings(void)
{
    int count = 0;
    for (int rank = 0; rank < trial.size; rank++) {
        char *rest, *line = strtok_r(stderr_of(rank), "\n", &rest);
        for (; line; line = strtok_r(NULL, "\n", &rest))
            count += is_the_warning(line);
    }
    return count;
}

static void await_warning(void)
{
    int before = count_warnings(); /* a busy machine can make any rank late */
    supervisor_notify();
    for (double start_s = now_s(); count_warnings() == before; supervisor_sleep(0.05))
        expect_within(start_s, NOTICE_WITHIN_S, "a warning that names the late rank and the call");
}

static void hold_back_until_the_warning(void)
{
    supervisor_await_ranks();
    await_warning();
    supervisor_notify();
}

static void stop_past_the_warning(void)
{
    supervisor_await_ranks();
    supervisor_stop(first_victim());
    await_warning();
    supervisor_sleep(trial.shared->fault_s + STOP_S - now_s());
    supervisor_wake(first_victim());
    supervisor_notify();
}

static void time_out(void)
{
    chorale_comm *comm = start_and_await_turn();
    if (rank_is_victim()) {
        expect(await_status(comm, now_s() + NOTICE_WITHIN_S) != CHORALE_OK,
               "the timeout did not reach the late rank");
    } else {
        expect_status(run_call(comm, scenario.test->call), CHORALE_ERR_TIMEOUT, "the waiting call");
        expect(text_mentions(chorale_last_error(), "for rank %d", first_victim()),
               "the late rank %d is not blamed in \"%s\"", first_victim(), chorale_last_error());
        expect(now_s() > trial.shared->fault_s + 0.9 * timeout_s(), "the timeout came early");
        expect_within(trial.shared->fault_s, timeout_s() + NOTICE_WITHIN_S, "the timeout");
    }
    destroy_failed(comm);
    rank_notify();
}

static void await_timeouts(void)
{
    supervisor_notify();
    supervisor_await_ranks_except(first_victim());
    supervisor_notify();
}

static void hold_back_past_the_timeout(void)
{
    supervisor_await_ranks();
    trial.shared->fault_s = now_s();
    await_timeouts();
}

static void stop_past_the_timeout(void)
{
    supervisor_await_ranks();
    supervisor_stop(first_victim());
    await_timeouts();
    supervisor_wake(first_victim());
}

static void suspend_all_past_the_timeout(void)
{
    supervisor_await_ranks();
    supervisor_notify();
    supervisor_sleep(0.3);
    for (int rank = 0; rank < trial.size; rank++)
        supervisor_stop(rank);
    supervisor_sleep(timeout_s() + 0.5);
    for (int rank = 0; rank < trial.size; rank++)
        supervisor_wake(rank);
    supervisor_sleep(0.3);
    supervisor_notify();
}

/* Rank 1 keeps rank 0's group moving for far longer than the timeout, and the victim
 * sends nothing. */
static void trickle_beside_a_stuck_receive(void)
{
    enum { PIECES = 120 };
    chorale_comm *comm = rank_start();
    chorale_stream stream = self.device->streams[0];
    int *words = self.device->allocate((PIECES + 1) * sizeof *words);
    rank_barrier();
    double start_s = now_s();
    chorale_status status = CHORALE_OK;
    if (self.rank == 0) {
        EXPECT_OK(chorale_group_begin());
        for (int i = 0; i <= PIECES; i++)
            EXPECT_OK(
                chorale_recv(words + i, 1, CHORALE_INT32, i ? 1 : first_victim(), comm, stream));
        status = chorale_group_end();
    }
    for (int i = 0; i < PIECES && self.rank == 1 && status == CHORALE_OK; i++) {
        status = chorale_send(words, 1, CHORALE_INT32, 0, comm, stream);
        sleep_s(0.1);
    }
    if (status == CHORALE_OK)
        status = await_status(comm, start_s + timeout_s() + NOTICE_WITHIN_S);
    expect_status(status, CHORALE_ERR_TIMEOUT, "the stuck receive");
    expect(text_mentions(chorale_last_error(), "for rank %d", first_victim()),
           "the late rank is not blamed in \"%s\"", chorale_last_error());
    expect_within(start_s, timeout_s() + NOTICE_WITHIN_S, "the timeout");
    destroy_failed(comm);
    self.device->release(words, (PIECES + 1) * sizeof *words);
}

const struct fault_case late_cases[] = {
    {"suspended_job_carries_on", finish_late, suspend_all_past_the_timeout,
     .cpu = {"shm,tcp,ib", 2}, .gpu = {"cuda_ipc", 2}, .prepare = time_out_early,
     .victims = RANK(1), .call = {LARGE_ALLREDUCE}},
    {"traffic_with_one_peer_hides_no_wait_for_another", trickle_beside_a_stuck_receive,
     .cpu = {"shm,tcp", 3}, .gpu = {"cuda_ipc", 3}, .prepare = time_out_early, .victims = RANK(2)},
    {"stopped_rank_is_warned_of_and_finishes", finish_late, stop_past_the_warning,
     .cpu = {"shm,tcp,ucx,ofi,ib", 4}, .gpu = {"cuda_ipc", 4}, .prepare = warn_early,
     .victims = RANK(2), .call = {SMALL_ALLREDUCE}},
    {"stopped_receiver_of_a_large_send_is_no_cut", finish_late, stop_past_the_warning,
     .cpu = {"*", 4}, .gpu = {"tcp,ucx,ib", 4}, .prepare = warn_early, .victims = RANK(2),
     .call = {LARGE_RING}},
    {"stopped_rank_is_named_by_the_timeout", time_out, stop_past_the_timeout,
     .cpu = {"shm,tcp,ucx,ofi,ib", 4}, .gpu = {"tcp", 4}, .prepare = time_out_early,
     .victims = RANK(2), .call = {SMALL_ALLREDUCE}},
    {"sleeping_rank_is_named_by_the_timeout", time_out, hold_back_past_the_timeout,
     .cpu = {"shm,tcp", 4}, .gpu = {"cuda_ipc", 4}, .prepare = time_out_early, .victims = RANK(2),
     .call = {SMALL_ALLREDUCE}},
    {"sleeping_rank_is_warned_of_and_finishes", finish_late, hold_back_until_the_warning,
     .cpu = {"*", 4}, .gpu = {"*-zero-copy", 4}, .prepare = warn_early, .victims = RANK(2),
     .call = {LARGE_ALLREDUCE}},
    {0},
};
