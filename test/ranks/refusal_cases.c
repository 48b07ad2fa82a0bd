/* A bad call is refused with the argument's name, and leaves the communicator usable. */
#include "test/ranks/refusal.h"

static void pass_nulls(struct good g)
{
    EXPECT_REFUSAL("send", chorale_allreduce(NULL, g.out, 8, F32, SUM, g.comm, g.stream));
    EXPECT_REFUSAL("recv", chorale_allreduce(g.in, NULL, 8, F32, SUM, g.comm, g.stream));
    EXPECT_REFUSAL("send", chorale_allgather(NULL, g.out, 8, F32, g.comm, g.stream));
    EXPECT_REFUSAL("recv", chorale_allgather(g.in, NULL, 8, F32, g.comm, g.stream));
    EXPECT_REFUSAL("buffer", chorale_send(NULL, 8, F32, g.peer, g.comm, g.stream));
    EXPECT_REFUSAL("buffer", chorale_recv(NULL, 8, F32, g.peer, g.comm, g.stream));

    EXPECT_REFUSAL("comm", chorale_allreduce(g.in, g.out, 8, F32, SUM, NULL, g.stream));
    EXPECT_REFUSAL("comm", chorale_allgather(g.in, g.out, 8, F32, NULL, g.stream));
    EXPECT_REFUSAL("comm", chorale_send(g.in, 8, F32, g.peer, NULL, g.stream));
    EXPECT_REFUSAL("comm", chorale_recv(g.out, 8, F32, g.peer, NULL, g.stream));
    EXPECT_REFUSAL("comm", chorale_comm_sync(NULL));
    EXPECT_REFUSAL("comm", chorale_comm_status(NULL));
    EXPECT_REFUSAL("comm", chorale_comm_rank(NULL, &g.rank));

    EXPECT_REFUSAL("rank", chorale_comm_rank(g.comm, NULL));
    EXPECT_REFUSAL("size", chorale_comm_size(g.comm, NULL));
    EXPECT_REFUSAL("node_rank", chorale_comm_node_rank(g.comm, NULL));
    EXPECT_REFUSAL("device", chorale_comm_device(g.comm, NULL));
    EXPECT_REFUSAL("name", chorale_comm_transport(g.comm, g.peer, NULL));
    EXPECT_REFUSAL("id", chorale_id_create(NULL));
}

static void null_pointer_is_refused(struct team *team)
{
    try_on_all_ranks(team, pass_nulls);
}

static void pass_bad_peers(struct good g)
{
    const int peers[] = {-1, g.size};
    for (int i = 0; i < LENGTH(peers); i++) {
        const char *name;
        EXPECT_REFUSAL("peer", chorale_send(g.in, 8, F32, peers[i], g.comm, g.stream));
        EXPECT_REFUSAL("peer", chorale_recv(g.out, 8, F32, peers[i], g.comm, g.stream));
        EXPECT_REFUSAL("peer", chorale_comm_transport(g.comm, peers[i], &name));
    }
}

static void peer_out_of_range_is_refused(struct team *team)
{
    try_on_last_rank(team, pass_bad_peers);
}

static void pass_bad_enums(struct good g)
{
    const int types[] = {-1, TYPES}, ops[] = {-1, CHORALE_BXOR + 1};
    for (int i = 0; i < LENGTH(types); i++) {
        EXPECT_REFUSAL("type", chorale_allreduce(g.in, g.out, 8, types[i], SUM, g.comm, g.stream));
        EXPECT_REFUSAL("type", chorale_allgather(g.in, g.out, 8, types[i], g.comm, g.stream));
        EXPECT_REFUSAL("type", chorale_send(g.in, 8, types[i], g.peer, g.comm, g.stream));
        EXPECT_REFUSAL("type", chorale_recv(g.out, 8, types[i], g.peer, g.comm, g.stream));
        EXPECT_REFUSAL("op", chorale_allreduce(g.in, g.out, 8, F32, ops[i], g.comm, g.stream));
    }
}

static void unknown_type_or_op_is_refused(struct team *team)
{
    try_on_all_ranks(team, pass_bad_enums);
}

/* These sizes wrap around to a few bytes, which would pass every other check. */
static void pass_overflowing_counts(struct good g)
{
    size_t count = SIZE_MAX / sizeof(float) + 2;
    EXPECT_REFUSAL("count", chorale_allreduce(g.in, g.out, count, F32, SUM, g.comm, g.stream));
    EXPECT_REFUSAL("count", chorale_allgather(g.in, g.out, count, F32, g.comm, g.stream));
    EXPECT_REFUSAL("count", chorale_send(g.in, count, F32, g.peer, g.comm, g.stream));
    EXPECT_REFUSAL("count", chorale_recv(g.out, count, F32, g.peer, g.comm, g.stream));
    if (g.size > 1) {
        count = SIZE_MAX / sizeof(float) / g.size + 2;
        EXPECT_REFUSAL("count", chorale_allgather(g.in, g.out, count, F32, g.comm, g.stream));
    }
}

static void overflowing_count_is_refused(struct team *team)
{
    try_on_all_ranks(team, pass_overflowing_counts);
}

