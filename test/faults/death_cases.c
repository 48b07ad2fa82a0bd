/* A rank is killed in mid-traffic, or forks. */
#include <chorale_channel.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/faults/cases.h"

#define ORPHAN_LIMIT_S 60

static bool is_forked_child;

/* In a forked child, all that the parent's other threads own would count as leaked. */
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void)
{
    return is_forked_child;
}

static void talk_until_the_death(chorale_comm *comm)
{
    expect_death(call_until_failure(comm, scenario.test->call), scenario.test->victims);
    expect_status(make_call(comm, scenario.test->call), CHORALE_ERR_PEER,
                  "a call after the failure");
    destroy_failed(comm);
}

static void survive_a_death(void)
{
    talk_until_the_death(rank_start());
}

/* The victim is killed while the others put to it and wait for its answer. */
static void survive_a_death_on_a_channel(void)
{
    static uint64_t memory[MIB / sizeof(uint64_t)];
    chorale_comm *comm = rank_start();
    chorale_channel *channel = NULL;
    for (int peer = 0; peer < trial.size; peer++)
        if (rank_is_victim() != (peer == first_victim()))
            EXPECT_OK(chorale_channel_open(memory, sizeof memory, peer, 0, comm, &channel));
    EXPECT_OK(chorale_flush(channel));
    rank_notify();
    if (rank_is_victim())
        rank_await_kill();
    chorale_status status = CHORALE_OK;
    for (int puts = 0; puts < 100 && status == CHORALE_OK; puts++)
        status = chorale_put(channel, 0, memory, sizeof memory);
    expect_death(status == CHORALE_OK ? chorale_wait(channel, 0, 1) : status,
                 scenario.test->victims);
    destroy_failed(comm);
}

static void survive_a_death_that_leaves_a_child(void)
{
    chorale_comm *comm = rank_start();
    /* Links are made on first use, and the child must inherit them. */
    EXPECT_OK(run_call(comm, scenario.test->call));
    pid_t child = rank_is_victim() ? fork() : 1;
    expect(child >= 0, "forking: %m");
    if (child == 0) {
        /* The pool kills it after the trial. This is in case the pool has been killed itself. */
        for (int i = 0; i < ORPHAN_LIMIT_S && kill(trial.supervisor, 0) == 0; i++)
            sleep(1);
        _exit(EXIT_SUCCESS);
    }
    talk_until_the_death(comm);
}

static void misuse_and_destroy(chorale_comm *comm)
{
    const chorale_status usage = CHORALE_ERR_USAGE;
    expect_status(chorale_barrier(comm, NULL), usage, "a forked child's barrier");
    expect_status(chorale_send(NULL, 0, CHORALE_INT8, 0, comm, NULL), usage,
                  "a forked child's send");
    expect_status(chorale_comm_sync(comm), usage, "a forked child's sync");
    chorale_comm *part;
    expect_status(chorale_comm_split(comm, 0, 0, NULL, &part), usage, "a forked child's split");
    expect_status(chorale_comm_shrink(comm, NULL, 0, NULL, &part), usage,
                  "a forked child's shrink");
    chorale_comm_revoke(comm);
    chorale_comm_destroy(comm);
}

static void run_child(chorale_comm *comm, void (*action)(chorale_comm *))
{
    pid_t child = fork_bound();
    if (child == 0) {
        is_forked_child = true;
        if (action)
            action(comm);
        exit(EXIT_SUCCESS);
    }
    int status;
    expect(waitpid(child, &status, 0) == child, "waiting for the forked child: %m");
    expect(status == 0, "the forked child ended with wait status %#x", status);
}

static void outlive_a_child(void (*action)(chorale_comm *))
{
    chorale_comm *comm = rank_start();
    expect_working(comm);
    if (self.rank == trial.size - 1)
        run_child(comm, action);
    rank_barrier();
    expect_status(await_status(comm, now_s() + 0.3), CHORALE_OK, "the communicator after a fork");
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

static void outlive_a_child_that_exits(void)
{
    outlive_a_child(NULL);
}

static void outlive_a_child_that_misuses_it(void)
{
    outlive_a_child(misuse_and_destroy);
}

const struct fault_case death_cases[] = {
    {"death_in_small_collectives_is_named", survive_a_death, kill_victims,
     .cpu = {"shm,tcp,ucx,ofi,ib", 4}, .gpu = {"cuda_ipc,*-no-packets,staged,tcp,ucx,ib*", 3},
     .victims = RANK(2), .call = {SMALL_ALLREDUCE}},
    {"death_in_large_collectives_is_named", survive_a_death, kill_victims, .cpu = {"*", 4},
     .gpu = {"cuda_ipc,*-zero-copy,staged,tcp,ucx,ib*", 3}, .victims = RANK(2),
     .call = {LARGE_ALLREDUCE}},
    {"death_in_zero_copy_collectives_of_several_nodes_is_named", survive_a_death, kill_victims,
     .gpu = {"tcp-registered", 4}, .victims = RANK(2), .call = {LARGE_ALLREDUCE}},
    {"death_in_send_and_recv_is_named", survive_a_death, kill_victims, .cpu = {"*", 4},
     .gpu = {"cuda_ipc,*-zero-copy,staged,tcp,ucx,ib*", 3}, .victims = RANK(2),
     .call = {LARGE_RING}},
    {"death_on_a_channel_is_named", survive_a_death_on_a_channel, kill_victims,
     .cpu = {"shm,tcp,ib", 3}, .victims = RANK(2)},
    {"death_of_rank_0_is_named", survive_a_death, kill_victims, .cpu = {"*", 4},
     .gpu = {"cuda_ipc,tcp", 3}, .victims = RANK(0), .call = {LARGE_ALLREDUCE}},
    {"death_is_not_hidden_by_a_forked_child", survive_a_death_that_leaves_a_child, kill_victims,
     .cpu = {"*", 4}, .gpu = {"cuda_ipc,tcp", 3}, .victims = RANK(2), .call = {SMALL_ALLREDUCE}},
    {"forked_child_that_exits_harms_nothing", outlive_a_child_that_exits, .cpu = {"*", 3},
     .gpu = {"cuda_ipc", 2}},
    {"forked_child_is_refused_and_its_destroy_harms_nothing", outlive_a_child_that_misuses_it,
     .cpu = {"*", 3}, .gpu = {"cuda_ipc,tcp", 2}},
    {0},
};
