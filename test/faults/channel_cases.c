/* A channel's peer is stopped or killed in the middle of a copy. Rank 0 owns the memory. */
#include <chorale/front.h>
#include <chorale_channel.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "test/faults/cases.h"
#include "test/support/process.h"

enum { BYTES = 4 << 20, MARK = 'm' };

static char *memory, *trap;

static bool is_marked(const char *bytes)
{
    return *bytes == MARK && memcmp(bytes, bytes + 1, BYTES - 1) == 0;
}

static chorale_channel *open_channel(chorale_comm *comm)
{
    chorale_channel *channel;
    chorale_channel_handle handle;
    if (!memory)
        EXPECT_OK(chorale_mem_alloc(CHORALE_MEM_HOST, 0, BYTES, (void **)&memory));
    EXPECT_OK(chorale_channel_open(memory, BYTES, !self.rank, 0, comm, &channel));
    EXPECT_OK(chorale_channel_describe(channel, &handle));
    return channel;
}

static void pause_in_mid_copy(int number)
{
    (void)number;
    rank_notify();
    rank_await_supervisor();
    mprotect(trap, (size_t)getpagesize(), PROT_READ | PROT_WRITE);
}

/* A copy from or to this buffer faults half-way. The handler notifies the supervisor, and waits for
 * its answer. */
static char *make_buffer_with_a_trap(void)
{
    char *buffer = memset(allocate_shared(BYTES), 'b', BYTES);
    trap = buffer + BYTES / 2;
    mprotect(trap, (size_t)getpagesize(), PROT_NONE);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = pause_in_mid_copy}, NULL);
    return buffer;
}

static void kill_rank_1(void)
{
    supervisor_await_ranks();
    supervisor_kill(RANK(1));
    supervisor_notify();
}

static void copy_until_stopped(chorale_comm *comm, chorale_channel *channel, bool gets)
{
    char *buffer = make_buffer_with_a_trap();
    chorale_status status =
        gets ? chorale_get(channel, buffer, 0, BYTES) : chorale_put(channel, 0, buffer, BYTES);
    if (!gets && status == CHORALE_OK)
        status = chorale_signal(channel, 0, 1);
    expect_status(status, CHORALE_ERR_PEER, "the copy");
    expect_named(RANK(0));
    rank_barrier();
    EXPECT_OK(chorale_comm_abort(comm));
}

static void await_fault(void)
{
    rank_notify();
    rank_await_supervisor();
}

static void mark_and_wake(double start_s)
{
    expect_within(start_s, ABORT_WITHIN_S, "taking the memory back");
    memset(memory, MARK, BYTES);
    rank_notify();
    rank_barrier();
    expect(is_marked(memory), "the peer wrote to memory that rank 0 had back");
}

enum ending { CLOSE, DESTROY, ABORT };

static void take_back(enum ending ending, bool gets)
{
    chorale_comm *comm = rank_start();
    chorale_channel *channel = open_channel(comm);
    if (self.rank == 1) {
        copy_until_stopped(comm, channel, gets);
        return;
    }
    await_fault();
    double start_s = now_s();
    EXPECT_OK(ending == CLOSE     ? chorale_channel_close(channel)
              : ending == DESTROY ? chorale_comm_destroy(comm)
                                  : chorale_comm_abort(comm));
    expect(gets || memchr(memory, 'b', BYTES), "what had been put is lost");
    mark_and_wake(start_s);
    if (ending == CLOSE)
        EXPECT_OK(chorale_comm_abort(comm));
    EXPECT_OK(chorale_mem_free(memory));
}

static void close_during_a_put(void)
{
    take_back(CLOSE, false);
}

static void destroy_during_a_put(void)
{
    take_back(DESTROY, false);
}

static void abort_during_a_put(void)
{
    take_back(ABORT, false);
}

static void close_during_a_get(void)
{
    take_back(CLOSE, true);
}

/* A second communicator has a channel on the same memory, and a third a registration. */
static void abort_beside_other_users(void)
{
    chorale_comm *comm = rank_start(), *second = rank_connect(), *third = rank_connect();
    chorale_channel *channel = open_channel(comm), *other = open_channel(second);
    chorale_registration *registration;
    EXPECT_OK(chorale_mem_register(memory, BYTES, third, &registration));
    EXPECT_OK(chorale_registration_wait(registration));
    if (self.rank == 1) {
        copy_until_stopped(comm, channel, false);
        memset(memory, 0, BYTES);
    } else {
        await_fault();
        double start_s = now_s();
        EXPECT_OK(chorale_comm_abort(comm));
        mark_and_wake(start_s);
    }
    expect_status(chorale_signal(other, 0, 1), CHORALE_ERR_PEER, "a signal on the other channel");
    EXPECT_OK(chorale_allreduce(memory, memory, BYTES, CHORALE_INT8, CHORALE_SUM, third, NULL));
    expect(is_marked(memory), "a peer has read stale pages");
    EXPECT_OK(chorale_comm_abort(second));
    EXPECT_OK(chorale_comm_destroy(third));
    EXPECT_OK(chorale_mem_free(memory));
}

