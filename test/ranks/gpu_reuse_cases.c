/* Buffers that nobody has registered, and that are freed and allocated again under a live graph. */
#include <stdlib.h>

#include "test/ranks/cases.h"
#include "test/ranks/environment.h"
#include "test/ranks/gpu_graph.h"

enum { COUNT = 8 * MIB, BYTES = COUNT * sizeof(uint32_t), MAX_LOCAL = 2 };

/* The ranks of one communicator that this process has. */
struct local_ranks {
    struct team *team;
    int count, size;
    chorale_comm *comms[MAX_LOCAL];
    uint32_t *buffers[MAX_LOCAL];
    struct graph graphs[MAX_LOCAL];
};

static void capture(struct local_ranks *ranks)
{
    for (int i = 0; i < ranks->count; i++) {
        uint32_t *buffer = ranks->buffers[i] = ranks->team->device->allocate(BYTES);
        ranks->graphs[i] = graph_begin(ranks->team);
        EXPECT_OK(chorale_allreduce(buffer, buffer, COUNT, CHORALE_UINT32, CHORALE_SUM,
                                    ranks->comms[i], ranks->team->device->streams[0]));
        graph_end(ranks->team, &ranks->graphs[i]);
    }
}

/* Returns how many calls have skipped staging so far. */
static size_t replay(struct local_ranks *ranks, uint8_t byte)
{
    const struct device *device = ranks->team->device;
    size_t skipped = 0;
    for (int i = 0; i < ranks->count; i++)
        EXPECT_CUDA(cudaMemset(ranks->buffers[i], byte, BYTES));
    EXPECT_CUDA(cudaDeviceSynchronize());
    for (int i = 0; i < ranks->count; i++)
        EXPECT_CUDA(cudaGraphLaunch(ranks->graphs[i].runnable, device->streams[i]));
    uint32_t *found = malloc(BYTES), wanted = 0x01010101u * byte * ranks->size;
    if (!found)
        die("out of memory");
    if (EXPECT_OK(team_wait(ranks->team)))
        EXPECT_OK(chorale_comm_zero_copy_count(ranks->comms[0], &skipped));
    for (int i = 0; i < ranks->count && !case_failed(); i++) {
        device->copy_now(found, ranks->buffers[i], BYTES);
        size_t wrong = 0;
        for (size_t at = 0; at < COUNT; at++)
            wrong += found[at] != wanted;
        expect(!wrong, "%zu elements are wrong", wrong);
    }
    free(found);
    return skipped;
}

/* Returns whether all buffers have their old addresses again. */
static bool reallocate(struct local_ranks *ranks)
{
    const struct device *device = ranks->team->device;
    MPI_Comm mpi = ranks->team->mpi;
    wait_for_ranks(mpi);
    size_t before = device->free_bytes();
    wait_for_ranks(mpi);
    for (int i = ranks->count; i--;)
        device->release(ranks->buffers[i], BYTES);
    wait_for_ranks(mpi);
    size_t after = device->free_bytes();
    expect(after >= before + BYTES, "freeing gave back %td bytes", (ptrdiff_t)(after - before));
    wait_for_ranks(mpi);
    bool has_moved = false;
    for (int i = 0; i < ranks->count; i++) {
        uint32_t *old = ranks->buffers[i];
        has_moved |= (ranks->buffers[i] = device->allocate(BYTES)) != old;
    }
    return !any_rank(mpi, has_moved);
}

/* Returns whether the last replay skipped staging. A window opens in the background, so the first
 * may not. */
static bool run_across_a_free(struct local_ranks *ranks)
{
    bool skips = false;
    capture(ranks);
    size_t skipped = replay(ranks, 1);
    if (team_is_ok(ranks->team) && !reallocate(ranks))
        skip("the driver gave other addresses");
    else if (team_is_ok(ranks->team))
        skips = replay(ranks, 2) > skipped;
    for (int i = 0; i < ranks->count; i++) {
        graph_destroy(ranks->team, ranks->graphs[i]);
        ranks->team->device->release(ranks->buffers[i], BYTES);
    }
    return skips;
}

static void graph_of_several_processes_follows_a_reused_address(struct team *team)
{
    run_across_a_free(&(struct local_ranks){team, 1, team->size, .comms = {team->comms[0]}});
}

static void graph_of_one_process_skips_staging_unless_told_not_to(struct team *team)
{
    for (int may_skip = 0; may_skip < 2 && !case_failed(); may_skip++) {
        struct local_ranks ranks = {team, MAX_LOCAL, .size = MAX_LOCAL};
        chorale_config config = team_config(team);
        chorale_id id;
        environment_push("CHORALE_GRAPH_REGISTER", may_skip ? "auto" : "off");
        EXPECT_OK(chorale_id_create(&id));
        EXPECT_OK(chorale_group_begin());
        for (int rank = 0; rank < ranks.size; rank++)
            EXPECT_OK(chorale_comm_init_id(&id, rank, ranks.size, &config, &ranks.comms[rank]));
        if (EXPECT_OK(chorale_group_end()))
            expect(run_across_a_free(&ranks) == may_skip, "it was%s staged",
                   may_skip ? "" : " not");
        environment_pop();
        for (int rank = 0; rank < ranks.size; rank++)
            EXPECT_OK(chorale_comm_abort(ranks.comms[rank]));
    }
}

const struct rank_case gpu_reuse_cases[] = {
    CASE(graph_of_several_processes_follows_a_reused_address, SHARING, 2),
    CASE(graph_of_one_process_skips_staging_unless_told_not_to, ONE_PROCESS, 1),
    {0},
};
