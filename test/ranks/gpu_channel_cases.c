/* Channels, driven from kernels. */
#include "test/harness/gpu_device.h"
#include "test/ranks/gpu_channel_kernels.h"
#include "test/ranks/mesh.h"

#define ECHO_BYTES 1003

/* Opens a mesh with room for any errand, and describes it. Returns whether all ranks are well. */
static bool set_up(struct team *team, unsigned flags, struct mesh *mesh, struct errand *errand)
{
    size_t counters = round_up(part_of(2 * team->size), KIB), packets = counters + KIB;
    size_t lanes = packets + (size_t)team->size * PACKET_ROOM_BYTES;
    size_t end = lanes + (size_t)MOST_KERNEL_PEERS * MOST_KERNEL_PEERS * LANE_ROOM_BYTES;
    mesh_allocate(team, MESH_SHARED, end, mesh);
    EXPECT_CUDA(cudaMemset(mesh->memory + counters, 0, end - counters));
    EXPECT_CUDA(cudaDeviceSynchronize());
    mesh_open(mesh, flags);
    uint64_t *words = (uint64_t *)(mesh->memory + counters);
    *errand = (struct errand){.rank = team->rank,
                              .size = team->size,
                              .packets = packets,
                              .lanes = lanes,
                              .arrivals = words,
                              .give_ups = words + 1};
    for (int peer = 0; peer < team->size; peer++) {
        EXPECT_OK(chorale_channel_describe(mesh->channels[peer], &errand->channels[peer]));
        errand->from[peer] = part_of(peer);
        errand->to[peer] = part_of(team->size + peer);
        errand->from_bytes[peer] = ECHO_BYTES;
    }
    return team_is_ok(team);
}

static void launch(const struct team *team, const struct errand *errand)
{
    EXPECT_CUDA((cudaError_t)errand_launch(errand, team->device->streams[0]));
}

/* A copy that waited inside the driver could hold up those that the kernel needs. */
static uint64_t await_give_ups(const struct team *team, const struct errand *errand)
{
    uint64_t count = 0;
    EXPECT_CUDA(cudaStreamSynchronize(team->device->streams[0]));
    team->device->copy_now(&count, errand->give_ups, sizeof count);
    return count;
}

static void run(const struct team *team, struct errand *errand)
{
    errand->turn++;
    launch(team, errand);
    expect(!await_give_ups(team, errand), "errand %d at scope %d gave up", errand->kind,
           errand->scope);
    EXPECT_OK(chorale_comm_status(team->comms[0]));
}

static void trade_parts(const struct mesh *mesh, struct errand *errand)
{
    int round = (int)errand->turn;
    for (int peer = 0; peer < errand->size; peer++) {
        errand->from_bytes[peer] = bytes_between(peer, errand->rank, round);
        errand->to_bytes[peer] = bytes_between(errand->rank, peer, round);
    }
    parts_load(mesh, round);
    run(mesh->team, errand);
    parts_expect(mesh, round);
}

/* Packets need aligned parts. */
static void trade_packets(const struct mesh *mesh, struct errand *errand)
{
    const struct team *team = mesh->team;
    size_t unit = errand->kind == PARTS_AS_SMALL_PACKETS ? 4 : 8;
    int seed = (int)errand->turn;
    for (int peer = 0; peer < team->size; peer++) {
        errand->from[peer] = round_up(part_of(peer), unit);
        errand->to[peer] = round_up(part_of(team->size + peer), unit);
        errand->from_bytes[peer] = unit * (size_t)(1 + 131 * peer + team->rank);
        errand->to_bytes[peer] = unit * (size_t)(1 + 131 * team->rank + peer);
        pattern_write(team, mesh->memory + errand->from[peer], errand->from_bytes[peer], -1);
        pattern_write(team, mesh->memory + errand->to[peer], errand->to_bytes[peer], seed + peer);
    }
    run(team, errand);
    for (int peer = 0; peer < team->size; peer++)
        pattern_expect(team, mesh->memory + errand->from[peer], errand->from_bytes[peer],
                       seed + team->rank);
}

static void on_both_paths(struct team *team, enum errand_kind first, enum errand_kind last,
                          void (*trade)(const struct mesh *, struct errand *))
{
    for (unsigned flags = 0; flags <= CHORALE_CHANNEL_COPY_ENGINE && team->comms[0]; flags++) {
        struct mesh mesh;
        struct errand errand;
        set_up(team, flags, &mesh, &errand);
        for (errand.kind = first; errand.kind <= last; errand.kind++)
            for (errand.scope = 0; errand.scope < SCOPES && team_is_ok(team); errand.scope++)
                trade(&mesh, &errand);
        mesh_close(&mesh);
    }
}

static void kernel_puts_and_gets_uneven_parts_at_every_scope(struct team *team)
{
    on_both_paths(team, PUT_PARTS, GET_PARTS, trade_parts);
}