/* Rank 2 takes over from rank 1 before the first communicator is aborted. */
static void outlive_a_put(void)
{
    chorale_comm *comm = rank_start(), *pair;
    EXPECT_OK(chorale_comm_split(comm, self.rank % 2, self.rank, NULL, &pair));
    chorale_channel *channel = self.rank < 2 ? open_channel(comm) : NULL;
    if (self.rank == 1)
        chorale_put(channel, 0, make_buffer_with_a_trap(), BYTES);
    channel = open_channel(pair);
    await_fault();
    EXPECT_OK(chorale_comm_abort(comm));
    rank_barrier();
    EXPECT_OK(chorale_signal(channel, 0, UINT64_MAX));
    EXPECT_OK(chorale_wait(channel, 0, UINT64_MAX));
    EXPECT_OK(chorale_comm_destroy(pair));
    EXPECT_OK(chorale_mem_free(memory));
}

static void *wait_for_no_signal(void *channel)
{
    expect_status(chorale_wait(channel, BYTES - 8, UINT64_MAX), CHORALE_ERR_ABORTED, "the wait");
    return NULL;
}

static atomic_bool is_held;

static void hold_this_thread(int number)
{
    (void)number;
    for (is_held = true; is_held;)
        sleep_s(0.001);
}

/* The call that the abort interrupts has yet to return, and so to free the communicator. */
static void abort_during_a_put_and_a_wait(void)
{
    chorale_comm *comm = rank_start();
    chorale_channel *channel = open_channel(comm);
    if (self.rank == 1) {
        copy_until_stopped(comm, channel, false);
        return;
    }
    pthread_t thread;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = hold_this_thread}, NULL);
    expect(pthread_create(&thread, NULL, wait_for_no_signal, channel) == 0, "starting a thread");
    await_fault();
    sleep_s(0.5);
    for (pthread_kill(thread, SIGUSR1); !is_held;)
        sleep_s(0.001);
    double start_s = now_s();
    EXPECT_OK(chorale_comm_abort(comm));
    mark_and_wake(start_s);
    is_held = false;
    pthread_join(thread, NULL);
    EXPECT_OK(chorale_mem_free(memory));
}

static void put_to_a_rank_that_exits(void)
{
    chorale_comm *comm = rank_start();
    chorale_channel *channel = open_channel(comm);
    rank_barrier();
    if (self.rank == 0)
        exit(EXIT_SUCCESS);
    chorale_status status = CHORALE_OK;
    for (double start_s = now_s(); status == CHORALE_OK; poll_pause(start_s)) {
        status = chorale_put(channel, 0, memory, 8);
        expect_within(start_s, NOTICE_WITHIN_S, "noticing the exit");
    }
    expect_status(status, CHORALE_ERR_PEER, "the put");
    expect_named(RANK(0));
    EXPECT_OK(chorale_comm_abort(comm));
}

static void *keep_putting(void *channel)
{
    while (chorale_put(channel, 0, memory, 8) == CHORALE_OK)
        sleep_s(0.001);
    return NULL;
}

static void time_out_soon(void)
{
    setenv("CHORALE_TIMEOUT", "2", 1);
}

/* Rank 0 flushes a put to the stopped rank 1, while a thread of its own keeps rank 2 busy. */
static void flush_beside_traffic(void)
{
    static uint64_t relayed[2];
    chorale_comm *comm = rank_start();
    chorale_channel *channels[3];
    memory = (char *)&relayed[1];
    for (int peer = 0; peer < 3; peer++)
        EXPECT_OK(chorale_channel_open(relayed, 8, peer, 0, comm, &channels[peer]));
    for (int peer = 0; peer < 3; peer++)
        EXPECT_OK(chorale_flush(channels[peer]));
    await_fault();
    if (self.rank == 0) {
        pthread_t thread;
        double start_s = now_s();
        EXPECT_OK(chorale_put(channels[1], 0, memory, 8));
        expect(pthread_create(&thread, NULL, keep_putting, channels[2]) == 0, "starting a thread");
        expect_status(chorale_comm_flush(comm), CHORALE_ERR_TIMEOUT, "the flush");
        expect_named(RANK(1));
        expect_within(start_s, 4, "the timeout");
        pthread_join(thread, NULL);
    }
    rank_notify();
    rank_barrier();
    EXPECT_OK(chorale_comm_abort(comm));
}

