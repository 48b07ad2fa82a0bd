/* The proxy threads that communicators share: first with plain clients, then with communicators. */
#include <criterion/criterion.h>
#include <glob.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "collectives/comm/comm.h"
#include "test/unit/threads.h"
#include "transports/channel/channel_proxy.h"
#include "transports/channel/exposure.h"
#include "transports/channel/relay.h"
#include "transports/core/proxy.h"

enum { WAIT_POLLS = 10000, IDLE_CLIENTS = 1000, COMMS = 6 };

/* Evaluates to whether the condition holds within about ten seconds. */
#define EVENTUALLY(condition) \
    __extension__({ \
        for (int polls_ = 0; polls_ < WAIT_POLLS && !(condition); polls_++) \
            usleep(1000); \
        (condition); \
    })

static int count_threads(const char *name)
{
    glob_t paths;
    int count = 0;
    cr_assert_eq(glob("/proc/self/task/*/comm", 0, NULL, &paths), 0);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        char found[16] = "";
        FILE *file = fopen(paths.gl_pathv[i], "r");
        count += file && fscanf(file, "%15s", found) == 1 && strcmp(found, name) == 0;
        if (file)
            fclose(file);
    }
    globfree(&paths);
    return count;
}

static const struct device host = {.ordinal = CHORALE_DEVICE_HOST}, gpu = {.ordinal = 0};

struct counter {
    struct proxy_client client;
    _Atomic uint64_t calls;
    _Atomic enum proxy_result result;
    atomic_bool is_held; /* keeps the callback from returning */
};

static enum proxy_result count_call(void *context)
{
    struct counter *counter = context;
    counter->calls++;
    (void)EVENTUALLY(!counter->is_held);
    return counter->result;
}

static void start(enum proxy_kind kind, const struct device *device, enum proxy_result result,
                  struct counter *counter)
{
    counter->result = result;
    cr_assert_eq(proxy_attach(kind, device, count_call, counter, &counter->client), CHORALE_OK);
    proxy_wake(&counter->client);
}

static bool is_polled(const struct counter *counter)
{
    uint64_t calls = counter->calls;
    return EVENTUALLY(counter->calls > calls);
}

TestSuite(proxy, .timeout = 60);

Test(proxy, each_kind_and_device_has_one_thread_until_its_last_client_leaves)
{
    static struct counter counters[4];
    start(PROXY_NETWORK, &host, PROXY_IDLE, &counters[0]);
    start(PROXY_NETWORK, &host, PROXY_IDLE, &counters[1]);
    start(PROXY_NETWORK, &gpu, PROXY_IDLE, &counters[2]);
    start(PROXY_CHANNELS, &gpu, PROXY_IDLE, &counters[3]);
    cr_assert_eq(count_threads("chorale-proxy"), 2);
    cr_assert_eq(count_threads("chorale-channel"), 1);
    for (size_t i = 0; i < LENGTH(counters); i++) {
        for (size_t left = i; left < LENGTH(counters); left++)
            cr_assert(is_polled(&counters[left]));
        proxy_detach(&counters[i].client);
    }
    cr_assert(EVENTUALLY(count_threads("chorale-proxy") + count_threads("chorale-channel") == 0));
}

Test(proxy, a_parked_client_is_called_once_for_each_wake)
{
    static struct counter parked = {.is_held = true}, other;
    start(PROXY_NETWORK, &host, PROXY_PARK, &parked);
    start(PROXY_NETWORK, &host, PROXY_IDLE, &other);
    cr_assert(EVENTUALLY(parked.calls == 1));
    proxy_wake(&parked.client); /* during the callback that parks it */
    parked.is_held = false;
    cr_assert(EVENTUALLY(parked.calls == 2));
    cr_assert(is_polled(&other) && is_polled(&other));
    cr_assert_eq(parked.calls, 2);
    proxy_wake(&parked.client);
    cr_assert(EVENTUALLY(parked.calls == 3));
    proxy_detach(&parked.client);
    proxy_detach(&other.client);
}

static uint64_t calls_in_100_ms(const struct counter *counter)
{
    uint64_t calls = counter->calls;
    usleep(100000);
    return counter->calls - calls;
}

/* A sleep of 100 microseconds would give 1000 calls, but a busy machine oversleeps. */
Test(proxy, sleeps_only_briefly_while_a_client_expects_work)
{
    static struct counter counter;
    start(PROXY_NETWORK, &gpu, PROXY_EXPECTING, &counter);
    usleep(200000);
    cr_assert(EVENTUALLY(calls_in_100_ms(&counter) > 1000));
    counter.result = PROXY_IDLE;
    usleep(100000);
    cr_assert_leq(calls_in_100_ms(&counter), 20);
    proxy_detach(&counter.client);
}

static void *release_soon(void *counter)
{
    usleep(100000);
    ((struct counter *)counter)->is_held = false;
    return NULL;
}

