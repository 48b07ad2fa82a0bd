/* A rank destroys its communicator or exits while the others are still at work. */
#include <stdlib.h>

#include "test/faults/cases.h"

#define SMALL_BROADCAST .kind = BROADCAST, .count = 1

static void exit_after_the_last_call(void)
{
    setenv("CHORALE_PACKET_BYTES", "0", 1); /* a root that sends packets waits for its peers */

    chorale_comm *comm = rank_start();
    if (self.rank != 0) {
        rank_await_gone(RANK(0));
        expect_status(await_status(comm, now_s() + 0.3), CHORALE_OK, "a peer's exit");
    }
    EXPECT_OK(run_call(comm, (struct call){SMALL_BROADCAST}));
    if (self.rank == 0)
        exit(EXIT_SUCCESS);
    rank_barrier();
    double start_s = now_s();
    expect_status(run_call(comm, (struct call){SMALL_ALLREDUCE}), CHORALE_ERR_PEER,
                  "a call that needs the rank");
    expect_named(RANK(0));
    expect_within(start_s, NOTICE_WITHIN_S, "noticing the exit");
    destroy_failed(comm);
}

/* The send is the first use of the link, which the stopped rank has yet to answer. */
static void exit_after_a_send_to_a_stopped_rank(void)
{
    rank_open();
    chorale_comm *comm = rank_connect();
    int word = 7 * (self.rank == 0);
    rank_notify();
    rank_await_supervisor();
    if (self.rank == 0) {
        EXPECT_OK(chorale_send(&word, 1, CHORALE_INT32, first_victim(), comm, NULL));
        exit(EXIT_SUCCESS);
    }
    if (rank_is_victim()) {
        EXPECT_OK(chorale_recv(&word, 1, CHORALE_INT32, 0, comm, NULL));
        expect(word == 7, "it received %d", word);
    }
    EXPECT_OK(chorale_comm_destroy(comm));
}

static void stop_the_victim_for_a_while(void)
{
    supervisor_await_ranks();
    supervisor_stop(first_victim());
    supervisor_notify();
    supervisor_sleep(4);
    supervisor_wake(first_victim());
}

static void refuse_a_message_after_the_peer_has_left(void)
{
    chorale_comm *comm = rank_start();
    for (int turn = 0; turn < 2; turn++) {
        rank_barrier();
        if (self.rank != turn)
            continue;
        expect_status(chorale_bootstrap_allgather(NULL, NULL, 1, comm), CHORALE_ERR_ARGUMENT,
                      "the bad call");
        EXPECT_OK(chorale_comm_destroy(comm));
    }
}

/* Ranks 1 and 3 are the ring neighbours of the rank that exits, and make no call. */
static void exit_before_a_split(void)
{
    chorale_comm *comm = rank_start(), *child;
    rank_barrier();
    if (self.rank == 2)
        exit(EXIT_SUCCESS);
    double start_s = now_s();
    if (self.rank == 0) {
        expect_status(chorale_comm_split(comm, 0, 0, NULL, &child), CHORALE_ERR_PEER, "the split");
        expect_named(RANK(2));
        expect_within(start_s, NOTICE_WITHIN_S, "noticing the exit");
    }
    rank_barrier();
    EXPECT_OK(chorale_comm_destroy(comm));
}

static chorale_comm *comm_at_exit;

static void make_last_calls(void)
{
    EXPECT_OK(run_call(comm_at_exit, (struct call){SMALL_ALLREDUCE}));
    EXPECT_OK(chorale_comm_destroy(comm_at_exit));
}

static void call_from_an_exit_handler(void)
{
    rank_open();
    atexit(make_last_calls);
    comm_at_exit = rank_connect();
    exit(EXIT_SUCCESS);
}

static void *wait_for_ever(void *comm)
{
    chorale_barrier(comm, NULL);
    return NULL;
}

static void exit_beside_a_call(void)
{
    chorale_comm *comm = rank_start();
    rank_barrier();
    if (self.rank == 0) {
        pthread_t thread;
        expect(pthread_create(&thread, NULL, wait_for_ever, comm) == 0, "cannot start a thread");
        pthread_detach(thread);
        sleep_s(0.3);
        exit(EXIT_SUCCESS);
    }
    expect_status(await_status(comm, now_s() + NOTICE_WITHIN_S), CHORALE_ERR_PEER, "the exit");
    expect_named(RANK(0));
    destroy_failed(comm);
}

