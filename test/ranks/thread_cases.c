/* Several ranks in one process. */
#include <pthread.h>
#include <stdio.h>

#include "test/ranks/refusal.h"

enum { RANKS = STREAMS - 1, LARGE_COUNT = 700001, SPAN_BYTES = 4 * MIB };

struct thread_rank {
    const struct team *team;
    const chorale_id *id;
    int rank;
    chorale_comm *comm;
    char message[256]; /* of a thread's first failure */
};

static uint32_t host[LARGE_COUNT];

static uint32_t *buffer_of(int rank)
{
    return (uint32_t *)(batch_scratch() + (size_t)rank * SPAN_BYTES);
}

static void load(const struct team *team, const chorale_id *id, struct thread_rank *ranks)
{
    for (int rank = 0; rank < RANKS; rank++) {
        ranks[rank] = (struct thread_rank){.team = team, .id = id, .rank = rank};
        for (uint32_t i = 0; i < LARGE_COUNT; i++)
            host[i] = i * (rank + 1);
        team->device->copy_now(buffer_of(rank), host, sizeof host);
    }
}

/* Each element has been summed once, and the first `again` a further `times`. */
static void check(const struct team *team, size_t again, int times)
{
    uint32_t factor = 1;
    for (int i = 0; i < times; i++)
        factor *= RANKS;
    for (int rank = 0; rank < RANKS && !case_failed(); rank++) {
        team->device->copy_now(host, buffer_of(rank), sizeof host);
        for (uint32_t i = 0; i < LARGE_COUNT && !case_failed(); i++)
            if (host[i] != i * (RANKS * (RANKS + 1) / 2) * (i < again ? factor : 1))
                expect(false, "element %u of rank %d is %u", i, rank, host[i]);
    }
}

static chorale_status join(struct thread_rank *self)
{
    chorale_config config = team_config(self->team);
    return chorale_comm_init_id(self->id, self->rank, RANKS, &config, &self->comm);
}

static chorale_status sum(const struct thread_rank *self, size_t count, int stream)
{
    uint32_t *buffer = buffer_of(self->rank);
    return chorale_allreduce(buffer, buffer, count, CHORALE_UINT32, SUM, self->comm,
                             self->team->device->streams[stream]);
}

static void end(struct thread_rank *ranks)
{
    for (int rank = 0; rank < RANKS && case_failed(); rank++)
        chorale_comm_revoke(ranks[rank].comm);
    for (int rank = 0; rank < RANKS; rank++)
        EXPECT_OK(case_failed() ? chorale_comm_abort(ranks[rank].comm)
                                : chorale_comm_destroy(ranks[rank].comm));
}

static void *run_rank(void *argument)
{
    struct thread_rank *self = argument;
    if (join(self) || sum(self, LARGE_COUNT, self->rank) || sum(self, 100, self->rank) ||
        chorale_comm_sync(self->comm))
        snprintf(self->message, sizeof self->message, "%s", chorale_last_error());
    return NULL;
}

static void ranks_may_be_threads(struct team *team)
{
    chorale_id id;
    struct thread_rank ranks[RANKS];
    pthread_t threads[RANKS];
    if (!EXPECT_OK(chorale_id_create(&id)))
        return;
    load(team, &id, ranks);
    for (int rank = 0; rank < RANKS; rank++)
        if (pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]))
            die("no thread for a rank");
    for (int rank = 0; rank < RANKS; rank++) {
        pthread_join(threads[rank], NULL);
        expect(!*ranks[rank].message, "%s", ranks[rank].message);
    }
    check(team, 100, 1);
    end(ranks);
}

static bool join_in_one_group(const struct team *team, chorale_id *id, struct thread_rank *ranks)
{
    if (!EXPECT_OK(chorale_id_create(id)))
        return false;
    load(team, id, ranks);
    EXPECT_OK(chorale_group_begin());
    for (int rank = 0; rank < RANKS; rank++)
        EXPECT_OK(join(&ranks[rank]));
    EXPECT_OK(chorale_group_end());
    return true;
}

