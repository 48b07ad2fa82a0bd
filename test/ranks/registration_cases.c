/* Registered memory, and when calls on it skip staging. */
#include "test/harness/clock.h"
#include "test/ranks/sharing.h"
#include "test/support/process.h"

static char *allocate_arena(const struct team *team)
{
    void *arena = NULL;
    if (chorale_mem_alloc(team->device->memory_kind, team->device->ordinal, ARENA_BYTES, &arena))
        die("%s", chorale_last_error());
    return arena;
}

static void registered_calls_skip_staging(struct team *team)
{
    char *arena = allocate_arena(team);
    chorale_registration *registration = register_arena(team, arena, CHORALE_OK);
    run_large_calls(team, DIRECT_CALLS);
    deregister_arena(team, registration);
    EXPECT_OK(chorale_mem_free(arena));
}

/* The alltoall is staged, and so is a send to another node. */
static void registered_calls_skip_staging_within_nodes(struct team *team)
{
    const char *nodes = team->layout->nodes;
    bool sends_within_node = nodes[team->rank] == nodes[(team->rank + 1) % team->size];
    char *arena = allocate_arena(team);
    chorale_registration *registration = register_arena(team, arena, CHORALE_OK);
    run_large_calls(team, DIRECT_CALLS - 2 + sends_within_node);
    deregister_arena(team, registration);
    EXPECT_OK(chorale_mem_free(arena));
}

/* A send needs only its own rank's registration. */
static void calls_are_right_when_only_some_have_registered(struct team *team)
{
    char *arena = allocate_arena(team);
    for (int odd = 0; odd < team->size && team_is_ok(team); odd++) {
        bool registers = (team->rank == odd) == (odd == 0);
        chorale_registration *registration =
            registers ? register_arena(team, arena, CHORALE_OK) : NULL;
        run_large_calls(team, registers);
        deregister_arena(team, registration);
    }
    EXPECT_OK(chorale_mem_free(arena));
}

static void allocated_memory_registers_itself(struct team *team)
{
    char *arena = allocate_arena(team);
    batch_use_arena(arena);
    size_t before = zero_copy_count(team);
    double start_s = now_s();
    for (bool is_staged = true; is_staged && team_is_ok(team); poll_pause(start_s)) {
        batch_add((struct call){.kind = ALLREDUCE, .count = 8 * MIB});
        batch_run();
        is_staged = any_rank(team->mpi, case_failed() || zero_copy_count(team) == before);
        expect(now_s() < start_s + 10, "calls are still staged");
    }
    run_large_calls(team, DIRECT_CALLS);
    deregister_arena(team, NULL);
    EXPECT_OK(chorale_mem_free(arena));
}

/* Each round has new data, so a peer that used its old mapping would give wrong results. */
static void memory_at_the_same_address_is_never_stale(struct team *team)
{
    char *last = NULL;
    bool was_reused = false;
    for (int round = 0; round < 4 && team_is_ok(team); round++) {
        char *arena = allocate_arena(team);
        was_reused |= arena == last;
        last = arena;
        chorale_registration *registration = register_arena(team, arena, CHORALE_OK);
        run_large_calls(team, DIRECT_CALLS);
        deregister_arena(team, registration);
        EXPECT_OK(chorale_mem_free(arena));
    }
    if (!any_rank(team->mpi, was_reused))
        skip("no address was used twice");
}

static void registration_needs_nothing_of_ranks_that_wait(struct team *team)
{
    char *arena = allocate_arena(team);
    remap_during_a_call(team, arena);
    deregister_arena(team, NULL);
    EXPECT_OK(chorale_mem_free(arena));
}

static void overlapping_registrations_stand_by_themselves(struct team *team)
{
    char *arena = allocate_arena(team);
    chorale_registration *first = register_arena(team, arena, CHORALE_OK);
    chorale_registration *second = register_arena(team, arena, CHORALE_OK);
    EXPECT_OK(chorale_mem_deregister(first));
    run_large_calls(team, DIRECT_CALLS);
    deregister_arena(team, second);
    EXPECT_OK(chorale_mem_free(arena));
}

/* More registrations than the table of windows holds at once, so that its entries are
 * then reused. */
static void registrations_may_be_many(struct team *team)
{
    enum { MANY = 2100 };
    static chorale_registration *many[MANY];
    char *arena = allocate_arena(team), *small = batch_plain_arena();
    for (int i = 0; i < MANY; i++)
        EXPECT_OK(chorale_mem_register(small + i, 1, team->comms[0], &many[i]));
    chorale_registration *registration = register_arena(team, arena, CHORALE_ERR_UNAVAILABLE);
    run_large_calls(team, 0);
    for (int i = 0; i < MANY; i++)
        EXPECT_OK(chorale_mem_deregister(many[i]));
    deregister_arena(team, registration);
    if (team_is_ok(team))
        registered_calls_skip_staging(team);
    EXPECT_OK(chorale_mem_free(arena));
}

