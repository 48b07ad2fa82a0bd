/* Eager GPU calls and their streams. */
#include <stdlib.h>
#include <string.h>

#include "test/harness/gpu_device.h"
#include "test/ranks/cases.h"

/* Each call reads the output of the one before, which a late rank holds up on another stream. */
static void streams_may_change_between_calls(struct team *team)
{
    struct counts counts = counts_of_protocols(CHORALE_UINT32, team->max_bytes);
    for (int i = 0; i < counts.length; i++) {
        for (int link = 0; link < 2 * STREAMS; link++) {
            bool late = link == 0 && team->rank == i % team->size;
            batch_add((struct call){.kind = ALLREDUCE,
                                    .type = CHORALE_UINT32,
                                    .count = counts.values[i],
                                    .stream = (i + link) % STREAMS,
                                    .chained = link > 0,
                                    .delay_s = late ? 0.002 : 0});
        }
    }
    batch_run();
}

static void streams_may_differ_between_ranks(struct team *team)
{
    struct counts counts = counts_of_protocols(CHORALE_FLOAT32, team->max_bytes);
    for (int round = 0; round < SYMMETRIC_KINDS * counts.length; round++)
        batch_add(call_divided((struct call){.kind = round % SYMMETRIC_KINDS,
                                             .type = CHORALE_FLOAT32,
                                             .count = counts.values[round / SYMMETRIC_KINDS],
                                             .stream = round * team->rank % STREAMS},
                               team->size));
    batch_run();
}

static void stream_may_be_destroyed_after_a_sync(struct team *team)
{
    chorale_stream *stream = &team->device->streams[1], old = *stream;
    batch_add((struct call){.kind = ALLREDUCE, .count = 1000, .stream = 1});
    batch_run();
    if (!team_is_ok(team))
        return;
    /* Made first, so that it cannot get the old one's handle. */
    if (EXPECT_CUDA(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking)))
        EXPECT_CUDA(cudaStreamDestroy(old));
    expect_usable();
}

/* Rank 0 makes its calls before any other rank starts. A call that blocked would time out. */
static void stream_calls_do_not_wait_for_peers(struct team *team)
{
    for (int kind = 0; kind < SYMMETRIC_KINDS; kind++)
        batch_add((struct call){.kind = kind, .type = CHORALE_FLOAT32, .count = 20000});
    if (!batch_load())
        return;
    if (team->rank == 0) {
        batch_make_all();
        expect(!team->device->streams_are_idle(), "the calls ended without the other ranks");
    }
    if (!team_is_ok(team))
        return;
    if (team->rank != 0)
        batch_make_all();
    batch_finish();
}

/* Rank 0's first kernel waits until the other communicator has made its links and used them. */
static void links_are_made_while_another_communicator_waits(struct team *team)
{
    chorale_config config = team_config(team);
    if (!team_connect(team, &config, 1))
        return;
    batch_add((struct call){.kind = ALLREDUCE, .count = 1000});
    batch_add((struct call){.kind = RING, .count = 30001, .comm = 1, .stream = 1});
    batch_add((struct call){.kind = ALLTOALL, .count = 30001, .comm = 1, .stream = 1});
    if (!batch_load())
        return;
    for (int step = team->rank != 0; step < batch_steps(); step++)
        batch_make_step(step);
    if (EXPECT_OK(chorale_comm_sync(team->comms[1])) && team->rank == 0)
        expect(!team->device->streams_are_idle(), "the first kernel ended without the others");
    if (!team_is_ok(team))
        return;
    if (team->rank != 0)
        batch_make_step(0);
    batch_finish();
}

static void expect_choice(struct team *team, const char *transports, const char *wanted)
{
    const char *chosen = "";
    chorale_config config = team_config(team);
    config.transports = transports;
    if (team_reconnect(team, &config) &&
        EXPECT_OK(chorale_comm_transport(team->comms[0], team_neighbour(team, 1), &chosen)))
        expect(strcmp(chosen, wanted) == 0, "\"%s\" gave %s, not %s", transports, chosen, wanted);
    if (team_is_ok(team))
        expect_usable();
}

static void comm_picks_copy_engines_only_for_a_gpu_shared_without_mps(struct team *team)
{
    int gpus = 0;
    EXPECT_CUDA(cudaGetDeviceCount(&gpus));
    bool take_turns =
        gpus < team->size && !getenv("CUDA_MPS_PIPE_DIRECTORY") && CUDART_VERSION >= 12040;
    expect_choice(team, "", take_turns ? "copy_engine" : "cuda_ipc");
    expect_choice(team, "^copy_engine", "cuda_ipc");
    team_disconnect(team);
}

const struct rank_case stream_cases[] = {
    CASE(comm_picks_copy_engines_only_for_a_gpu_shared_without_mps, SHARING, 2),
    CASE(streams_may_change_between_calls, DATA, 1),
    CASE(streams_may_differ_between_ranks, DATA, 2),
    CASE(stream_may_be_destroyed_after_a_sync, INTERFACE, 1),
    CASE(stream_calls_do_not_wait_for_peers, INTERFACE, 2),
    CASE(links_are_made_while_another_communicator_waits, DATA, 2),
    {0},
};
