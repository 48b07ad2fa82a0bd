/* Channels under the failure contract, and with bad arguments. */
#include <pthread.h>

#include "test/harness/clock.h"
#include "test/ranks/mesh.h"
#include "test/ranks/refusal.h"

static void channel_wait_ends_when_another_rank_aborts(struct team *team)
{
    struct mesh mesh;
    mesh_allocate(team, MESH_ORDINARY, 0, &mesh);
    mesh_open(&mesh, 0);
    for (int peer = 0; peer < team->size; peer++)
        EXPECT_OK(chorale_flush(mesh.channels[peer]));
    wait_for_ranks(team->mpi);
    if (team->rank == 0) {
        sleep_s(0.05);
        EXPECT_OK(chorale_comm_revoke(team->comms[0]));
    }
    chorale_status wanted = team->rank ? CHORALE_ERR_PEER : CHORALE_ERR_ABORTED;
    if (expect_status(chorale_wait(mesh.channels[team_neighbour(team, 1)], 0, 1), wanted, "a wait"))
        expect_rank_mention(0);
    expect_status(chorale_signal(mesh.channels[0], 0, 1), wanted, "a later signal");
    expect_status(chorale_channel_close(mesh.channels[0]), wanted, "closing it");
    mesh_close(&mesh);
}

/* Rank 0 waits for rank 1, which waits for the last rank to open its end. */
static void channel_wait_names_the_rank_that_is_really_late(struct team *team)
{
    chorale_config config = team_config(team);
    config.timeout_s = team->rank == 0 ? 2 : 0;
    if (!team_reconnect(team, &config))
        return;
    struct mesh mesh;
    int last = team->size - 1;
    mesh_allocate(team, MESH_SHARED, 0, &mesh);
    if (team->rank != last)
        mesh_open(&mesh, 0);
    wait_for_ranks(team->mpi); /* or rank 0's timeout could fail a slower rank's opening */
    chorale_status status = team->rank == 0   ? chorale_wait(mesh.channels[1], 0, 1)
                            : team->rank == 1 ? chorale_flush(mesh.channels[last])
                                              : CHORALE_ERR_TIMEOUT;
    if (expect_status(status, CHORALE_ERR_TIMEOUT, "the wait") && team->rank < 2) {
        expect_rank_mention(last);
        expect_mention("a wait for a signal");
    }
    mesh_close(&mesh);
}

static void *wait_for_no_signal(void *channel)
{
    chorale_wait(channel, 0, 1);
    return NULL;
}

/* Rank 0 waits for two ranks at once, and both leave. */
static void channel_waits_of_two_threads_notice_that_their_peers_have_left(struct team *team)
{
    chorale_config config = team_config(team);
    config.timeout_s = 8;
    if (!team_reconnect(team, &config))
        return;
    struct mesh mesh;
    pthread_t thread;
    mesh_allocate(team, MESH_SHARED, 0, &mesh);
    mesh_open(&mesh, 0);
    wait_for_ranks(team->mpi);
    if (team->rank != 0) {
        /* Rank 0 fails when the first peer has left, and that failure can reach the second. */
        chorale_status status = chorale_comm_destroy(team->comms[0]);
        expect(status == CHORALE_OK || status == CHORALE_ERR_PEER, "%s", chorale_last_error());
        team->comms[0] = NULL;
    } else if (pthread_create(&thread, NULL, wait_for_no_signal, mesh.channels[2]) != 0) {
        die("cannot start a thread");
    } else {
        if (expect_status(chorale_wait(mesh.channels[1], 0, 1), CHORALE_ERR_PEER, "the wait"))
            expect_mention("destroyed");
        pthread_join(thread, NULL);
    }
    mesh_close(&mesh);
}

enum use { PUT, GET, SIGNAL, WAIT, USES };

static chorale_status use_and_flush(chorale_channel *channel, enum use use, char *target)
{
    chorale_status status = use == PUT      ? chorale_put(channel, SEMAPHORES_BYTES, "12345678", 8)
                            : use == GET    ? chorale_get(channel, target, 0, 8)
                            : use == SIGNAL ? chorale_signal(channel, SEMAPHORES_BYTES, 1)
                                            : chorale_wait(channel, 0, 2);
    return status == CHORALE_OK ? chorale_flush(channel) : status;
}

