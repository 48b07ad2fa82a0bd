/* The reference and the CPU's reductions against results that were worked out by hand. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "collectives/cpu/reduce.h"
#include "lib/base.h"
#include "test/support/reference.h"

static void expect_result(chorale_type type, chorale_op op, const void *operands, uint32_t count,
                          const void *wanted)
{
    const size_t bytes = reference_type_bytes(type);
    const size_t unpadded_bytes = type == CHORALE_FLOAT64_INT32 ? 12 : bytes;
    const char *sources[3];
    uint64_t results[2][2];
    for (uint32_t i = 0; i < count; i++)
        sources[i] = (const char *)operands + i * bytes;
    reference_reduce_level(type, op, 0, (const void *const *)sources, (int)count, 1, results[0]);
    reduce_run(&(struct reduce_args){type, op, 0, sources, NULL, count,
                                     (char *[]){(char *)results[1]}, 1, bytes});
    for (size_t i = 0; i < LENGTH(results); i++)
        cr_assert_arr_eq(results[i], wanted, unpadded_bytes, "the %s is wrong for %s of %s",
                         i ? "library" : "reference", chorale_op_name(op), chorale_type_name(type));
}

Test(reference, logical_operators_give_0_or_1_but_keep_a_single_operand)
{
    const int16_t values[] = {256, -2, 0}, zero = 0, one = 1;
    expect_result(CHORALE_INT16, CHORALE_LAND, values, 1, values);
    expect_result(CHORALE_INT16, CHORALE_LAND, values, 2, &one);
    expect_result(CHORALE_INT16, CHORALE_LAND, values, 3, &zero);
    expect_result(CHORALE_INT16, CHORALE_LOR, values + 1, 2, &one);
    expect_result(CHORALE_INT16, CHORALE_LXOR, values, 3, &zero);
}

/* Fused, the real part would be 2^-24 or its negative. */
Test(reference, complex_product_rounds_each_operation)
{
    const float x = 1 + 0x1p-12f, factors[] = {x, x, x, x}, product[] = {0, 2 + 0x1p-10f};
    expect_result(CHORALE_COMPLEX64, CHORALE_PROD, factors, 2, product);
}

Test(reference, a_tie_goes_to_the_lower_index_and_then_to_the_earlier_rank)
{
    static const struct pair {
        double value;
        int32_t index, padding;
    } cases[][2] = {{{NAN, 0, 1}, {INFINITY, 5, 2}},
                    {{NAN, 3, 1}, {-NAN, -3, 2}},
                    {{0.0, 4, 1}, {-0.0, 3, 2}},
                    {{-0.0, 4, 1}, {0.0, 3, 2}}};
    static const struct pair tied[] = {{0.0, 4, 1}, {-0.0, 4, 2}};
    for (chorale_op op = CHORALE_MINLOC; op <= CHORALE_MAXLOC; op++) {
        for (size_t i = 0; i < LENGTH(cases); i++)
            expect_result(CHORALE_FLOAT64_INT32, op, cases[i], 2, &cases[i][1]);
        expect_result(CHORALE_FLOAT64_INT32, op, tied, 2, &tied[0]);
    }
}

/* In bf16, 257 rounds to 256, and 258 is exact. */
Test(reference, narrow_scan_rounds_after_31_inputs)
{
    const uint16_t zero = 0, one = 0x3f80, large = 0x4380;
    const void *inputs[32] = {&large, &one};
    for (size_t i = 2; i < LENGTH(inputs); i++)
        inputs[i] = &zero;
    for (int last = 30; last <= 31; last++) {
        uint16_t sum;
        inputs[last] = &one;
        reference_scan(CHORALE_BFLOAT16, CHORALE_SUM, inputs, LENGTH(inputs), 1, &sum);
        cr_assert_eq(reference_decode(CHORALE_BFLOAT16, sum), last == 30 ? 258 : 256);
        inputs[last] = &zero;
    }
}