/* One rank's calls all come before the next one's, and may be more than a stream's queue holds. */
static void sum_in_one_group(const struct team *team, struct thread_rank *ranks, int small_calls)
{
    EXPECT_OK(chorale_group_begin());
    for (int rank = 0; rank < RANKS; rank++)
        for (int call = 0; call <= small_calls; call++)
            EXPECT_OK(sum(&ranks[rank], call ? 100 : LARGE_COUNT, rank));
    EXPECT_OK(chorale_group_end());
    for (int rank = 0; rank < RANKS; rank++)
        EXPECT_OK(chorale_comm_sync(ranks[rank].comm));
    check(team, 100, small_calls);
}

static void one_thread_may_drive_all_ranks(struct team *team)
{
    chorale_id id;
    struct thread_rank ranks[RANKS];
    if (!join_in_one_group(team, &id, ranks))
        return;
    sum_in_one_group(team, ranks, team->light ? 3 : 3000);
    end(ranks);
}

/* The window opens in the background, so the first calls may be staged. */
static void ranks_of_one_process_skip_staging_unasked(struct team *team)
{
    chorale_id id;
    struct thread_rank ranks[RANKS];
    if (!join_in_one_group(team, &id, ranks))
        return;
    size_t count = 0;
    for (int round = 0; round < 200 && !count && !case_failed(); round++) {
        struct thread_rank unused[RANKS];
        load(team, &id, unused);
        sum_in_one_group(team, ranks, 0);
        EXPECT_OK(chorale_comm_zero_copy_count(ranks[0].comm, &count));
    }
    expect(count, "no call skipped staging");
    end(ranks);
}

/* Any memory will do, since the ranks share an address space. */
static void ranks_of_one_process_skip_staging(struct team *team)
{
    chorale_id id;
    struct thread_rank ranks[RANKS];
    if (!join_in_one_group(team, &id, ranks))
        return;
    chorale_registration *registration = NULL;
    for (int rank = 0; rank < RANKS && !case_failed(); rank++)
        if (EXPECT_OK(
                chorale_mem_register(buffer_of(rank), SPAN_BYTES, ranks[rank].comm, &registration)))
            EXPECT_OK(chorale_registration_wait(registration));
    sum_in_one_group(team, ranks, 0);
    size_t count = 0;
    if (EXPECT_OK(chorale_comm_zero_copy_count(ranks[0].comm, &count)))
        expect(count == 1, "%zu calls skipped staging", count);
    end(ranks);
}

static void ranks_cannot_share_a_stream(struct team *team)
{
    chorale_id id;
    struct thread_rank ranks[RANKS];
    if (!join_in_one_group(team, &id, ranks))
        return;
    EXPECT_OK(chorale_group_begin());
    for (int rank = 0; rank < RANKS; rank++) {
        EXPECT_OK(sum(&ranks[rank], LARGE_COUNT, rank));
        if (rank > 0 && EXPECT_MISUSE(sum(&ranks[rank], LARGE_COUNT, 0)))
            expect_mention("stream");
    }
    /* The refusal has used up a place in the order, so rank 0 needs one too. */
    EXPECT_REFUSAL("count", sum(&ranks[0], SIZE_MAX, 0));
    EXPECT_OK(chorale_group_end());
    end(ranks);
    check(team, 0, 0);
}

const struct rank_case thread_cases[] = {
    CASE(ranks_may_be_threads, ONE_PROCESS, 1),
    CASE(one_thread_may_drive_all_ranks, ONE_PROCESS, 1),
    CASE(ranks_of_one_process_skip_staging, ONE_PROCESS, 1),
    CASE(ranks_of_one_process_skip_staging_unasked, ONE_PROCESS, 1),
    {0},
};

const struct rank_case gpu_thread_cases[] = {
    CASE(ranks_cannot_share_a_stream, ONE_PROCESS, 1),
    {0},
};
