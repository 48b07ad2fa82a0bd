/* Channels, driven from kernels. */
#include "test/harness/gpu_device.h"
#include "test/ranks/gpu_channel_kernels.h"
#include "test/ranks/mesh.h"

#define ECHO_BYTES 1003

/* Opens a mesh that is large enough for any task, and describes it. Returns team_is_ok(). */
static bool set_up(struct team *team, unsigned flags, struct mesh *mesh, struct task *task)
{
    size_t counters = round_up(part_of(2 * team->size), KIB), packets = counters + KIB;
    size_t lanes = packets + (size_t)team->size * PACKET_AREA_BYTES;
    size_t end = lanes + (size_t)MAX_KERNEL_PEERS * MAX_KERNEL_PEERS * LANE_AREA_BYTES;
    mesh_allocate(team, MESH_SHARED, end, mesh);
    EXPECT_CUDA(cudaMemset(mesh->memory + counters, 0, end - counters));
    EXPECT_CUDA(cudaDeviceSynchronize());
    mesh_open(mesh, flags);
    uint64_t *words = (uint64_t *)(mesh->memory + counters);
    *task = (struct task){.rank = team->rank,
                          .size = team->size,
                          .packets = packets,
                          .lanes = lanes,
                          .arrivals = words,
                          .failed_waits = words + 1};
    for (int peer = 0; peer < team->size; peer++) {
        EXPECT_OK(chorale_channel_describe(mesh->channels[peer], &task->channels[peer]));
        task->from[peer] = part_of(peer);
        task->to[peer] = part_of(team->size + peer);
        task->from_bytes[peer] = ECHO_BYTES;
    }
    return team_is_ok(team);
}

static void launch(const struct team *team, const struct task *task)
{
    EXPECT_CUDA((cudaError_t)task_launch(task, team->device->streams[0]));
}

/* Waits for the kernel first: a copy that blocked in the driver could hold up the kernel's own. */
static uint64_t await_failed_waits(const struct team *team, const struct task *task)
{
    uint64_t count = 0;
    EXPECT_CUDA(cudaStreamSynchronize(team->device->streams[0]));
    team->device->copy_now(&count, task->failed_waits, sizeof count);
    return count;
}

static void run(const struct team *team, struct task *task)
{
    task->sequence++;
    launch(team, task);
    expect(!await_failed_waits(team, task), "task %d at scope %d gave up", task->kind, task->scope);
    EXPECT_OK(chorale_comm_status(team->comms[0]));
}

static void exchange_parts(const struct mesh *mesh, struct task *task)
{
    int round = (int)task->sequence;
    for (int peer = 0; peer < task->size; peer++) {
        task->from_bytes[peer] = bytes_between(peer, task->rank, round);
        task->to_bytes[peer] = bytes_between(task->rank, peer, round);
    }
    parts_load(mesh, round);
    run(mesh->team, task);
    parts_expect(mesh, round);
}

/* Packets need aligned parts. */
static void exchange_packets(const struct mesh *mesh, struct task *task)
{
    const struct team *team = mesh->team;
    size_t unit = task->kind == PARTS_AS_SMALL_PACKETS ? 4 : 8;
    int seed = (int)task->sequence;
    for (int peer = 0; peer < team->size; peer++) {
        task->from[peer] = round_up(part_of(peer), unit);
        task->to[peer] = round_up(part_of(team->size + peer), unit);
        task->from_bytes[peer] = unit * (size_t)(1 + 131 * peer + team->rank);
        task->to_bytes[peer] = unit * (size_t)(1 + 131 * team->rank + peer);
        pattern_write(team, mesh->memory + task->from[peer], task->from_bytes[peer], -1);
        pattern_write(team, mesh->memory + task->to[peer], task->to_bytes[peer], seed + peer);
    }
    run(team, task);
    for (int peer = 0; peer < team->size; peer++)
        pattern_expect(team, mesh->memory + task->from[peer], task->from_bytes[peer],
                       seed + team->rank);
}