static void mismatch_of_registered_calls_is_named(struct team *team)
{
    char *arena = allocate_arena(team);
    register_arena(team, arena, CHORALE_OK);
    batch_add((struct call){.kind = ALLREDUCE, .count = 4000000 + (team->rank == 1)});
    if (batch_load() && expect_status(call_and_sync(team), CHORALE_ERR_MISMATCH, "the call"))
        expect_mention("4000001");
    if (team_disconnect(team))
        batch_check_guards();
    EXPECT_OK(chorale_mem_free(arena));
}

static void private_memory_works_through_staging(struct team *team)
{
    chorale_registration *registration =
        register_arena(team, batch_plain_arena(), CHORALE_ERR_UNAVAILABLE);
    expect_mention("chorale_mem_alloc");
    run_large_calls(team, 0);
    deregister_arena(team, registration);
}

/* Collective. Expects that `written` of two large sends skip staging, and none of a smaller one. */
static void run_large_sends(const struct team *team, size_t written)
{
    if (!team_is_ok(team))
        return;
    size_t before = zero_copy_count(team);
    batch_add(
        (struct call){.kind = RING, .type = CHORALE_UINT8, .count = 5 * MIB + 3, .stagger = 1});
    batch_add((struct call){.kind = RING, .type = CHORALE_UINT8, .count = MIB});
    batch_add((struct call){.kind = RING, .type = CHORALE_UINT8, .count = 10 * MIB});
    batch_run();
    size_t counted = case_failed() ? written : zero_copy_count(team) - before;
    expect(counted == written, "%zu sends skipped staging, not %zu", counted, written);
}

static void nic_writes_a_send_only_while_both_ends_are_registered(struct team *team)
{
    char *arena = batch_plain_arena();
    chorale_registration *first = team->rank ? NULL : register_arena(team, arena, CHORALE_OK);
    run_large_sends(team, 0);
    chorale_registration *second = team->rank ? register_arena(team, arena, CHORALE_OK) : NULL;
    run_large_sends(team, 2);
    deregister_arena(team, first);
    run_large_sends(team, 0);
    deregister_arena(team, second);
}

static void nic_writes_allocated_memory_from_its_first_use(struct team *team)
{
    char *arena = allocate_arena(team);
    batch_use_arena(arena);
    run_large_sends(team, 2);
    deregister_arena(team, NULL);
    EXPECT_OK(chorale_mem_free(arena));
}

/* Memory stays pinned for as long as a key reaches it. */
static void failed_call_revokes_its_keys(struct team *team)
{
    register_arena(team, batch_plain_arena(), CHORALE_OK);
    run_large_sends(team, 2);
    long before = process_pinned_bytes();
    batch_add((struct call){.kind = ALLREDUCE, .count = 100 + team->rank});
    if (batch_load() && expect_status(call_and_sync(team), CHORALE_ERR_MISMATCH, "the call"))
        expect(before - process_pinned_bytes() > (long)ARENA_BYTES / 2,
               "the memory is still pinned");
    team_disconnect(team);
    batch_use_arena(NULL);
}

const struct rank_case registration_cases[] = {
    CASE(registered_calls_skip_staging, SHARING, 2),
    CASE(registered_calls_skip_staging_within_nodes, NODE_SHARING, 4),
    CASE(calls_are_right_when_only_some_have_registered, SHARING, 2),
    CASE(allocated_memory_registers_itself, SHARING, 2),
    CASE(memory_at_the_same_address_is_never_stale, SHARING, 2),
    CASE(registration_needs_nothing_of_ranks_that_wait, SHARING, 2),
    CASE(overlapping_registrations_stand_by_themselves, SHARING, 2),
    CASE(registrations_may_be_many, SHARING, 2),
    CASE(mismatch_of_registered_calls_is_named, SHARING, 2),
    CASE(nic_writes_a_send_only_while_both_ends_are_registered, RDMA, 2),
    CASE(nic_writes_allocated_memory_from_its_first_use, RDMA, 2),
    {0},
};

const struct rank_case cpu_registration_cases[] = {
    CASE(private_memory_works_through_staging, SHARING, 2),
    CASE(failed_call_revokes_its_keys, RDMA, 2),
    {0},
};
