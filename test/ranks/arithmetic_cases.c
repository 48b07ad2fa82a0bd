/* The examples of docs/arithmetic.md, checked without the reference implementation's reductions. */
#include <string.h>

#include "test/ranks/cases.h"
#include "test/support/reference.h"

#define MAX_BYTES (4 * MIB)

static char host[MAX_BYTES];

/* An allreduce in place, from and to `host`. */
static bool reduce_host(const struct team *team, size_t count, chorale_type type, chorale_op op)
{
    size_t bytes = count * reference_type_bytes(type);
    char *buffer = batch_scratch();
    team->device->copy_now(buffer, host, bytes);
    if (!team_is_ok(team))
        return false;
    EXPECT_OK(chorale_allreduce(buffer, buffer, count, type, op, team->comms[0],
                                team->device->streams[0]));
    if (case_failed() || !EXPECT_OK(team_wait(team)))
        return team_is_ok(team);
    team->device->copy_now(host, buffer, bytes);
    return team_is_ok(team);
}

static void expect_half_result(const struct team *team, chorale_type type, chorale_op op,
                               uint16_t own, uint16_t wanted)
{
    struct counts counts = counts_of_protocols(type, team->max_bytes);
    for (int i = 0; i < counts.length; i++) {
        uint16_t *values = (uint16_t *)host;
        for (size_t k = 0; k < counts.values[i]; k++)
            values[k] = own;
        if (!reduce_host(team, counts.values[i], type, op))
            return;
        size_t k = 0;
        while (k + 1 < counts.values[i] && values[k] == wanted)
            k++;
        expect(values[k] == wanted, "element %zu of %zu is 0x%x, not 0x%x", k, counts.values[i],
               values[k], wanted);
    }
}

/* Rounding after each addition would leave 256. */
static void bf16_sum_of_256_and_four_ones_is_260(struct team *team)
{
    enum { ZERO = 0, ONE = 0x3f80, TWO_FIFTY_SIX = 0x4380, TWO_SIXTY = 0x4382 };
    expect_half_result(team, CHORALE_BFLOAT16, CHORALE_SUM,
                       team->rank == 0  ? TWO_FIFTY_SIX
                       : team->rank < 5 ? ONE
                                        : ZERO,
                       TWO_SIXTY);
}

/* The sum alone is beyond fp16. With 4 ranks every share of it is exact, whatever the nodes. */
static void fp16_average_of_60000_is_60000(struct team *team)
{
    enum { SIXTY_THOUSAND = 0x7b53 };
    expect_half_result(team, CHORALE_FLOAT16, CHORALE_AVG, SIXTY_THOUSAND, SIXTY_THOUSAND);
}

static void expect_same_bits_at_any_place(const struct team *team, chorale_type type)
{
    enum { COUNT = 37 };
    size_t size = reference_type_bytes(type);
    uint64_t own[COUNT], alone[COUNT];
    reference_fill(type, CHORALE_SUM, run_seed + team->rank, 0, COUNT, own);
    memcpy(host, own, COUNT * size);
    if (!reduce_host(team, COUNT, type, CHORALE_SUM))
        return;
    memcpy(alone, host, COUNT * size);
    struct counts counts = counts_of_protocols(type, team->max_bytes);
    for (int i = 0; i < counts.length; i++) {
        size_t copies = counts.values[i] / COUNT, copy = 0;
        for (size_t k = 0; k < copies; k++)
            memcpy(host + k * COUNT * size, own, COUNT * size);
        if (!reduce_host(team, copies * COUNT, type, CHORALE_SUM))
            return;
        while (copy < copies && memcmp(host + copy * COUNT * size, alone, COUNT * size) == 0)
            copy++;
        expect(copy == copies, "%s: copy %zu of %zu differs from the result alone",
               chorale_type_name(type), copy, copies);
    }
}

static void random_floats_give_the_same_bits_alone_and_in_a_larger_buffer(struct team *team)
{
    expect_same_bits_at_any_place(team, CHORALE_FLOAT32);
    expect_same_bits_at_any_place(team, CHORALE_BFLOAT16);
}

static void maxloc_leaves_the_padding_of_its_result_alone(struct team *team)
{
    struct pair {
        double value;
        int index, other;
    } *in = (struct pair *)batch_scratch(), *out = in + MAX_BYTES / sizeof *in;
    struct counts counts = counts_of_protocols(CHORALE_FLOAT64_INT32, team->max_bytes);
    for (int i = 0; i < 2 * counts.length && team_is_ok(team); i++) {
        const int count = (int)counts.values[i / 2], scans = i % 2;
        for (int k = 0; k < count; k++) {
            in[k] = (struct pair){team->rank, k, -1};
            out[k] = (struct pair){-1, -1, k + team->rank};
        }
        EXPECT_OK((scans ? chorale_scan : chorale_allreduce)(in, out, count, CHORALE_FLOAT64_INT32,
                                                             CHORALE_MAXLOC, team->comms[0], NULL));
        int k = 0;
        while (k < count && out[k].value == (scans ? team->rank : team->size - 1) &&
               out[k].index == k && out[k].other == k + team->rank)
            k++;
        expect(k == count, "pair %d of %d is wrong", k, count);
    }
}

const struct rank_case arithmetic_cases[] = {
    CASE(bf16_sum_of_256_and_four_ones_is_260, EXAMPLES, 5),
    CASE(fp16_average_of_60000_is_60000, EXAMPLES, 4),
    CASE(random_floats_give_the_same_bits_alone_and_in_a_larger_buffer, DATA, 2),
    {0},
};

const struct rank_case cpu_arithmetic_cases[] = {
    CASE(maxloc_leaves_the_padding_of_its_result_alone, DATA, 1),
    {0},
};
