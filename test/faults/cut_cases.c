/* The network between two nodes is cut, so that packets vanish and no connection is closed. Or a
 * connection is reset, while both ends live. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "test/faults/cases.h"
#include "test/faults/isolation.h"

#define NETWORK_TIMEOUT "2"
#define NOTICE_CUT_WITHIN_S (2 + 3.0)

static bool is_bridged(void)
{
    return scenario.test->prepare == isolate_on_bridge;
}

static chorale_status idle_until_failure(chorale_comm *comm)
{
    rank_notify();
    rank_await_supervisor();
    return await_status(comm, scenario.shared->moment_s + NOTICE_CUT_WITHIN_S);
}

/* A case with no call is idle. */
static void notice_the_cut(void)
{
    setenv("CHORALE_NETWORK_TIMEOUT", NETWORK_TIMEOUT, 1);
    if (is_bridged())
        enter_bridged_node(node_of(self.rank));
    chorale_comm *comm = rank_start();
    struct call call = scenario.test->call;
    chorale_status status = call.count ? call_until_failure(comm, call) : idle_until_failure(comm);
    expect(status != CHORALE_OK, "no error came within %.0f s of the cut", NOTICE_CUT_WITHIN_S);
    expect(trial.shared->fault_s > 0, "before the cut, %s", chorale_last_error());

    unsigned other_side = 0;
    for (int rank = 0; rank < trial.size; rank++)
        other_side |= node_of(rank) != node_of(self.rank) ? RANK(rank) : 0;
    expect_named(other_side);
    if (call.count)
        rank_await_supervisor();
    expect_within(scenario.shared->moment_s, NOTICE_CUT_WITHIN_S, "noticing the cut");
    destroy_failed(comm);
}

/* Running `ip` takes a while, so the cut lies between fault_s and moment_s. */
static void cut_the_network(void)
{
    supervisor_await_ranks();
    supervisor_sleep(scenario.test->call.count ? 0.02 : 0.5);
    trial.shared->fault_s = now_s();
    if (is_bridged())
        cut_bridge();
    else
        cut_loopback();
    scenario.shared->moment_s = now_s();
    supervisor_notify();
}

/* Lists the connections first, so as to spare the new ones that replace them. */
static void reset_own_connections(void)
{
    int fds[64], count = 0;
    for (int fd = 0; fd < 1024 && count < (int)LENGTH(fds); fd++) {
        struct tcp_info info;
        if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
            info.tcpi_state == TCP_ESTABLISHED)
            fds[count++] = fd;
    }
    expect(count, "there is no connection to reset");
    while (count--)
        reset_connection(fds[count]);
}

/* There is no call before the resets, so the only connections are those for messages. */
static void outlast_resets(void)
{
    rank_open();
    chorale_comm *comm = rank_connect();
    for (int round = 0; round < 10; round++) {
        expect_status(await_status(comm, now_s() + 0.1), CHORALE_OK, "a reset");
        rank_barrier();
        if (self.rank == round % trial.size)
            reset_own_connections();
        rank_barrier();
    }
    expect_working(comm);
    expect_death(call_until_failure(comm, scenario.test->call), scenario.test->victims);
    destroy_failed(comm);
}

/* Rank 1 cannot accept the new connection until it wakes. */
static void fail_after_a_reset(void)
{
    rank_open();
    chorale_comm *comm = rank_connect();
    rank_notify();
    rank_await_supervisor();
    if (self.rank == 0) {
        reset_own_connections();
        expect_status(await_status(comm, now_s() + 0.3), CHORALE_OK, "a reset");
        EXPECT_OK(chorale_comm_revoke(comm));
        rank_notify();
    } else {
        expect_status(await_status(comm, now_s() + NOTICE_WITHIN_S), CHORALE_ERR_PEER, "the abort");
        expect(text_mentions(chorale_last_error(), "aborted"), "%s", chorale_last_error());
    }
    rank_barrier();
    destroy_failed(comm);
}

/* Without loopback the ranks of one node would lose each other too, so there each node has one. */
/* Rank 0 gives up on rank 1, first on the connection that has been idle for longer. The network is
 * mended while rank 1 is still patient, and must not bring it what looks like a death. */
static void outlast_a_cut_on_one_side(void)
{
    setenv("CHORALE_NETWORK_TIMEOUT", self.rank ? "8s" : "2s", 1);
    enter_bridged_node(node_of(self.rank));
    chorale_comm *comm = rank_start();
    sleep_s(0.6);
    EXPECT_OK(self.rank ? chorale_bootstrap_recv(&(char){0}, 1, 0, 0, comm)
                        : chorale_bootstrap_send("", 1, 1, 0, comm));
    sleep_s(0.1);
    rank_notify();
    if (self.rank)
        rank_notify();
    expect_status(await_status(comm, now_s() + 10), CHORALE_ERR_PEER, "the cut");
    expect_mention("has stopped answering rank 0");
    if (!self.rank)
        rank_notify();
    rank_barrier();
    destroy_failed(comm);
}

static void cut_until_rank_0_notices(void)
{
    supervisor_await_ranks();
    cut_bridge();
    supervisor_await_ranks();
    mend_bridge();
}

const struct fault_case cut_cases[] = {
    {"cut_in_mid_traffic_is_named_on_both_sides", notice_the_cut, cut_the_network,
     .cpu = {"tcp,ucx,ofi", 4}, .prepare = isolate_on_bridge, .call = {LARGE_ALLREDUCE}},
    {"cut_while_idle_is_named_on_both_sides", notice_the_cut, cut_the_network,
     .cpu = {"tcp,ucx,ofi", 4}, .prepare = isolate_on_bridge},
    {"cut_that_one_side_outlasts_is_named_on_both", outlast_a_cut_on_one_side,
     cut_until_rank_0_notices, .cpu = {"tcp", 2}, .prepare = isolate_on_bridge},
    {"cut_of_loopback_in_mid_traffic_is_named", notice_the_cut, cut_the_network,
     .cpu = {"tcp,ucx,ofi", 2}, .gpu = {"tcp,ucx", 2}, .prepare = isolate_on_loopback,
     .call = {LARGE_ALLREDUCE}},
    {"cut_of_loopback_while_idle_is_named", notice_the_cut, cut_the_network, .cpu = {"tcp", 2},
     .gpu = {"tcp", 2}, .prepare = isolate_on_loopback},
    {"reset_is_no_death_and_hides_none", outlast_resets, kill_victims, .cpu = {"tcp", 3},
     .gpu = {"tcp", 2}, .victims = RANK(1), .call = {SMALL_ALLREDUCE}},
    {"reset_loses_no_failure", fail_after_a_reset, stop_rank_1_between_notifications,
     .cpu = {"tcp", 2}},
    {0},
};
