/* Channels, driven from the host. */
#include <pthread.h>
#include <string.h>

#include "test/ranks/mesh.h"

static void expect_paths(const struct mesh *mesh, enum mesh_memory kind, unsigned flags)
{
    const struct team *team = mesh->team;
    const char *transport = "";
    EXPECT_OK(chorale_comm_transport(team->comms[0], team_neighbour(team, 1), &transport));
    bool are_all_engines = strcmp(transport, "copy_engine") == 0;
    for (int peer = 0; peer < team->size; peer++) {
        chorale_channel_handle handle = {0};
        EXPECT_OK(chorale_comm_transport(team->comms[0], peer, &transport));
        EXPECT_OK(chorale_channel_describe(mesh->channels[peer], &handle));
        bool are_shared = kind == MESH_SHARED || (kind != MESH_ORDINARY && peer && team->rank);
        bool maps = peer == team->rank || are_all_engines || strcmp(transport, "cuda_ipc") == 0 ||
                    strcmp(transport, "nvls") == 0 || (strcmp(transport, "shm") == 0 && are_shared);
        bool has_engines =
            are_all_engines || (flags && team->device->ordinal != CHORALE_DEVICE_HOST);
        chorale_channel_path path = !maps         ? CHORALE_PATH_RELAYED
                                    : has_engines ? CHORALE_PATH_COPY_ENGINE
                                                  : CHORALE_PATH_MAPPED;
        expect(handle.path == path && handle.peer == peer && handle.rank == team->rank &&
                   handle.peer_bytes == mesh->bytes && handle.memory == mesh->memory &&
                   !handle.peer_memory == (path != CHORALE_PATH_MAPPED),
               "the channel to rank %d over %s has path %d", peer, transport, handle.path);
    }
}

static void exchange(const struct mesh *mesh, bool gets, int round, uint64_t *signals)
{
    const struct team *team = mesh->team;
    int rank = team->rank, size = team->size;
    parts_load(mesh, round);
    for (int peer = 0; peer < size; peer++)
        EXPECT_OK(chorale_signal(mesh->channels[peer], semaphore_of(rank), *signals + 1));
    for (int peer = 0; peer < size; peer++) {
        chorale_channel *channel = mesh->channels[peer];
        EXPECT_OK(chorale_wait(channel, semaphore_of(peer), *signals + 1));
        EXPECT_OK(gets ? chorale_get(channel, mesh->memory + part_of(peer), part_of(size + rank),
                                     bytes_between(peer, rank, round))
                       : chorale_put(channel, part_of(rank), mesh->memory + part_of(size + peer),
                                     bytes_between(rank, peer, round)));
        EXPECT_OK(chorale_signal(channel, semaphore_of(rank), *signals + 2));
    }
    for (int peer = 0; peer < size; peer++) {
        EXPECT_OK(chorale_wait(mesh->channels[peer], semaphore_of(peer), *signals + 2));
        if (gets) /* after the signal, the peer no longer needs this part */
            pattern_write(team, mesh->memory + part_of(size + peer), LARGE_BYTES, -2);
    }
    if (!gets)
        parts_expect(mesh, round);
    for (int peer = 0; peer < size; peer++)
        EXPECT_OK(chorale_flush(mesh->channels[peer]));
    if (gets)
        parts_expect(mesh, round);
    *signals += 2;
}

static void channels_put_and_get_uneven_parts_between_all_ranks(struct team *team)
{
    for (enum mesh_memory kind = 0; kind <= MESH_SHARED_BUT_RANK_0 && team->comms[0]; kind++) {
        unsigned flags = kind == MESH_ORDINARY ? CHORALE_CHANNEL_COPY_ENGINE : 0;
        struct mesh mesh;
        uint64_t signals = 0;
        mesh_allocate(team, kind, part_of(2 * team->size), &mesh);
        mesh_open(&mesh, flags);
        expect_paths(&mesh, kind, flags);
        for (int round = 0; round < (team->light ? 2 : 4) && team_is_ok(team); round++)
            exchange(&mesh, round % 2, round / 2, &signals);
        mesh_close(&mesh);
    }
    expect_usable();
}

/* The other ranks wait in an MPI barrier meanwhile. */
static void channel_needs_no_call_from_the_memorys_owner(struct team *team)
{
    struct mesh mesh;
    mesh_allocate(team, MESH_ORDINARY, part_of(2), &mesh);
    mesh_open(&mesh, 0);
    int last = team->size - 1;
    if (team->rank == 0) {
        chorale_channel *channel = mesh.channels[last];
        pattern_write(team, mesh.memory + part_of(0), LARGE_BYTES, 5);
        EXPECT_OK(chorale_put(channel, part_of(0), mesh.memory + part_of(0), LARGE_BYTES));
        EXPECT_OK(chorale_signal(channel, semaphore_of(0), UINT64_MAX));
        EXPECT_OK(chorale_flush(channel));
        EXPECT_OK(chorale_get(channel, mesh.memory + part_of(1), part_of(0), LARGE_BYTES));
        EXPECT_OK(chorale_flush(channel));
        pattern_expect(team, mesh.memory + part_of(1), LARGE_BYTES, 5);
    }
    if (team_is_ok(team) && team->rank == last) {
        uint64_t value = 0;
        pattern_expect(team, mesh.memory + part_of(0), LARGE_BYTES, 5);
        EXPECT_OK(chorale_poll(mesh.channels[0], semaphore_of(0), &value));
        expect(value == UINT64_MAX, "the semaphore is not set");
    }
    mesh_close(&mesh);
}

