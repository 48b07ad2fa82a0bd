/* One connection is reset, or carries set-up messages to a stopped peer, while both ranks live. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "test/faults/cases.h"
#include "test/faults/isolation.h"

#define MAX_FDS 256

/* More than a receiver's socket holds, and less than a sender's. */
#define BUFFERED_BYTES (512 * KIB)
#define BLOCKING_BYTES (16 * MIB)

enum direction { INCOMING = 1, OUTGOING = 2 };

static char message[BLOCKING_BYTES];

/* Only a connection for data or messages has carried so much. */
static void reset_busy_connections(unsigned directions)
{
    int count = 0;
    for (int fd = 0; fd < MAX_FDS; fd++) {
        struct tcp_info info;
        if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
            ((directions & INCOMING && info.tcpi_bytes_received > BUFFERED_BYTES) ||
             (directions & OUTGOING && info.tcpi_bytes_acked > BUFFERED_BYTES)))
            count += reset_connection(fd);
    }
    expect(count, "no connection was reset");
    trial.shared->fault_s = now_s();
}

static void expect_lost_connection(chorale_comm *comm, chorale_status status)
{
    const char *error = chorale_last_error();
    expect_status(status, CHORALE_ERR_PEER, "the reset");
    expect(strstr(error, " lost ") && !strstr(error, "died") && !strstr(error, "exited"), "%s",
           error);
    expect_named(RANK(!self.rank));
    expect_within(trial.shared->fault_s, NOTICE_WITHIN_S, "noticing the reset");
    rank_barrier();
    destroy_failed(comm);
}

/* The runs reset one direction, the other, and both. A case with no call stays idle. */
static void notice_a_reset_link(void)
{
    chorale_comm *comm = rank_start();
    EXPECT_OK(run_call(comm, (struct call){LARGE_ALLREDUCE}));
    rank_barrier();
    if (self.rank == 0)
        reset_busy_connections((unsigned)scenario.run + 1);
    rank_barrier();
    expect_lost_connection(comm, scenario.test->call.count
                                     ? run_call(comm, scenario.test->call)
                                     : await_status(comm, now_s() + NOTICE_WITHIN_S));
}

static void send_message(chorale_comm *comm, size_t bytes, int peer)
{
    memset(message, 'a' + peer, bytes);
    EXPECT_OK(chorale_bootstrap_send(message, bytes, peer, 0, comm));
}

static void receive_message(chorale_comm *comm, size_t bytes)
{
    memset(message, 0, bytes);
    EXPECT_OK(chorale_bootstrap_recv(message, bytes, 0, 0, comm));
    expect(*message == 'a' + self.rank && memcmp(message, message + 1, bytes - 1) == 0,
           "the message is wrong");
}

/* Each reset comes while much of a message is still in the sockets. */
static void outlast_resets_of_messages(void)
{
    rank_open();
    chorale_comm *comm = rank_connect();
    for (int round = 0; round < 6; round++) {
        if (self.rank == 0) {
            send_message(comm, BLOCKING_BYTES, 1);
            EXPECT_OK(chorale_bootstrap_send(&round, sizeof round, 1, 0, comm));
            reset_busy_connections(OUTGOING);
            continue;
        }
        int number = -1;
        receive_message(comm, BLOCKING_BYTES);
        EXPECT_OK(chorale_bootstrap_recv(&number, sizeof number, 0, 0, comm));
        expect(number == round, "message %d came in the place of %d", number, round);
    }
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

/* Returns with rank 0 connected to rank 1, which is stopped. */
static chorale_comm *connect_to_a_stopped_rank(void)
{
    setenv("CHORALE_NETWORK_TIMEOUT", "1", 1);
    rank_open();
    chorale_comm *comm = rank_connect();
    if (self.rank == 0)
        send_message(comm, 1, 1);
    if (self.rank == 1)
        receive_message(comm, 1);
    rank_notify();
    rank_await_supervisor();
    return comm;
}

static void stop_rank_1_past_the_network_timeout(void)
{
    stop_rank_1();
    supervisor_sleep(3);
    expect(!scenario.shared->moment_s, "rank 0 ended with a message unsent");
    supervisor_wake(1);
}

static void send_and_destroy(void)
{
    chorale_comm *comm = connect_to_a_stopped_rank();
    if (self.rank == 0)
        send_message(comm, BUFFERED_BYTES, 1);
    else
        receive_message(comm, BUFFERED_BYTES);
    EXPECT_OK(chorale_comm_destroy(comm));
    scenario.shared->moment_s = now_s();
}

static void *send_to_rank_1(void *comm)
{
    send_message(comm, BLOCKING_BYTES, 1);
    return NULL;
}

static void send_past_a_blocked_send(void)
{
    chorale_comm *comm = connect_to_a_stopped_rank();
    if (self.rank == 0) {
        pthread_t thread;
        expect(pthread_create(&thread, NULL, send_to_rank_1, comm) == 0, "starting a thread");
        sleep_s(0.2);
        EXPECT_OK(chorale_bootstrap_send("c", 1, 2, 0, comm));
        rank_notify();
        pthread_join(thread, NULL);
    } else {
        receive_message(comm, self.rank == 1 ? BLOCKING_BYTES : 1);
        rank_notify();
    }
    rank_barrier();
    EXPECT_OK(chorale_comm_destroy(comm));
}

const struct fault_case connection_cases[] = {
    {"message_to_a_stopped_rank_outlasts_the_network_timeout_and_destroy", send_and_destroy,
     stop_rank_1_past_the_network_timeout, .cpu = {"shm,tcp", 2}},
    {"message_to_a_stopped_rank_holds_up_no_other", send_past_a_blocked_send,
     stop_rank_1_between_notifications, .cpu = {"shm,tcp", 3}},
    {"reset_loses_and_repeats_no_message", outlast_resets_of_messages, NULL, .cpu = {"tcp", 2}},
    {"reset_link_is_named_as_such_in_a_call", notice_a_reset_link, NULL, .cpu = {"tcp", 2},
     .gpu = {"tcp", 2}, .extra_runs = 2, .call = {LARGE_ALLREDUCE}},
    {"reset_link_is_named_as_such_while_idle", notice_a_reset_link, NULL, .cpu = {"tcp", 2},
     .extra_runs = 2},
    {0},
};