static void kernel_sends_packets_of_both_sizes_at_every_scope(struct team *team)
{
    on_both_paths(team, PARTS_AS_SMALL_PACKETS, PARTS_AS_LARGE_PACKETS, trade_packets);
}

static void kernel_sends_uneven_tiles_at_every_scope(struct team *team)
{
    on_both_paths(team, PARTS_AS_TILES, PARTS_AS_TILES, trade_parts);
}

/* Rank 0's host starts some bytes round the ring of the others' kernels, and waits for them. */
static void kernel_and_host_signal_each_other(struct team *team)
{
    struct mesh mesh;
    struct errand errand;
    bool ok = set_up(team, 0, &mesh, &errand);
    int last = team->size - 1;
    errand.kind = ECHO_SIGNAL;
    if (ok && team->rank == 0) {
        pattern_write(team, mesh.memory + part_of(0), ECHO_BYTES, 4);
        EXPECT_OK(chorale_put(mesh.channels[1], part_of(0), mesh.memory + part_of(0), ECHO_BYTES));
        EXPECT_OK(chorale_signal(mesh.channels[1], semaphore_of(0), 1));
        EXPECT_OK(chorale_wait(mesh.channels[last], semaphore_of(last), 1));
        pattern_expect(team, mesh.memory + part_of(last), ECHO_BYTES, 4);
    } else if (ok) {
        run(team, &errand);
    }
    mesh_close(&mesh);
}

static void kernel_that_waits_for_a_late_rank_names_it_and_ends(struct team *team)
{
    chorale_config config = team_config(team);
    config.timeout_s = team->rank == 1 ? 2 : 0;
    if (!team_reconnect(team, &config))
        return;
    struct mesh mesh;
    struct errand errand;
    if (set_up(team, 0, &mesh, &errand) && team->rank == 1) {
        errand.kind = ECHO_SIGNAL;
        errand.turn = 1;
        launch(team, &errand);
        expect(await_give_ups(team, &errand) == 1, "the wait did not give up");
    }
    if (expect_status(await_failure(team), CHORALE_ERR_TIMEOUT, "the status"))
        expect(error_mentions_rank(0) && error_mentions("kernel's"), "%s", chorale_last_error());
    mesh_close(&mesh);
}

/* Rank 0 signals once and closes. Rank 1's first kernel sees that, and its second waits in vain. */
static void kernel_that_waits_on_a_closed_channel_names_its_peer_and_ends(struct team *team)
{
    chorale_config config = team_config(team);
    for (unsigned flags = 0; flags <= CHORALE_CHANNEL_COPY_ENGINE; flags++) {
        struct mesh mesh;
        struct errand errand;
        if (!team_reconnect(team, &config))
            return;
        if (set_up(team, flags, &mesh, &errand) && team->rank == 0) {
            EXPECT_OK(chorale_signal(mesh.channels[1], semaphore_of(0), 1));
            EXPECT_OK(chorale_channel_close(mesh.channels[1]));
        }
        if (team_is_ok(team) && team->rank == 1) {
            errand.kind = AWAIT_SIGNAL;
            run(team, &errand);
            errand.turn++;
            launch(team, &errand);
            expect(await_give_ups(team, &errand) == 1, "the wait did not give up");
        }
        if (expect_status(await_failure(team), CHORALE_ERR_PEER, "the status"))
            expect(error_mentions_rank(0) && error_mentions("closed"), "%s", chorale_last_error());
        mesh_close(&mesh);
    }
}

static void kernel_that_puts_out_of_range_is_named(struct team *team)
{
    struct mesh mesh;
    struct errand errand;
    if (set_up(team, 0, &mesh, &errand) && team->rank == 1) {
        errand.kind = PUT_OUT_OF_RANGE;
        launch(team, &errand);
        expect(await_give_ups(team, &errand) == 1, "the put did not give up");
    }
    if (expect_status(await_failure(team), CHORALE_ERR_MISMATCH, "the status"))
        expect(error_mentions_rank(1) && error_mentions("outside"), "%s", chorale_last_error());
    mesh_close(&mesh);
}

const struct rank_case gpu_channel_cases[] = {
    CASE(kernel_puts_and_gets_uneven_parts_at_every_scope, INTERFACE, 1),
    CASE(kernel_sends_packets_of_both_sizes_at_every_scope, INTERFACE, 1),
    CASE(kernel_sends_uneven_tiles_at_every_scope, INTERFACE, 1),
    CASE(kernel_and_host_signal_each_other, INTERFACE, 2),
    CASE(kernel_that_waits_for_a_late_rank_names_it_and_ends, SHARING, 2),
    CASE(kernel_that_waits_on_a_closed_channel_names_its_peer_and_ends, INTERFACE, 2),
    CASE(kernel_that_puts_out_of_range_is_named, INTERFACE, 2),
    {0},
};
