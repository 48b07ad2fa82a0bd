#include "test/ranks/sharing.h"

#include "test/harness/clock.h"

size_t zero_copy_count(const struct team *team)
{
    size_t count = 0;
    EXPECT_OK(chorale_comm_zero_copy_count(team->comms[0], &count));
    return count;
}

void run_large_calls(const struct team *team, size_t skipped)
{
    static const enum call_kind kinds[] = {ALLREDUCE, ALLGATHER, REDUCE_SCATTER, ALLTOALL, RING};
    if (!team_is_ok(team))
        return;
    size_t before = zero_copy_count(team);
    for (int i = 0; i < LENGTH(kinds); i++)
        batch_add((struct call){.kind = kinds[i],
                                .type = CHORALE_FLOAT32,
                                .op = (chorale_op)PREMUL_HOST,
                                .count = kinds[i] == ALLREDUCE ? 1000004 : 400004,
                                .stagger = i % 2 ? 1 : 4});
    batch_add((struct call){.kind = ALLREDUCE, .type = CHORALE_FLOAT32, .count = 1000000});
    batch_run();
    size_t counted = case_failed() ? skipped : zero_copy_count(team) - before;
    expect(counted == skipped, "%zu calls skipped staging, not %zu", counted, skipped);
}

void remap_during_a_call(const struct team *team, void *arena)
{
    batch_add((struct call){.kind = ALLREDUCE, .count = 100});
    if (!batch_load())
        return;
    if (team->rank == 0)
        sleep_s(0.02);
    for (int round = 0; team->rank == 0 && round < 2; round++) {
        chorale_registration *registration = NULL;
        EXPECT_OK(chorale_mem_register(arena, ARENA_BYTES, team->comms[0], &registration));
        EXPECT_OK(chorale_registration_wait(registration));
        EXPECT_OK(chorale_mem_deregister(registration));
        sleep_s(0.01);
    }
    batch_make_all();
    batch_finish();
    batch_clear();
}

chorale_registration *register_arena(const struct team *team, char *arena, chorale_status wanted)
{
    chorale_registration *registration = NULL;
    batch_use_arena(arena);
    if (EXPECT_OK(chorale_mem_register(arena, ARENA_BYTES, team->comms[0], &registration)))
        expect_status(chorale_registration_wait(registration), wanted, "waiting for the mappings");
    return registration;
}

void deregister_arena(struct team *team, chorale_registration *registration)
{
    if (team_is_ok(team))
        EXPECT_OK(chorale_mem_deregister(registration));
    else
        team_disconnect(team);
    batch_use_arena(NULL);
}