struct place {
    char *memory;
    long pid;
};

/* Rank 1's memory, as its NIC has left it. */
static bool peer_is_marked(struct place place)
{
    static char copy[BYTES];
    struct iovec own = {copy, BYTES}, theirs = {place.memory, BYTES};
    return process_vm_readv((pid_t)place.pid, &own, 1, &theirs, 1, 0) == BYTES && is_marked(copy);
}

/* The second run's source is not the channel's memory. */
static void put_to_a_stopped_rank(void)
{
    chorale_comm *comm = rank_start();
    chorale_channel *channel = open_channel(comm);
    struct place own = {memory, getpid()}, places[2];
    char *source = scenario.run ? allocate_shared(BYTES) : memory;
    EXPECT_OK(chorale_bootstrap_allgather(&own, places, sizeof own, comm));
    EXPECT_OK(chorale_signal(channel, 0, 0));
    EXPECT_OK(chorale_flush(channel));
    await_fault();
    if (self.rank == 0) {
        EXPECT_OK(chorale_put(channel, 0, memset(source, MARK, BYTES), BYTES));
        sleep_s(1);
        expect(peer_is_marked(places[1]), "the put has waited for its target's process");
        rank_notify();
        EXPECT_OK(chorale_flush(channel));
        memset(source, 0, BYTES);
        EXPECT_OK(chorale_get(channel, source, 0, BYTES));
        EXPECT_OK(chorale_flush(channel));
        expect(is_marked(source), "the get is wrong");
    }
    rank_barrier();
    EXPECT_OK(chorale_comm_destroy(comm));
}

/* Rank 1 wakes to a get whose flush has failed. It may hear of the failure first, so the buffer
 * must also be seen to have been unpinned. */
static void get_from_a_stopped_rank(void)
{
    chorale_comm *comm = rank_start();
    chorale_channel *channel = open_channel(comm);
    EXPECT_OK(chorale_signal(channel, 0, 0));
    EXPECT_OK(chorale_flush(channel));
    await_fault();
    if (self.rank == 0) {
        memory = allocate_shared(BYTES);
        long before = process_pinned_bytes();
        EXPECT_OK(chorale_get(channel, memory, 0, BYTES));
        expect(process_pinned_bytes() >= before + BYTES, "the buffer has not been registered");
        sleep_s(0.3);
        EXPECT_OK(chorale_comm_revoke(comm));
        expect_status(chorale_flush(channel), CHORALE_ERR_ABORTED, "the flush");
        expect(process_pinned_bytes() <= before, "the buffer is still registered");
        memset(memory, MARK, BYTES);
        rank_notify();
        sleep_s(1);
        expect(is_marked(memory), "the peer wrote to a buffer that rank 0 had back");
    }
    rank_barrier();
    EXPECT_OK(chorale_comm_abort(comm));
}

const struct fault_case channel_cases[] = {
    {"put_by_rdma_lands_while_its_target_is_stopped", put_to_a_stopped_rank,
     stop_rank_1_between_notifications, .cpu = {"ib", 2}, .extra_runs = 1},
    {"failed_get_by_rdma_writes_nothing_later", get_from_a_stopped_rank,
     stop_rank_1_between_notifications, .cpu = {"ib", 2}},
    {"stopped_put_writes_nothing_after_a_close", close_during_a_put,
     stop_rank_1_between_notifications, .cpu = {"shm", 2}},
    {"stopped_put_writes_nothing_after_a_destroy", destroy_during_a_put,
     stop_rank_1_between_notifications, .cpu = {"shm", 2}},
    {"stopped_put_writes_nothing_after_an_abort", abort_during_a_put,
     stop_rank_1_between_notifications, .cpu = {"shm", 2}},
    {"stopped_put_writes_nothing_after_another_threads_abort", abort_during_a_put_and_a_wait,
     stop_rank_1_between_notifications, .cpu = {"shm", 2}},
    {"put_to_a_rank_that_has_exited_fails", put_to_a_rank_that_exits, .cpu = {"shm,tcp", 2}},
    {"stopped_get_fails_after_a_close", close_during_a_get, stop_rank_1_between_notifications,
     .cpu = {"shm", 2}},
    {"stopped_put_gives_other_users_of_the_memory_no_wrong_result", abort_beside_other_users,
     stop_rank_1_between_notifications, .cpu = {"shm", 2}},
    {"killed_put_leaves_other_channels_working", outlive_a_put, kill_rank_1, .cpu = {"shm", 3}},
    {"stuck_flush_times_out_beside_traffic_with_another_peer", flush_beside_traffic,
     stop_rank_1_between_notifications, .cpu = {"shm,tcp", 3}, .prepare = time_out_soon},
    {0},
};