Test(proxy, detaching_waits_for_its_own_callback_only)
{
    static struct counter held = {.is_held = true}, passing, staying;
    start(PROXY_CHANNELS, &host, PROXY_MOVED, &held);
    cr_assert(EVENTUALLY(held.calls == 1));
    start(PROXY_CHANNELS, &host, PROXY_IDLE, &staying);
    start(PROXY_CHANNELS, &host, PROXY_IDLE, &passing);
    proxy_detach(&passing.client);
    cr_assert(held.calls == 1 && staying.calls == 0);

    pthread_t releaser;
    cr_assert_eq(pthread_create(&releaser, NULL, release_soon, &held), 0);
    proxy_detach(&held.client);
    cr_assert(!held.is_held);
    uint64_t calls = held.calls;
    cr_assert(is_polled(&staying) && is_polled(&staying));
    cr_assert(held.calls == calls && passing.calls == 0);
    pthread_join(releaser, NULL);
    proxy_detach(&staying.client);
}

static struct counter idle[IDLE_CLIENTS];

static uint64_t count_idle_calls(void)
{
    uint64_t calls = 0;
    for (size_t i = 0; i < IDLE_CLIENTS; i++)
        calls += idle[i].calls;
    return calls;
}

/* Over half a second. */
static uint64_t idle_calls_per_ms(void)
{
    uint64_t start_ns = clock_monotonic_ns(), before = count_idle_calls();
    usleep(500000);
    uint64_t calls = count_idle_calls() - before;
    return calls * MILLISECOND / (clock_monotonic_ns() - start_ns);
}

Test(proxy, idle_clients_cost_little_and_do_not_delay_active_ones)
{
    static struct counter active;
    for (size_t i = 0; i < IDLE_CLIENTS; i++)
        start(PROXY_NETWORK, &gpu, PROXY_IDLE, &idle[i]);
    usleep(1500000);
    cr_assert_leq(idle_calls_per_ms(), 25);

    /* A client that has only just gone quiet does not queue behind the idle ones. */
    start(PROXY_NETWORK, &gpu, PROXY_IDLE, &active);
    uint64_t one_before = idle->calls;
    usleep(500000);
    cr_assert_gt(active.calls, 2 * (idle->calls - one_before));

    active.result = PROXY_MOVED;
    uint64_t active_before = active.calls, idle_before = count_idle_calls();
    cr_assert_leq(idle_calls_per_ms(), 25);
    cr_assert_gt(active.calls - active_before, count_idle_calls() - idle_before);
    cr_assert(is_polled(&idle[0]) && is_polled(&idle[IDLE_CLIENTS - 1]));

    proxy_detach(&active.client);
    for (size_t i = 0; i < IDLE_CLIENTS; i++)
        proxy_detach(&idle[i].client);
}

Test(proxy, a_forked_child_starts_its_own)
{
    static struct counter parents, childs;
    int status;
    start(PROXY_NETWORK, &host, PROXY_IDLE, &parents);
    cr_assert(is_polled(&parents));
    pid_t child = fork();
    if (child == 0) {
        uint64_t calls = parents.calls;
        proxy_attach(PROXY_NETWORK, &host, count_call, &childs, &childs.client);
        proxy_wake(&childs.client);
        bool is_served = is_polled(&childs);
        proxy_detach(&childs.client);
        _exit(!is_served || parents.calls != calls);
    }
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
    cr_assert(is_polled(&parents));
    proxy_detach(&parents.client);
}

/* Communicators of two ranks, which are threads of this process. Each has a channel. */
static struct end {
    chorale_comm *comm;
    chorale_channel *channel;
    uint64_t memory[2];
} ends[COMMS][2];

static void open_comms(int count, const char *transport)
{
    for (int i = 0; i < count; i++) {
        ranks_connect(2, transport);
        for (int rank = 0; rank < 2; rank++) {
            struct end *end = &ends[i][rank];
            end->comm = ranks.comms[rank];
            cr_assert_eq(chorale_channel_open(end->memory, sizeof end->memory, !rank, 0, end->comm,
                                              &end->channel),
                         CHORALE_OK);
        }
        for (int rank = 0; rank < 2; rank++)
            cr_assert_eq(
                chorale_channel_describe(ends[i][rank].channel, &(chorale_channel_handle){0}),
                CHORALE_OK);
    }
}

static void abort_comms(void)
{
    for (int i = 0; i < COMMS; i++)
        for (int rank = 0; rank < 2; rank++)
            chorale_comm_abort(ends[i][rank].comm);
}

