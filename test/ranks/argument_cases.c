/* Refusals of roots, lists, operators and memory. */
#include <sys/mman.h>

#include "test/ranks/refusal.h"

static void pass_bad_roots(struct good g)
{
    const int roots[] = {-1, g.size};
    for (int i = 0; i < LENGTH(roots); i++) {
        EXPECT_REFUSAL("root",
                       chorale_reduce(g.in, g.out, 8, F32, SUM, roots[i], g.comm, g.stream));
        EXPECT_REFUSAL("root", chorale_broadcast(g.in, g.out, 8, F32, roots[i], g.comm, g.stream));
        EXPECT_REFUSAL("root", chorale_gather(g.in, g.out, 8, F32, roots[i], g.comm, g.stream));
        EXPECT_REFUSAL("root", chorale_scatter(g.in, g.out, 8, F32, roots[i], g.comm, g.stream));
    }
    EXPECT_REFUSAL("recv", chorale_reduce(g.in, NULL, 8, F32, SUM, g.rank, g.comm, g.stream));
    EXPECT_REFUSAL("send", chorale_broadcast(NULL, g.out, 8, F32, g.rank, g.comm, g.stream));
    EXPECT_REFUSAL("overlap", chorale_scatter(g.in, g.in + 4, 8, F32, g.rank, g.comm, g.stream));
    EXPECT_REFUSAL("overlap", chorale_alltoall(g.in, g.in + 4, 8, F32, g.comm, g.stream));
    EXPECT_REFUSAL("comm", chorale_barrier(NULL, g.stream));
}

static void bad_root_or_its_buffer_is_refused(struct team *team)
{
    try_on_all_ranks(team, pass_bad_roots);
}

static void pass_bad_lists(struct good g)
{
    size_t counts[MAX_RANKS], odd[MAX_RANKS], zeros[MAX_RANKS] = {0};
    for (int rank = 0; rank < g.size; rank++)
        odd[rank] = counts[rank] = 8;
#define ALLTOALLV(send, send_counts, recv, recv_counts, recv_offsets) \
    chorale_alltoallv(send, send_counts, NULL, recv, recv_counts, recv_offsets, F32, g.comm, \
                      g.stream)
    EXPECT_REFUSAL("counts", chorale_allgatherv(g.in, g.out, NULL, NULL, F32, g.comm, g.stream));
    EXPECT_REFUSAL("counts",
                   chorale_reduce_scatterv(g.in, g.out, NULL, F32, SUM, g.comm, g.stream));
    EXPECT_REFUSAL("recv_counts", ALLTOALLV(g.in, counts, g.out, NULL, NULL));
    EXPECT_REFUSAL("send", ALLTOALLV(NULL, counts, g.out, counts, NULL));
    EXPECT_REFUSAL("overlap", ALLTOALLV(g.in, counts, g.in + 4, counts, NULL));
    if (g.size > 1)
        EXPECT_REFUSAL("overlap", ALLTOALLV(g.in, counts, g.out, counts, zeros));
    odd[g.rank] = 9;
    EXPECT_REFUSAL("recv_counts", ALLTOALLV(g.in, counts, g.out, odd, NULL));
    odd[g.rank] = SIZE_MAX / sizeof(float) + 2;
    EXPECT_REFUSAL("send_counts", ALLTOALLV(g.in, odd, g.out, counts, NULL));
    EXPECT_REFUSAL("recv_offsets", ALLTOALLV(g.in, counts, g.out, counts, odd));
#undef ALLTOALLV
}

static void bad_list_is_refused(struct team *team)
{
    try_on_all_ranks(team, pass_bad_lists);
}

static void pass_bad_ops(struct good g)
{
    const float half = 0.5f;
    chorale_op op;
    EXPECT_REFUSAL("op", chorale_allreduce(g.in, g.out, 8, F32, CHORALE_BXOR, g.comm, g.stream));
    EXPECT_REFUSAL("scalar", chorale_op_create_premul_sum(NULL, F32, CHORALE_SCALAR_HOST, &op));
    EXPECT_REFUSAL("type", chorale_op_create_premul_sum(&half, TYPES, CHORALE_SCALAR_HOST, &op));
    EXPECT_REFUSAL("where", chorale_op_create_premul_sum(&half, F32, 2, &op));
    EXPECT_REFUSAL("op", chorale_op_destroy(SUM));
    EXPECT_OK(chorale_op_create_premul_sum(&half, F32, CHORALE_SCALAR_HOST, &op));
    EXPECT_REFUSAL("type", chorale_allreduce(g.in, g.out, 8, CHORALE_INT32, op, g.comm, g.stream));
    EXPECT_OK(chorale_op_destroy(op));
    EXPECT_REFUSAL("op", chorale_allreduce(g.in, g.out, 8, F32, op, g.comm, g.stream));
    EXPECT_REFUSAL("op", chorale_op_destroy(op));
}

static void bad_operator_is_refused(struct team *team)
{
    try_on_all_ranks(team, pass_bad_ops);
}

/* To the host, a GPU's memory looks like this too. */
static void pass_unreadable_memory(struct good g)
{
    const size_t bytes = 8 * MIB;
    char *reserved = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!expect(reserved != MAP_FAILED, "no addresses to reserve"))
        return;
    char *middle = reserved + bytes / 2;
    chorale_op op;
    EXPECT_REFUSAL("send", chorale_allreduce(middle, g.out, 8, F32, SUM, g.comm, g.stream));
    EXPECT_REFUSAL("recv", chorale_alltoall(g.in, middle, 8, F32, g.comm, g.stream));
    EXPECT_REFUSAL("buffer", chorale_recv(middle, 8, F32, g.peer, g.comm, g.stream));
    EXPECT_REFUSAL("buffer", chorale_send(middle, 8, F32, g.peer, g.comm, g.stream));
    EXPECT_REFUSAL("scalar", chorale_op_create_premul_sum(middle, F32, CHORALE_SCALAR_HOST, &op));
    EXPECT_OK(chorale_op_create_premul_sum(middle, F32, CHORALE_SCALAR_DEVICE, &op));
    EXPECT_REFUSAL("scalar", chorale_allreduce(g.in, g.out, 8, F32, op, g.comm, g.stream));
    EXPECT_OK(chorale_op_destroy(op));
    munmap(reserved, bytes);
}

static void unreadable_buffer_is_refused(struct team *team)
{
    try_on_all_ranks(team, pass_unreadable_memory);
}

const struct rank_case argument_cases[] = {
    CASE(bad_root_or_its_buffer_is_refused, INTERFACE, 1),
    CASE(bad_list_is_refused, INTERFACE, 1),
    CASE(bad_operator_is_refused, INTERFACE, 1),
    CASE(unreadable_buffer_is_refused, INTERFACE, 1),
    {0},
};