/* The last rank signals rank 0, and then closes its channel or destroys its communicator. */
static void use_after_the_peer_has_closed(struct team *team, enum mesh_memory kind, enum use use,
                                          bool destroys)
{
    struct mesh mesh;
    chorale_channel_handle handle;
    int last = team->size - 1;
    mesh_allocate(team, kind, 16, &mesh);
    pattern_write(team, mesh.memory + SEMAPHORES_BYTES, 8, team->rank);
    mesh_open(&mesh, use % 2 ? CHORALE_CHANNEL_COPY_ENGINE : 0);
    for (int peer = 0; peer < team->size; peer++)
        EXPECT_OK(chorale_channel_describe(mesh.channels[peer], &handle));
    if (team_is_ok(team) && team->rank == last) {
        EXPECT_OK(chorale_signal(mesh.channels[0], 0, 1));
        EXPECT_OK(destroys ? chorale_comm_destroy(team->comms[0])
                           : chorale_channel_close(mesh.channels[0]));
        team->comms[0] = destroys ? NULL : team->comms[0];
    }
    if (team_is_ok(team) && team->rank == 0) {
        EXPECT_OK(chorale_wait(mesh.channels[last], 0, 1));
        EXPECT_OK(chorale_flush(mesh.channels[last]));
        double start_s = now_s();
        if (expect_status(use_and_flush(mesh.channels[last], use, mesh.memory + 8),
                          CHORALE_ERR_PEER, "the use"))
            expect_rank_mention(last);
        expect(now_s() < start_s + 5, "use %d took %.1f s to fail", use, now_s() - start_s);
    }
    wait_for_ranks(team->mpi);
    pattern_expect(team, mesh.memory + SEMAPHORES_BYTES, 8, team->rank);
    mesh_close(&mesh);
}

static void channel_that_the_peer_has_closed_fails_without_a_write(struct team *team)
{
    chorale_config config = team_config(team);
    for (enum mesh_memory kind = MESH_SHARED; kind <= MESH_ORDINARY; kind++)
        for (enum use use = 0; use < USES && team_reconnect(team, &config); use++)
            use_after_the_peer_has_closed(team, kind, use, false);
}

static void channel_of_a_destroyed_communicator_fails_without_a_write(struct team *team)
{
    chorale_config config = team_config(team);
    for (enum use use = 0; use < USES && team_reconnect(team, &config); use++)
        use_after_the_peer_has_closed(team, MESH_SHARED, use, true);
}

static void channel_open_that_both_ends_refuse_is_harmless(struct team *team)
{
    struct mesh mesh;
    chorale_channel *channel;
    for (int round = 0; round < 2; round++) {
        for (int peer = 0; peer < 2 * team->size; peer++)
            EXPECT_REFUSAL("memory",
                           chorale_channel_open(NULL, 8, peer / 2, 0, team->comms[0], &channel));
        mesh_allocate(team, MESH_SHARED, 0, &mesh);
        mesh_open(&mesh, 0);
        EXPECT_OK(chorale_signal(mesh.channels[team_neighbour(team, 1)], 0, 1));
        EXPECT_OK(chorale_wait(mesh.channels[team_neighbour(team, team->size - 1)], 0, 1));
        mesh_close(&mesh);
    }
}

/* In the second round rank 0 goes on to open its next channel. */
static void channel_open_that_one_end_refuses_is_a_mismatch(struct team *team)
{
    chorale_config config = team_config(team);
    int last = team->size - 1;
    for (int goes_on = 0; goes_on < 2 && team_reconnect(team, &config); goes_on++) {
        chorale_comm *comm = team->comms[0];
        chorale_channel *channel = NULL;
        if (team->rank == 0)
            EXPECT_REFUSAL("flags", chorale_channel_open(NULL, 0, last, 2, comm, &channel));
        if (team->rank == last || (team->rank == 0 && goes_on))
            chorale_channel_open(NULL, 0, last - team->rank, 0, comm, &channel);
        if (channel)
            expect_status(chorale_flush(channel), CHORALE_ERR_MISMATCH, "the flush");
        if (expect_status(await_failure(team), CHORALE_ERR_MISMATCH, "the status"))
            expect(error_mentions_rank(0) && error_mentions("refused"), "%s", chorale_last_error());
    }
    team_disconnect(team);
}

static void *keep_putting(void *channel)
{
    while (chorale_put(channel, 8, "12345678", 8) == CHORALE_OK &&
           chorale_flush(channel) == CHORALE_OK)
        sleep_s(0.01);
    return NULL;
}

/* Rank 0 waits on one channel to the last rank, and keeps a second one busy. */
static void channel_wait_times_out_beside_traffic_on_another(struct team *team)
{
    chorale_config config = team_config(team);
    config.timeout_s = team->rank == 0 ? 2 : 0;
    if (!team_reconnect(team, &config))
        return;
    struct mesh quiet, busy;
    pthread_t thread;
    int last = team->size - 1;
    mesh_allocate(team, MESH_ORDINARY, 0, &quiet);
    mesh_allocate(team, MESH_ORDINARY, 0, &busy);
    mesh_open(&quiet, 0);
    mesh_open(&busy, 0);
    if (team_is_ok(team) && team->rank == 0) {
        if (pthread_create(&thread, NULL, keep_putting, busy.channels[last]) != 0)
            die("cannot start a thread");
        if (expect_status(chorale_wait(quiet.channels[last], 0, 1), CHORALE_ERR_TIMEOUT,
                          "the wait"))
            expect_rank_mention(last);
        pthread_join(thread, NULL);
    }
    mesh_close(&quiet);
    mesh_close(&busy);
}