/* Rank 1 makes no call until rank 0's have returned, so only the proxies can have served it. */
static void expect_proxies_serve(struct end pair[2], uint64_t value)
{
    uint64_t received = 0;
    cr_assert_eq(chorale_send(&value, 1, CHORALE_UINT64, 1, pair[0].comm, NULL), CHORALE_OK);
    cr_assert_eq(chorale_put(pair[0].channel, 0, &value, sizeof value), CHORALE_OK);
    cr_assert_eq(chorale_flush(pair[0].channel), CHORALE_OK);
    cr_assert_eq(pair[1].memory[0], value);
    cr_assert_eq(chorale_recv(&received, 1, CHORALE_UINT64, 0, pair[1].comm, NULL), CHORALE_OK);
    cr_assert_eq(received, value);
}

TestSuite(shared_proxies, .init = ranks_set_up, .fini = abort_comms, .timeout = 60);

Test(shared_proxies, communicators_add_no_thread_and_leave_in_any_order)
{
    static const char *const names[] = {"chorale-proxy", "chorale-channel", "chorale-setup"};
    static const int order[COMMS] = {0, 5, 2, 1, 4, 3};
    open_comms(COMMS, "tcp");
    for (int i = 0; i < COMMS; i++) {
        for (int left = i; left < COMMS; left++)
            expect_proxies_serve(ends[order[left]], 1 + (uint64_t)i);
        for (size_t kind = 0; kind < LENGTH(names); kind++)
            cr_assert_eq(count_threads(names[kind]), 1, "%s", names[kind]);
        for (int rank = 0; rank < 2; rank++) {
            ranks.comms[rank] = ends[order[i]][rank].comm;
            ends[order[i]][rank].comm = NULL;
        }
        ranks_run(rank_destroy);
    }
    for (size_t kind = 0; kind < LENGTH(names); kind++)
        cr_assert(EVENTUALLY(count_threads(names[kind]) == 0), "%s", names[kind]);
}

Test(shared_proxies, locked_and_failed_communicators_do_not_delay_another)
{
    open_comms(3, "tcp");
    expect_proxies_serve(ends[0], 1);
    expect_proxies_serve(ends[1], 1);
    for (int rank = 0; rank < 2; rank++)
        net_lock(ends[0][rank].comm->ctx.links.net);
    cr_assert_eq(chorale_comm_revoke(ends[1][0].comm), CHORALE_OK);
    usleep(50000); /* for the proxies to come upon both */
    expect_proxies_serve(ends[2], 2);
    for (int rank = 0; rank < 2; rank++)
        net_unlock(ends[0][rank].comm->ctx.links.net);
    expect_proxies_serve(ends[0], 3);
}

/* A channel's peer has closed it after a failure, whose report never arrives. */
Test(shared_proxies, waiting_for_a_failure_report_does_not_hold_the_thread)
{
    static struct counter other;
    open_comms(1, "shm");
    start(PROXY_CHANNELS, &host, PROXY_IDLE, &other);
    chorale_channel *origin = ends[0][0].channel;
    origin->relay->peer_table->has_failed = true;
    origin->relay->peer_table->ends[origin->peer_index].channel = 0;

    struct channel_op signal = {.kind = CHORALE_COMMAND_SIGNAL};
    cr_assert_eq(channel_proxy_post(origin, signal, &(uint64_t){0}), CHORALE_OK);
    cr_assert(is_polled(&other) && is_polled(&other) && is_polled(&other));
    cr_assert_eq(chorale_comm_status(ends[0][0].comm), CHORALE_OK);
    cr_assert(EVENTUALLY(chorale_comm_status(ends[0][0].comm) == CHORALE_ERR_PEER));
    cr_assert(strstr(chorale_last_error(), "has closed a channel"), "%s", chorale_last_error());
    proxy_detach(&other.client);
}

static size_t count_descriptors(void)
{
    glob_t paths;
    cr_assert_eq(glob("/proc/self/fd/*", 0, NULL, &paths), 0);
    size_t count = paths.gl_pathc;
    globfree(&paths);
    return count;
}

Test(shared_proxies, a_network_without_links_holds_no_descriptor_and_little_memory)
{
    extern const struct transport tcp_transport;
    enum { NETS = 1000 };
    static struct net *nets[NETS];
    ranks_connect(1, NULL);
    ends[0][0].comm = ranks.comms[0];
    const struct links *links = &ranks.comms[0]->ctx.links;
    usleep(200000); /* for the sockets of start-up to close */
    size_t descriptors = count_descriptors(), heap_bytes = mallinfo2().uordblks;
    for (size_t i = 0; i < NETS; i++)
        cr_assert_eq(net_open(&tcp_transport, links->job, links->device, links->carrier_ref,
                              &links->needs, &nets[i]),
                     CHORALE_OK);
    cr_assert_leq(count_descriptors(), descriptors);
    cr_assert_leq(mallinfo2().uordblks, heap_bytes + 2 * KIB * NETS);
    for (size_t i = 0; i < NETS; i++)
        net_close(nets[i]);
}