static void pass_misaligned_buffers(struct good g)
{
    EXPECT_REFUSAL("send", chorale_allreduce(g.in + 2, g.out, 8, F32, SUM, g.comm, g.stream));
    EXPECT_REFUSAL("recv", chorale_allreduce(g.in, g.out + 1, 8, F32, SUM, g.comm, g.stream));
    EXPECT_REFUSAL("send", chorale_allgather(g.in + 1, g.out, 8, F32, g.comm, g.stream));
    EXPECT_REFUSAL("recv", chorale_allgather(g.in, g.out + 2, 8, F32, g.comm, g.stream));
    EXPECT_REFUSAL("buffer", chorale_send(g.in + 3, 8, F32, g.peer, g.comm, g.stream));
    EXPECT_REFUSAL("buffer", chorale_recv(g.out + 3, 8, F32, g.peer, g.comm, g.stream));
}

static void misaligned_buffer_is_refused(struct team *team)
{
    try_on_all_ranks(team, pass_misaligned_buffers);
}

static void pass_overlapping_buffers(struct good g)
{
    char *last = g.out + 7 * sizeof(float);
    EXPECT_REFUSAL("send", chorale_allreduce(last, g.out, 8, F32, SUM, g.comm, g.stream));
    EXPECT_REFUSAL("send", chorale_allreduce(g.out, last, 8, F32, SUM, g.comm, g.stream));
    last = g.out + (8 * g.size - 1) * sizeof(float);
    EXPECT_REFUSAL("send", chorale_allgather(last, g.out, 8, F32, g.comm, g.stream));
    char *next_part = g.out + (g.rank + 1) % g.size * 8 * sizeof(float);
    if (g.size > 1)
        EXPECT_REFUSAL("send", chorale_allgather(next_part, g.out, 8, F32, g.comm, g.stream));
}

static void overlapping_buffers_are_refused(struct team *team)
{
    try_on_all_ranks(team, pass_overlapping_buffers);
}

static void pass_a_stream(struct good g)
{
    chorale_stream stream = (chorale_stream)g.in;
    EXPECT_REFUSAL("stream", chorale_allreduce(g.in, g.out, 8, F32, SUM, g.comm, stream));
    EXPECT_REFUSAL("stream", chorale_allgather(g.in, g.out, 8, F32, g.comm, stream));
    EXPECT_REFUSAL("stream", chorale_send(g.in, 8, F32, g.peer, g.comm, stream));
    EXPECT_REFUSAL("stream", chorale_recv(g.out, 8, F32, g.peer, g.comm, stream));
}

static void stream_on_a_cpu_rank_is_refused(struct team *team)
{
    try_on_all_ranks(team, pass_a_stream);
}

static void end_too_many_groups(struct good g)
{
    (void)g;
    EXPECT_MISUSE(chorale_group_end());
    EXPECT_OK(chorale_group_begin());
    EXPECT_OK(chorale_group_end());
    EXPECT_MISUSE(chorale_group_end());
}

static void group_end_without_begin_is_refused(struct team *team)
{
    try_on_last_rank(team, end_too_many_groups);
}

static void leave_self_transfers_unmatched(struct good g)
{
    EXPECT_MISUSE(chorale_send(g.in, 8, F32, g.rank, g.comm, g.stream));
    EXPECT_MISUSE(chorale_recv(g.out, 8, F32, g.rank, g.comm, g.stream));
    EXPECT_OK(chorale_group_begin());
    EXPECT_OK(chorale_send(g.in, 8, F32, g.rank, g.comm, g.stream));
    EXPECT_MISUSE(chorale_group_end());
}

static void unmatched_self_transfer_is_refused(struct team *team)
{
    try_on_last_rank(team, leave_self_transfers_unmatched);
}

static void refused_call_is_left_out_of_its_group(struct team *team)
{
    const int calls = 4;
    batch_add((struct call){.kind = RING, .type = F32, .count = 100});
    if (!batch_load())
        return;
    for (int i = 0; i < calls - 1; i++)
        EXPECT_OK(batch_try_call(i));
    struct good g = good_arguments(team);
    EXPECT_REFUSAL("peer", chorale_send(g.in, 8, F32, g.size, g.comm, g.stream));
    EXPECT_REFUSAL("send", chorale_allreduce(NULL, g.out, 8, F32, SUM, g.comm, g.stream));
    EXPECT_OK(batch_try_call(calls - 1));
    batch_finish();
}

const struct rank_case refusal_cases[] = {
    CASE(null_pointer_is_refused, INTERFACE, 1),
    CASE(peer_out_of_range_is_refused, INTERFACE, 1),
    CASE(unknown_type_or_op_is_refused, INTERFACE, 1),
    CASE(overflowing_count_is_refused, INTERFACE, 1),
    CASE(misaligned_buffer_is_refused, INTERFACE, 1),
    CASE(overlapping_buffers_are_refused, INTERFACE, 1),
    CASE(group_end_without_begin_is_refused, INTERFACE, 1),
    CASE(unmatched_self_transfer_is_refused, INTERFACE, 1),
    CASE(refused_call_is_left_out_of_its_group, INTERFACE, 1),

    {0},
};

const struct rank_case cpu_refusal_cases[] = {
    CASE(stream_on_a_cpu_rank_is_refused, INTERFACE, 1),
    {0},
};
