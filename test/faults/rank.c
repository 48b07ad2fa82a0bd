#include "test/faults/rank.h"

#include <stdio.h>
#include <string.h>

#include "test/faults/buffers.h"
#include "test/harness/clock.h"

#define ZERO_COPY_WITHIN_S 10

unsigned rank_await_deaths(void)
{
    unsigned killed = trial.shared->killed;
    rank_await_gone(killed);
    return killed;
}

void rank_open(void)
{
    const char *problem = self.device->open(self.rank);
    expect(!problem, "opening the device: %s", problem);
    buffers_open();
}

chorale_config rank_config(void)
{
    static char transports[64];
    const struct fault_layout *layout = scenario.layout;
    snprintf(transports, sizeof transports, "%s%s%s", layout->near, layout->far ? "," : "",
             layout->far ? layout->far : "");
    chorale_config config = CHORALE_CONFIG_INIT;
    config.device = self.device->ordinal;
    config.transports = transports;
    return config;
}

chorale_id rank_share_id(void)
{
    rank_barrier();
    if (self.rank == scenario.test->id_maker)
        EXPECT_OK(chorale_id_create(&scenario.shared->id));
    rank_barrier();
    return scenario.shared->id;
}

chorale_comm *rank_connect(void)
{
    chorale_id id = rank_share_id();
    chorale_config config = rank_config();
    chorale_comm *comm;
    EXPECT_OK(chorale_comm_init_id(&id, self.rank, trial.size, &config, &comm));
    for (int peer = 0; peer < trial.size; peer++) {
        bool is_near = node_of(peer) == node_of(self.rank);
        const char *name, *wanted = is_near ? scenario.layout->near : scenario.layout->far;
        EXPECT_OK(chorale_comm_transport(comm, peer, &name));
        expect(peer == self.rank || strcmp(name, wanted) == 0, "%s reaches rank %d, and not %s",
               name, peer, wanted);
    }
    return comm;
}

void rank_warm_up(chorale_comm *comm)
{
    EXPECT_OK(run_call(comm, (struct call){SMALL_ALLREDUCE}));
    if (!scenario.layout->zero_copy)
        return;
    size_t direct_calls = 0;
    for (double start_s = now_s(); rank_any(direct_calls == 0);) {
        expect_within(start_s, ZERO_COPY_WITHIN_S, "the first call that skips staging");
        /* With several nodes, only the sends of CPU ranks skip staging. */
        bool sends = scenario.layout->far && !scenario.gpu;
        EXPECT_OK(
            run_call(comm, sends ? (struct call){LARGE_RING} : (struct call){LARGE_ALLREDUCE}));
        EXPECT_OK(chorale_comm_zero_copy_count(comm, &direct_calls));
    }
}

chorale_comm *rank_start(void)
{
    bool was_counting = set_counting(false);
    rank_open();
    chorale_comm *comm = rank_connect();
    rank_warm_up(comm);
    set_counting(was_counting);
    return comm;
}

chorale_status await_status(const chorale_comm *comm, double deadline_s)
{
    for (double start_s = now_s(); chorale_comm_status(comm) == CHORALE_OK && now_s() < deadline_s;)
        poll_pause(start_s);
    return chorale_comm_status(comm);
}

void expect_named(unsigned ranks)
{
    expect(text_names_one_of(chorale_last_error(), ranks), "rank %d%s is not in the message \"%s\"",
           __builtin_ctz(ranks), ranks & (ranks - 1) ? " or its like" : "", chorale_last_error());
}

void expect_death(chorale_status status, unsigned ranks)
{
    expect_status(status, CHORALE_ERR_PEER, "a peer's death");
    expect(trial.shared->killed, "before any kill, %s", chorale_last_error());
    expect_named(ranks);
    expect_within(trial.shared->fault_s, NOTICE_WITHIN_S, "noticing the death");
}

void expect_idle_streams(void)
{
    for (double start_s = now_s(); !self.device->streams_are_idle(); poll_pause(start_s))
        expect_within(start_s, NOTICE_WITHIN_S, "releasing the streams");
}

void destroy_failed(chorale_comm *comm)
{
    double start_s = now_s();
    expect(chorale_comm_destroy(comm) != CHORALE_OK, "destroy hid the failure");
    expect_within(start_s, NOTICE_WITHIN_S, "destroying the failed communicator");
    expect_idle_streams();
}

static void *abort_when_notified(void *argument)
{
    struct aborter *aborter = argument;
    rank_await_supervisor();
    aborter->start_s = now_s();
    EXPECT_OK(chorale_comm_abort(aborter->comm));
    return NULL;
}

void aborter_start(struct aborter *aborter, chorale_comm *comm)
{
    *aborter = (struct aborter){.comm = comm};
    expect(pthread_create(&aborter->thread, NULL, abort_when_notified, aborter) == 0,
           "cannot start a thread");
}

void aborter_finish(struct aborter *aborter)
{
    double end_s = now_s();
    pthread_join(aborter->thread, NULL);
    expect(end_s > aborter->start_s, "the wait ended before the abort");
    expect_within(aborter->start_s, ABORT_WITHIN_S, "the abort");
}
