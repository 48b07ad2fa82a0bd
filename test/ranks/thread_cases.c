/* Several ranks in one process. */
#include <pthread.h>
#include <stdio.h>

#include "test/ranks/refusal.h"

enum { RANKS = STREAMS - 1, LARGE_COUNT = 700001, SPAN_BYTES = 4 * MIB };

struct member {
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

static void load(const struct team *team, const chorale_id *id, struct member *members)
{
    for (int rank = 0; rank < RANKS; rank++) {
        members[rank] = (struct member){.team = team, .id = id, .rank = rank};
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

static chorale_status join(struct member *member)
{
    chorale_config config = team_config(member->team);
    return chorale_comm_init_id(member->id, member->rank, RANKS, &config, &member->comm);
}

static chorale_status sum(const struct member *member, size_t count, int stream)
{
    uint32_t *buffer = buffer_of(member->rank);
    return chorale_allreduce(buffer, buffer, count, CHORALE_UINT32, SUM, member->comm,
                             member->team->device->streams[stream]);
}

static void end(struct member *members)
{
    for (int rank = 0; rank < RANKS && case_failed(); rank++)
        chorale_comm_revoke(members[rank].comm);
    for (int rank = 0; rank < RANKS; rank++)
        EXPECT_OK(case_failed() ? chorale_comm_abort(members[rank].comm)
                                : chorale_comm_destroy(members[rank].comm));
}

static void *run_member(void *argument)
{
    struct member *member = argument;
    if (join(member) || sum(member, LARGE_COUNT, member->rank) || sum(member, 100, member->rank) ||
        chorale_comm_sync(member->comm))
        snprintf(member->message, sizeof member->message, "%s", chorale_last_error());
    return NULL;
}

static void ranks_may_be_threads(struct team *team)
{
    chorale_id id;
    struct member members[RANKS];
    pthread_t threads[RANKS];
    if (!EXPECT_OK(chorale_id_create(&id)))
        return;
    load(team, &id, members);
    for (int rank = 0; rank < RANKS; rank++)
        if (pthread_create(&threads[rank], NULL, run_member, &members[rank]))
            die("no thread for a rank");
    for (int rank = 0; rank < RANKS; rank++) {
        pthread_join(threads[rank], NULL);
        expect(!*members[rank].message, "%s", members[rank].message);
    }
    check(team, 100, 1);
    end(members);
}

static bool join_in_one_group(const struct team *team, chorale_id *id, struct member *members)
{
    if (!EXPECT_OK(chorale_id_create(id)))
        return false;
    load(team, id, members);
    EXPECT_OK(chorale_group_begin());
    for (int rank = 0; rank < RANKS; rank++)
        EXPECT_OK(join(&members[rank]));
    EXPECT_OK(chorale_group_end());
    return true;
}

/* One rank's calls all come before the next one's, and may be more than a stream's queue holds. */
static void sum_in_one_group(const struct team *team, struct member *members, int small_calls)
{
    EXPECT_OK(chorale_group_begin());
    for (int rank = 0; rank < RANKS; rank++)
        for (int call = 0; call <= small_calls; call++)
            EXPECT_OK(sum(&members[rank], call ? 100 : LARGE_COUNT, rank));
    EXPECT_OK(chorale_group_end());
    for (int rank = 0; rank < RANKS; rank++)
        EXPECT_OK(chorale_comm_sync(members[rank].comm));
    check(team, 100, small_calls);
}

static void one_thread_may_drive_all_ranks(struct team *team)
{
    chorale_id id;
    struct member members[RANKS];
    if (!join_in_one_group(team, &id, members))
        return;
    sum_in_one_group(team, members, team->light ? 3 : 3000);
    end(members);
}

/* Any memory will do, since their addresses are the same. */
static void ranks_of_one_process_skip_staging(struct team *team)
{
    chorale_id id;
    struct member members[RANKS];
    if (!join_in_one_group(team, &id, members))
        return;
    chorale_registration *registration = NULL;
    for (int rank = 0; rank < RANKS && !case_failed(); rank++)
        if (EXPECT_OK(chorale_mem_register(buffer_of(rank), SPAN_BYTES, members[rank].comm,
                                           &registration)))
            EXPECT_OK(chorale_registration_wait(registration));
    sum_in_one_group(team, members, 0);
    size_t count = 0;
    if (EXPECT_OK(chorale_comm_zero_copy_count(members[0].comm, &count)))
        expect(count == 1, "%zu calls skipped staging", count);
    end(members);
}

static void ranks_cannot_share_a_stream(struct team *team)
{
    chorale_id id;
    struct member members[RANKS];
    if (!join_in_one_group(team, &id, members))
        return;
    EXPECT_OK(chorale_group_begin());
    for (int rank = 0; rank < RANKS; rank++) {
        if (rank > 0 && EXPECT_MISUSE(sum(&members[rank], LARGE_COUNT, 0)))
            expect_mention("stream");
        EXPECT_OK(sum(&members[rank], LARGE_COUNT, rank));
    }
    EXPECT_OK(chorale_group_end());
    end(members);
    check(team, 0, 0);
}

const struct rank_case thread_cases[] = {
    CASE(ranks_may_be_threads, ONE_PROCESS, 1),
    CASE(one_thread_may_drive_all_ranks, ONE_PROCESS, 1),
    CASE(ranks_of_one_process_skip_staging, ONE_PROCESS, 1),
    {0},
};

const struct rank_case gpu_thread_cases[] = {
    CASE(ranks_cannot_share_a_stream, ONE_PROCESS, 1),
    {0},
};
