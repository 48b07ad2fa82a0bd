/* Survivors make a smaller communicator and carry on. */
#include <string.h>

#include "test/faults/cases.h"

static int list_ranks(unsigned set, int *ranks)
{
    int count = 0;
    for (int rank = 0; rank < MAX_TRIAL_RANKS; rank++)
        if (set & RANK(rank))
            ranks[count++] = rank;
    return count;
}

static chorale_comm *shrink(chorale_comm *parent, unsigned excluded)
{
    int ranks[MAX_TRIAL_RANKS], count = list_ranks(excluded, ranks);
    int old_rank, old_size, rank, size;
    chorale_comm *comm;
    EXPECT_OK(chorale_comm_rank(parent, &old_rank));
    EXPECT_OK(chorale_comm_size(parent, &old_size));
    EXPECT_OK(chorale_comm_shrink(parent, ranks, count, NULL, &comm));
    EXPECT_OK(chorale_comm_rank(comm, &rank));
    EXPECT_OK(chorale_comm_size(comm, &size));
    expect(size == old_size - count &&
               rank == old_rank - __builtin_popcount(excluded & (RANK(old_rank) - 1)),
           "rank %d of %d became rank %d of %d", old_rank, old_size, rank, size);
    return comm;
}

static void expect_lost(chorale_comm *comm, unsigned lost)
{
    int wanted[MAX_TRIAL_RANKS], wanted_count = list_ranks(lost, wanted);
    int got[MAX_TRIAL_RANKS] = {-1}, count;
    EXPECT_OK(chorale_comm_lost_ranks(comm, got, &count));
    expect(count == wanted_count && memcmp(got, wanted, count * sizeof *got) == 0,
           "%d ranks count as lost, the first being %d, but the set of the dead is %#x", count,
           got[0], lost);
}

static chorale_comm *shrink_after_deaths(chorale_comm *parent, unsigned lost)
{
    expect_lost(parent, lost);
    chorale_comm *comm = shrink(parent, lost);
    destroy_failed(parent);
    return comm;
}

static void shrink_and_carry_on(void)
{
    chorale_comm *comm = rank_start();
    expect_death(call_until_failure(comm, scenario.test->call), scenario.test->victims);
    comm = shrink_after_deaths(comm, rank_await_deaths());
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

/* The victim is only left out, and makes no call. */
static void shrink_while_healthy(void)
{
    chorale_comm *parent = rank_start(), *comm = NULL;
    expect_lost(parent, 0);
    if (!rank_is_victim())
        comm = shrink(parent, scenario.test->victims);
    rank_barrier();
    EXPECT_OK(chorale_comm_abort(parent));
    if (comm)
        expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

/* Rank 0 also leaves out rank 3, which takes part all the same. */
static void shrink_with_different_lists(void)
{
    chorale_comm *parent = rank_start(), *comm;
    expect_death(call_until_failure(parent, scenario.test->call), scenario.test->victims);
    rank_await_deaths();
    int excluded[] = {first_victim(), 3};
    double start_s = now_s();
    chorale_status status =
        chorale_comm_shrink(parent, excluded, self.rank == 0 ? 2 : 1, NULL, &comm);
    expect(status != CHORALE_OK && !comm, "a shrink with different lists succeeded");
    expect_within(start_s, NOTICE_WITHIN_S, "refusing the shrink");
    expect(rank_any(status == CHORALE_ERR_MISMATCH), "no rank reported a mismatch: %s",
           chorale_last_error());
    destroy_failed(parent);
}

const struct fault_case shrink_cases[] = {
    {"shrink_carries_on_without_a_middle_rank", shrink_and_carry_on, kill_victims, .cpu = {"*", 4},
     .gpu = {"*-zero-copy,ucx,ib*", 3}, .victims = RANK(1), .call = {LARGE_ALLREDUCE}},
    {"shrink_carries_on_without_rank_0", shrink_and_carry_on, kill_victims, .cpu = {"*", 4},
     .gpu = {"cuda_ipc,tcp", 3}, .victims = RANK(0), .call = {SMALL_ALLREDUCE}},
    {"shrink_carries_on_without_two_ranks", shrink_and_carry_on, kill_victims, .cpu = {"*", 5},
     .gpu = {"staged", 4}, .victims = RANK(0) | RANK(2), .call = {LARGE_RING},
     .extra_s = 35}, /* for ofi in a busy guest */
    {"shrink_works_on_a_healthy_communicator", shrink_while_healthy, .cpu = {"*", 4},
     .gpu = {"cuda_ipc", 3}, .victims = RANK(1)},
    {"shrink_with_different_lists_fails", shrink_with_different_lists, kill_victims,
     .cpu = {"shm,tcp", 4}, .gpu = {"cuda_ipc", 4}, .victims = RANK(2), .call = {SMALL_ALLREDUCE}},
    {0},
};