static void on_both_paths(struct team *team, enum task_kind first, enum task_kind last,
                          void (*exchange)(const struct mesh *, struct task *))
{
    for (unsigned flags = 0; flags <= CHORALE_CHANNEL_COPY_ENGINE && team->comms[0]; flags++) {
        struct mesh mesh;
        struct task task;
        set_up(team, flags, &mesh, &task);
        for (task.kind = first; task.kind <= last; task.kind++)
            for (task.scope = 0; task.scope < SCOPES && team_is_ok(team); task.scope++)
                exchange(&mesh, &task);
        mesh_close(&mesh);
    }
}

static void kernel_puts_and_gets_uneven_parts_at_every_scope(struct team *team)
{
    on_both_paths(team, PUT_PARTS, GET_PARTS, exchange_parts);
}

static void kernel_sends_packets_of_both_sizes_at_every_scope(struct team *team)
{
    on_both_paths(team, PARTS_AS_SMALL_PACKETS, PARTS_AS_LARGE_PACKETS, exchange_packets);
}

static void kernel_sends_uneven_tiles_at_every_scope(struct team *team)
{
    on_both_paths(team, PARTS_AS_TILES, PARTS_AS_TILES, exchange_parts);
}

/* Rank 0's host sends some bytes round a ring of the other ranks' kernels, and waits for them. */
static void kernel_and_host_signal_each_other(struct team *team)
{
    struct mesh mesh;
    struct task task;
    bool ok = set_up(team, 0, &mesh, &task);
    int last = team->size - 1;
    task.kind = ECHO_SIGNAL;
    if (ok && team->rank == 0) {
        pattern_write(team, mesh.memory + part_of(0), ECHO_BYTES, 4);
        EXPECT_OK(chorale_put(mesh.channels[1], part_of(0), mesh.memory + part_of(0), ECHO_BYTES));
        EXPECT_OK(chorale_signal(mesh.channels[1], semaphore_of(0), 1));
        EXPECT_OK(chorale_wait(mesh.channels[last], semaphore_of(last), 1));
        pattern_expect(team, mesh.memory + part_of(last), ECHO_BYTES, 4);
    } else if (ok) {
        run(team, &task);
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
    struct task task;
    if (set_up(team, 0, &mesh, &task) && team->rank == 1) {
        task.kind = ECHO_SIGNAL;
        task.sequence = 1;
        launch(team, &task);
        expect(await_failed_waits(team, &task) == 1, "the wait did not give up");
    }
    if (expect_status(await_failure(team), CHORALE_ERR_TIMEOUT, "the status"))
        expect(error_mentions_rank(0) && error_mentions("kernel's"), "%s", chorale_last_error());
    mesh_close(&mesh);
}

/* Rank 0 signals once and closes. Rank 1's first kernel sees that, and its second gets nothing. */
static void kernel_that_waits_on_a_closed_channel_names_its_peer_and_ends(struct team *team)
{
    chorale_config config = team_config(team);
    for (unsigned flags = 0; flags <= CHORALE_CHANNEL_COPY_ENGINE; flags++) {
        struct mesh mesh;
        struct task task;
        if (!team_reconnect(team, &config))
            return;
        if (set_up(team, flags, &mesh, &task) && team->rank == 0) {
            EXPECT_OK(chorale_signal(mesh.channels[1], semaphore_of(0), 1));
            EXPECT_OK(chorale_channel_close(mesh.channels[1]));
        }
        if (team_is_ok(team) && team->rank == 1) {
            task.kind = AWAIT_SIGNAL;
            run(team, &task);
            task.sequence++;
            launch(team, &task);
            expect(await_failed_waits(team, &task) == 1, "the wait did not give up");
        }
        if (expect_status(await_failure(team), CHORALE_ERR_PEER, "the status"))
            expect(error_mentions_rank(0) && error_mentions("closed"), "%s", chorale_last_error());
        mesh_close(&mesh);
    }
}

static void kernel_that_puts_out_of_range_is_named(struct team *team)
{
    struct mesh mesh;
    struct task task;
    if (set_up(team, 0, &mesh, &task) && team->rank == 1) {
        task.kind = PUT_OUT_OF_RANGE;
        launch(team, &task);
        expect(await_failed_waits(team, &task) == 1, "the put did not give up");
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