/* The victims each take themselves for the root. Such a call only sends, so it may succeed. */
static void call_as_root(chorale_comm *comm)
{
    chorale_status status = make_call(comm, (struct call){SMALL_BROADCAST, .peer = self.rank});
    expect(status == CHORALE_OK || status == CHORALE_ERR_MISMATCH, "%s", chorale_last_error());
}

static void destroy_together_after_a_mismatch(void)
{
    rank_open();
    for (int round = 0; round < 5; round++) {
        chorale_comm *comm = rank_connect();
        rank_barrier();
        if (rank_is_victim())
            call_as_root(comm);
        rank_barrier();
        chorale_status status = chorale_comm_destroy(comm);
        if (rank_is_victim())
            expect_status(status, CHORALE_ERR_MISMATCH, "destroy");
    }
}

/* Rank 2 lies between the victims, and goes before a tick has carried their calls to it. */
static void destroy_an_idle_rank_first_after_a_mismatch(void)
{
    static const int turns[] = {2, 3, 1, 0, 4};
    rank_open();
    for (int round = 0; round < 5; round++) {
        chorale_comm *comm = rank_connect();
        if (rank_is_victim())
            call_as_root(comm);
        for (size_t turn = 0; turn < LENGTH(turns); turn++) {
            rank_barrier();
            if (self.rank != turns[turn])
                continue;
            chorale_status status = chorale_comm_destroy(comm);
            if (rank_is_victim())
                expect_status(status, CHORALE_ERR_MISMATCH, "destroy");
        }
    }
}

/* Rank 2 makes its call last, when both of its neighbours have gone. */
static void destroy_in_turn_after_a_mismatch(void)
{
    static const int turns[] = {0, 1, 3, 4, 2};
    chorale_comm *comm = rank_start();
    for (size_t turn = 0; turn < LENGTH(turns); turn++) {
        rank_barrier();
        if (self.rank != turns[turn])
            continue;
        if (rank_is_victim())
            call_as_root(comm);
        expect_status(chorale_comm_destroy(comm),
                      self.rank == 2 ? CHORALE_ERR_MISMATCH : CHORALE_OK, "destroy");
    }
}

const struct fault_case leaving_cases[] = {
    {"exit_without_destroy_fails_only_those_who_wait", exit_after_the_last_call, .cpu = {"*", 3},
     .gpu = {"cuda_ipc,tcp", 2}},
    {"exit_delivers_to_a_stopped_rank", exit_after_a_send_to_a_stopped_rank,
     stop_the_victim_for_a_while, .cpu = {"shm,tcp", 4}, .victims = RANK(3)},
    {"destroy_is_good_after_all_have_refused_a_message", refuse_a_message_after_the_peer_has_left,
     .cpu = {"shm", 2}},
    {"exit_ends_a_split_that_waits_for_it", exit_before_a_split, .cpu = {"shm", 4}},
    {"exit_handler_may_call_and_destroy", call_from_an_exit_handler, .cpu = {"shm,tcp", 2},
     .gpu = {"cuda_ipc", 2}},
    {"exit_beside_an_unfinished_call_is_a_death", exit_beside_a_call, .cpu = {"shm,tcp", 2}},
    {"destroy_reports_a_mismatch_to_two_ranks", destroy_together_after_a_mismatch,
     .cpu = {"shm,tcp", 2}, .gpu = {"cuda_ipc", 2}, .victims = RANK(0) | RANK(1)},
    {"destroy_reports_a_mismatch_across_idle_ranks", destroy_together_after_a_mismatch,
     .cpu = {"shm", 5}, .victims = RANK(1) | RANK(3)},
    {"destroy_reports_a_mismatch_after_an_idle_rank_has_left",
     destroy_an_idle_rank_first_after_a_mismatch, .cpu = {"shm", 5}, .victims = RANK(1) | RANK(3)},
    {"destroy_reports_a_mismatch_with_a_rank_that_has_left", destroy_in_turn_after_a_mismatch,
     .cpu = {"shm", 5}, .victims = RANK(0) | RANK(2)},
    {0},
};
