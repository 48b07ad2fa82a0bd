/* Allreduce and allgather, by size, type, operator and placement of the buffers. */
#include "test/ranks/cases.h"

static const chorale_type one_of_each_width[] = {
    CHORALE_UINT8,
    CHORALE_BFLOAT16,
    CHORALE_FLOAT32,
    CHORALE_FLOAT64,
};

static void allreduce_is_exact_at_every_size(struct team *team)
{
    struct call call = {.kind = ALLREDUCE, .type = CHORALE_FLOAT32};
    run_at_boundaries(team, call, team->max_bytes);
}

static void allreduce_is_exact_in_place(struct team *team)
{
    struct call call = {.kind = ALLREDUCE, .type = CHORALE_FLOAT32, .in_place = true};
    run_at_boundaries(team, call, team->max_bytes);
}

static void run_staggered(const struct team *team, enum call_kind kind, size_t max_bytes)
{
    for (int i = 0; i < LENGTH(one_of_each_width); i++) {
        struct call call = {.kind = kind, .type = one_of_each_width[i], .stagger = 2 * i + 1};
        run_at_boundaries(team, call, max_bytes);
        call.in_place = true;
        if (!team->light)
            run_at_boundaries(team, call, max_bytes);
    }
}

static void allreduce_needs_only_element_alignment(struct team *team)
{
    run_staggered(team, ALLREDUCE, team->max_bytes / 4);
}

static void run_every_type_and_op(const struct team *team, bool edges)
{
    for (int type = 0; type < TYPES; type++) {
        struct counts counts = counts_of_paths(type, team->max_bytes / 2);
        for (int op = 0; op < OPS; op++) {
            for (int i = 0; i < counts.length; i++) {
                /* A light run gives each pair one size, and still gives each type all sizes. */
                if (team->light && i != (type + op + edges) % counts.length)
                    continue;
                batch_add((struct call){.kind = ALLREDUCE,
                                        .type = type,
                                        .op = op,
                                        .count = counts.values[i],
                                        .in_place = (op + i) % 2,
                                        .edges = edges});
            }
        }
        batch_run();
    }
}

static void allreduce_is_exact_for_every_type_and_op(struct team *team)
{
    run_every_type_and_op(team, false);
}

static void allreduce_is_exact_on_edge_values(struct team *team)
{
    run_every_type_and_op(team, true);
}

static size_t max_part_bytes(const struct team *team)
{
    return team->size <= 2 ? team->max_bytes : 2 * team->max_bytes / team->size;
}

static void allgather_is_exact_at_every_size(struct team *team)
{
    struct call call = {.kind = ALLGATHER, .type = CHORALE_UINT8};
    run_at_boundaries(team, call, max_part_bytes(team));
}

static void allgather_is_exact_in_place(struct team *team)
{
    struct call call = {.kind = ALLGATHER, .type = CHORALE_FLOAT32, .in_place = true};
    run_at_boundaries(team, call, max_part_bytes(team));
}

static void allgather_needs_only_element_alignment(struct team *team)
{
    run_staggered(team, ALLGATHER, max_part_bytes(team) / 8);
}

static void moving_data_keeps_the_bits_of_every_type(struct team *team)
{
    (void)team;
    for (int type = 0; type < TYPES; type++) {
        batch_add((struct call){.kind = ALLGATHER, .type = type, .count = 1001});
        batch_add((struct call){.kind = RING, .type = type, .count = 1001});
    }
    batch_run();
}

static void no_call_reads_past_its_input(struct team *team)
{
    for (int kind = 0; kind < SYMMETRIC_KINDS; kind++) {
        struct counts counts = counts_of_paths(CHORALE_FLOAT16, max_part_bytes(team));
        counts.values[counts.length++] = 1;
        for (int i = 0; i < counts.length; i++) {
            batch_add(
                (struct call){.kind = kind, .type = CHORALE_FLOAT16, .count = counts.values[i]});
            batch_move_to_end();
            batch_run();
        }
    }
}

static void empty_calls_accept_null_buffers(struct team *team)
{
    chorale_comm *comm = team->comms[0];
    chorale_stream stream = team->device->streams[0];
    EXPECT_OK(chorale_allreduce(NULL, NULL, 0, CHORALE_FLOAT32, CHORALE_SUM, comm, stream));
    EXPECT_OK(chorale_allgather(NULL, NULL, 0, CHORALE_FLOAT32, comm, stream));
    EXPECT_OK(chorale_group_begin());
    EXPECT_OK(chorale_send(NULL, 0, CHORALE_FLOAT32, team_neighbour(team, 1), comm, stream));
    EXPECT_OK(chorale_recv(NULL, 0, CHORALE_FLOAT32, team_neighbour(team, -1), comm, stream));
    EXPECT_OK(chorale_group_end());
    EXPECT_OK(team_wait(team));
    expect_usable();
}

const struct test_case collective_cases[] = {
    CASE(allreduce_is_exact_at_every_size, DATA, 1),
    CASE(allreduce_is_exact_in_place, DATA, 1),
    CASE(allreduce_needs_only_element_alignment, DATA, 1),
    CASE(allreduce_is_exact_for_every_type_and_op, DATA, 1),
    CASE(allreduce_is_exact_on_edge_values, DATA, 1),
    CASE(allgather_is_exact_at_every_size, DATA, 1),
    CASE(allgather_is_exact_in_place, DATA, 1),
    CASE(allgather_needs_only_element_alignment, DATA, 1),
    CASE(moving_data_keeps_the_bits_of_every_type, DATA, 1),
    CASE(no_call_reads_past_its_input, DATA, 1),
    CASE(empty_calls_accept_null_buffers, DATA, 1),
    {0},
};
