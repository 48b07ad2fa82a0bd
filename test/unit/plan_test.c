/* The algorithms under the plan checker, and the checker under broken plans. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "test/support/checker.h"

#define MOST_RANKS 2048

static uint64_t nodes[MOST_RANKS];
static unsigned seed = 1;

static uint32_t pick(uint32_t bound)
{
    return (uint32_t)rand_r(&seed) % bound;
}

static void prove(struct check check)
{
    check.nodes = nodes;
    struct verdict verdict = check_plans(&check);
    if (*verdict.flaw)
        cr_assert_fail(
            "%s: collective %d of %lu bytes on %u ranks, type %d, placement %d, one shot "
            "%d, %u workers, slices of %u, depth %u, moves of %u",
            verdict.flaw, check.collective, check.bytes, check.size, check.type, check.placement,
            check.one_shot, check.workers, check.slice_bytes, check.depth, check.widest_move);
}

/* Every algorithm and placement, with the rest drawn at random. Depth 1 is where a deadlock would
 * be. Moves of one item are the CPU's, and of MAX_FAN the GPU's. */
static void prove_all_algorithms(uint32_t size)
{
    for (int variant = 0; variant < 3 * 3 * 2; variant++) {
        int algorithm = variant % 3;
        uint64_t most_cells = algorithm == 0 ? 24 * size : 24;
        prove((struct check){.size = size,
                             .collective = algorithm == 2 ? ALLGATHER : ALLREDUCE,
                             .one_shot = algorithm == 1,
                             .placement = (enum placement)(variant / 3 % 3),
                             .widest_move = variant < 9 ? 1 : MAX_FAN,
                             .type = pick(2) ? CHORALE_FLOAT32 : CHORALE_BFLOAT16,
                             .bytes = CELL_BYTES * (pick(4) ? pick(most_cells) : pick(3)),
                             .workers = 1 + pick(3),
                             .slice_bytes = 128 << pick(2),
                             .depth = pick(4) ? 1 : 2});
    }
}

Test(plan, is_proven_for_1_to_64_ranks_on_one_node)
{
    for (uint32_t size = 1; size <= 64; size++)
        prove_all_algorithms(size);
}

Test(plan, is_proven_for_1_to_64_ranks_on_regular_nodes)
{
    for (uint32_t size = 1; size <= 64; size++) {
        for (uint32_t per_node = 1; per_node <= 8; per_node *= 2) {
            for (uint32_t rank = 0; rank < size; rank++)
                nodes[rank] = rank / per_node;
            prove_all_algorithms(size);
        }
    }
}

Test(plan, is_proven_for_1_to_64_ranks_placed_at_random)
{
    for (uint32_t size = 1; size <= 64; size++) {
        uint32_t node_count = 1 + pick(size);
        for (uint32_t rank = 0; rank < size; rank++)
            nodes[rank] = pick(node_count);
        prove_all_algorithms(size);
    }
}

static struct check plain_allreduce(uint32_t size, uint64_t bytes)
{
    return (struct check){.size = size,
                          .nodes = nodes,
                          .collective = ALLREDUCE,
                          .type = CHORALE_FLOAT32,
                          .bytes = bytes,
                          .workers = 1,
                          .slice_bytes = 128,
                          .depth = 1,
                          .widest_move = MAX_FAN};
}

Test(plan, allreduce_is_proven_through_five_levels)
{
    for (uint32_t rank = 0; rank < 1100; rank++)
        nodes[rank] = rank / 2;
    struct check check = plain_allreduce(1100, 4096);
    prove(check);
    check.one_shot = true;
    prove(check);
}

Test(plan, allreduce_sends_the_fewest_bytes_between_nodes)
{
    const uint64_t bytes = 64 * 128;
    for (uint32_t rank = 0; rank < 64; rank++)
        nodes[rank] = rank / 4;
    struct check check = plain_allreduce(64, bytes);
    cr_assert_eq(check_plans(&check).bytes_between_nodes, 2 * (16 - 1) * bytes);
}

static void expect_flaw(struct check check, void (*sabotage)(uint32_t, struct plan *),
                        const char *words)
{
    cr_assert_str_empty(check_plans(&check).flaw);
    check.sabotage = sabotage;
    struct verdict verdict = check_plans(&check);
    cr_assert(strstr(verdict.flaw, words), "wanted \"%s\", got \"%s\"", words, verdict.flaw);
}

static void drop_first_step(uint32_t rank, struct plan *plan)
{
    if (rank == 2)
        memmove(plan->steps, plan->steps + 1, --plan->step_count * sizeof *plan->steps);
}

static void drop_last_step(uint32_t rank, struct plan *plan)
{
    plan->step_count -= rank == 2;
}

static void fold_another_part(uint32_t rank, struct plan *plan)
{
    plan->steps[1].first_part ^= rank == 2;
}

static void forget_to_divide(uint32_t rank, struct plan *plan)
{
    plan->steps[1].divides &= rank != 2;
}

static void use_one_channel(uint32_t rank, struct plan *plan)
{
    (void)rank;
    plan->steps[1].to.channel = plan->steps[2].from.channel = CHANNEL_UP;
}

static void fold_from_the_buffer(uint32_t rank, struct plan *plan)
{
    (void)rank;
    plan->steps[0].to.own = OWN_NOTHING;
    plan->steps[1].from.own = OWN_BUFFER;
}

static void misplace_the_input(uint32_t rank, struct plan *plan)
{
    plan->input_origin += rank == 2 ? CELL_BYTES : 0;
}

Test(checker, rejects_a_deadlock)
{
    expect_flaw(plain_allreduce(4, 2048), drop_first_step, "deadlock");
}

Test(checker, rejects_a_piece_that_nobody_takes)
{
    expect_flaw(plain_allreduce(4, 512), drop_last_step, "left in a lane");
}

Test(checker, rejects_a_wrong_part)
{
    expect_flaw(plain_allreduce(4, 2048), fold_another_part, "twice");
}

Test(checker, rejects_wrong_arithmetic)
{
    expect_flaw(plain_allreduce(4, 2048), forget_to_divide, "wrong result");
}

Test(checker, rejects_a_lane_that_two_steps_share)
{
    expect_flaw(plain_allreduce(4, 2048), use_one_channel, "share a lane");
}

Test(checker, rejects_a_read_outside_the_buffer)
{
    expect_flaw(plain_allreduce(4, 2048), misplace_the_input, "outside its input");
}

Test(checker, rejects_a_race_in_place)
{
    struct check check = plain_allreduce(4, 2048);
    check.one_shot = true;
    check.placement = IN_PLACE;
    expect_flaw(check, fold_from_the_buffer, "overwrite input");
}