/* Neither end flushes or closes, and the owner leaves as soon as it has seen the signal. */
static void channel_delivers_when_its_communicator_is_destroyed(struct team *team)
{
    struct mesh mesh;
    mesh_allocate(team, MESH_ORDINARY, part_of(1), &mesh);
    mesh_open(&mesh, 0);
    int last = team->size - 1;
    if (team->rank == 0) {
        pattern_write(team, mesh.memory + part_of(0), LARGE_BYTES, 9);
        EXPECT_OK(
            chorale_put(mesh.channels[last], part_of(0), mesh.memory + part_of(0), LARGE_BYTES));
        EXPECT_OK(chorale_signal(mesh.channels[last], 0, 1));
    } else if (team->rank == last) {
        EXPECT_OK(chorale_wait(mesh.channels[0], 0, 1));
        pattern_expect(team, mesh.memory + part_of(0), LARGE_BYTES, 9);
    }
    EXPECT_OK(chorale_comm_destroy(team->comms[0]));
    team->comms[0] = NULL;
    mesh_close(&mesh);
}

struct ping_pong {
    chorale_channel *channel;
    size_t semaphore;
    bool starts;
    uint64_t rounds;
    chorale_status status;
};

static void *play_ping_pong(void *argument)
{
    struct ping_pong *game = argument;
    for (uint64_t round = 1; round <= game->rounds && !game->status; round++) {
        if (!game->starts)
            game->status = chorale_wait(game->channel, game->semaphore, round);
        if (!game->status)
            game->status = chorale_signal(game->channel, game->semaphore, round);
        if (!game->status && game->starts)
            game->status = chorale_wait(game->channel, game->semaphore, round);
    }
    return NULL;
}

static void channel_serves_several_threads_beside_collectives(struct team *team)
{
    struct mesh mesh;
    struct ping_pong games[3];
    pthread_t threads[LENGTH(games)];
    mesh_allocate(team, MESH_ORDINARY, 0, &mesh);
    mesh_open(&mesh, 0);
    int last = team->size - 1, count = team->rank == 0 || team->rank == last ? LENGTH(games) : 0;
    for (int i = 0; i < count; i++) {
        games[i] = (struct ping_pong){mesh.channels[last - team->rank], semaphore_of(i),
                                      team->rank == 0, (uint64_t)team->rounds / 4, CHORALE_OK};
        if (pthread_create(&threads[i], NULL, play_ping_pong, &games[i]) != 0)
            die("cannot start a thread");
    }
    expect_usable();
    for (int i = 0; i < count; i++) {
        uint64_t value = 0;
        pthread_join(threads[i], NULL);
        EXPECT_OK(games[i].status);
        EXPECT_OK(chorale_poll(games[i].channel, games[i].semaphore, &value));
        expect(value == games[i].rounds, "semaphore %d is %d", i, (int)value);
    }
    mesh_close(&mesh);
}

/* The client exposes no memory, reads the server's, and answers. */
static void channel_joins_a_client_and_a_server(struct team *team)
{
    chorale_id endpoint;
    struct mesh mesh;
    chorale_channel *channel = NULL;
    chorale_config config = team_config(team);
    if (team->rank == 0)
        EXPECT_OK(chorale_id_create(&endpoint));
    MPI_Bcast(&endpoint, sizeof endpoint, MPI_BYTE, 0, team->mpi);
    team_disconnect(team);
    mesh_allocate(team, MESH_SHARED, part_of(1), &mesh);
    if (team->rank == 0) {
        pattern_write(team, mesh.memory + part_of(0), LARGE_BYTES, 3);
        EXPECT_OK(chorale_channel_accept(mesh.memory, mesh.bytes, &endpoint, 0, &config, &channel));
        EXPECT_OK(chorale_wait(channel, 8, 77));
    } else if (team->rank == team->size - 1) {
        chorale_comm *comm = NULL;
        int rank = -1;
        EXPECT_OK(chorale_channel_connect(NULL, 0, &endpoint, 0, &config, &channel));
        EXPECT_OK(chorale_channel_comm(channel, &comm));
        EXPECT_OK(chorale_comm_rank(comm, &rank));
        expect(rank == 1, "the client is rank %d", rank);
        EXPECT_OK(chorale_get(channel, mesh.memory + part_of(0), part_of(0), LARGE_BYTES));
        EXPECT_OK(chorale_signal(channel, 8, 77));
    }
    EXPECT_OK(chorale_channel_close(channel));
    if (channel)
        pattern_expect(team, mesh.memory + part_of(0), LARGE_BYTES, 3);
    mesh_close(&mesh);
}

const struct rank_case channel_cases[] = {
    CASE(channels_put_and_get_uneven_parts_between_all_ranks, INTERFACE, 1),
    CASE(channel_needs_no_call_from_the_memorys_owner, INTERFACE, 2),
    CASE(channel_delivers_when_its_communicator_is_destroyed, INTERFACE, 2),
    CASE(channel_serves_several_threads_beside_collectives, INTERFACE, 2),
    CASE(channel_joins_a_client_and_a_server, INTERFACE, 2),
    {0},
};