static void channel_with_a_bad_argument_is_refused(struct team *team)
{
    struct mesh mesh;
    chorale_comm *comm = team->comms[0];
    chorale_channel *channel;
    mesh_allocate(team, MESH_SHARED, 0, &mesh);
    char *memory = mesh.memory;
    int self = team->rank;
    EXPECT_REFUSAL("channel", chorale_channel_open(memory, 8, self, 0, comm, NULL));
    EXPECT_REFUSAL("comm", chorale_channel_open(memory, 8, 0, 0, NULL, &channel));
    EXPECT_REFUSAL("memory", chorale_channel_open(NULL, 8, self, 0, comm, &channel));
    EXPECT_REFUSAL("aligned", chorale_channel_open(memory + 4, 8, self, 0, comm, &channel));
    EXPECT_REFUSAL("peer", chorale_channel_open(memory, 8, team->size, 0, comm, &channel));
    EXPECT_REFUSAL("flags", chorale_channel_open(memory, 8, self, 2, comm, &channel));
    EXPECT_REFUSAL("endpoint", chorale_channel_connect(memory, 8, NULL, 0, NULL, &channel));
    EXPECT_REFUSAL("id", chorale_channel_accept(memory, 8, &(chorale_id){0}, 0, NULL, &channel));
    mesh_open(&mesh, 0);
    channel = mesh.channels[team_neighbour(team, 1)];
    EXPECT_REFUSAL("channel", chorale_flush(NULL));
    EXPECT_REFUSAL("source", chorale_put(channel, 0, NULL, 1));
    EXPECT_REFUSAL("target", chorale_get(channel, NULL, 0, 1));
    EXPECT_REFUSAL("offset", chorale_put(channel, mesh.bytes - 1, memory, 2));
    EXPECT_REFUSAL("offset", chorale_get(channel, memory, 2, SIZE_MAX));
    EXPECT_REFUSAL("offset", chorale_signal(channel, 4, 1));
    EXPECT_REFUSAL("offset", chorale_signal(channel, mesh.bytes, 1));
    EXPECT_REFUSAL("offset", chorale_wait(channel, SIZE_MAX - 7, 1));
    EXPECT_REFUSAL("value", chorale_poll(channel, 0, NULL));
    EXPECT_OK(chorale_put(channel, mesh.bytes, NULL, 0));
    EXPECT_OK(chorale_channel_close(NULL));
    mesh_close(&mesh);
    expect_usable();
}

static void channel_past_the_most_is_refused_until_one_is_closed(struct team *team)
{
    static chorale_channel *channels[CHORALE_MAX_CHANNELS + 1];
    for (int i = 0; i < CHORALE_MAX_CHANNELS; i++)
        EXPECT_OK(chorale_channel_open(NULL, 0, 0, 0, team->comms[0], &channels[i]));
    chorale_channel **extra = &channels[CHORALE_MAX_CHANNELS];
    EXPECT_MISUSE(chorale_channel_open(NULL, 0, 0, 0, team->comms[0], extra));
    EXPECT_OK(chorale_channel_close(channels[7]));
    EXPECT_OK(chorale_channel_open(NULL, 0, 0, 0, team->comms[0], extra));
    team_disconnect(team);
}

const struct rank_case channel_fault_cases[] = {
    CASE(channel_wait_ends_when_another_rank_aborts, INTERFACE, 1),
    CASE(channel_wait_names_the_rank_that_is_really_late, SHARING, 3),
    CASE(channel_waits_of_two_threads_notice_that_their_peers_have_left, SHARING, 3),
    CASE(channel_that_the_peer_has_closed_fails_without_a_write, INTERFACE, 2),
    CASE(channel_of_a_destroyed_communicator_fails_without_a_write, INTERFACE, 2),
    CASE(channel_open_that_both_ends_refuse_is_harmless, INTERFACE, 2),
    CASE(channel_open_that_one_end_refuses_is_a_mismatch, INTERFACE, 2),
    CASE(channel_wait_times_out_beside_traffic_on_another, SHARING, 2),
    CASE(channel_with_a_bad_argument_is_refused, SHARING | ONE_PROCESS, 1),
    CASE(channel_past_the_most_is_refused_until_one_is_closed, ONE_PROCESS, 1),
    {0},
};
