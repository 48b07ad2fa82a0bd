/* The host side of arith.h, against the reference. */
#include "collectives/plan/arith.h"
#include "test/support/reference.h"

#include <criterion/criterion.h>
#include <float.h>
#include <stdbool.h>

static const chorale_type narrow_types[] = {CHORALE_FLOAT16, CHORALE_BFLOAT16, CHORALE_FLOAT8_E4M3,
                                            CHORALE_FLOAT8_E5M2};
enum { NARROW_TYPES = sizeof narrow_types / sizeof *narrow_types };

static float widen(chorale_type type, uint32_t bits)
{
    switch (type) {
    case CHORALE_FLOAT16:
        return f16_widen((uint16_t)bits);
    case CHORALE_BFLOAT16:
        return bf16_widen((uint16_t)bits);
    case CHORALE_FLOAT8_E4M3:
        return e4m3_widen((uint8_t)bits);
    default:
        return e5m2_widen((uint8_t)bits);
    }
}

static uint32_t narrow(chorale_type type, float value)
{
    switch (type) {
    case CHORALE_FLOAT16:
        return f16_narrow(value);
    case CHORALE_BFLOAT16:
        return bf16_narrow(value);
    case CHORALE_FLOAT8_E4M3:
        return e4m3_narrow(value);
    default:
        return e5m2_narrow(value);
    }
}

/* Distinguishes -0 from +0, but treats all NaNs as equal. */
static bool same(double a, double b)
{
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

/* Assertions that pass are too slow for millions of values, so the sweeps only report failures. */
static void check_narrowing(chorale_type type, float value)
{
    uint32_t got = narrow(type, value), want = (uint32_t)reference_encode(type, value);
    if (got != want && !(isnan(value) && isnan(reference_decode(type, got))))
        cr_assert_fail("type %d: %a narrows to %#x, not %#x", type, value, got, want);
}

Test(arith, every_value_widens_exactly)
{
    for (int t = 0; t < NARROW_TYPES; t++) {
        chorale_type type = narrow_types[t];
        for (uint32_t bits = 0; bits < 1u << 8 * reference_type_bytes(type); bits++) {
            double got = widen(type, bits), want = reference_decode(type, bits);
            if (!same(got, want))
                cr_assert_fail("type %d: %#x widens to %a, not %a", type, bits, got, want);
        }
    }
}

/* No format depends on the low 12 bits of an fp32, except on whether they are all zero. So this
 * covers every value, every tie, and the nearest fp32 on either side of them. */
Test(arith, every_boundary_narrows_to_nearest_even)
{
    for (int t = 0; t < NARROW_TYPES; t++) {
        for (uint32_t upper = 0; upper < 1u << 20; upper++) {
            check_narrowing(narrow_types[t], f32_from_bits(upper << 12));
            check_narrowing(narrow_types[t], f32_from_bits(upper << 12 | 1));
            check_narrowing(narrow_types[t], f32_from_bits(upper << 12 | 0xfff));
        }
    }
}

/* These come from the formats' definitions, and so check the reference as well. */
Test(arith, known_values_have_their_published_bits)
{
    const struct {
        chorale_type type;
        float value;
        uint32_t bits;
    } known[] = {
        {CHORALE_FLOAT16, 1, 0x3c00},          {CHORALE_FLOAT16, -65504, 0xfbff},
        {CHORALE_FLOAT16, 0x1p-24f, 0x0001},   {CHORALE_FLOAT16, INFINITY, 0x7c00},
        {CHORALE_BFLOAT16, 1, 0x3f80},         {CHORALE_BFLOAT16, -0x1.fep127f, 0xff7f},
        {CHORALE_BFLOAT16, 0x1p-133f, 0x0001}, {CHORALE_BFLOAT16, INFINITY, 0x7f80},
        {CHORALE_FLOAT8_E4M3, 1, 0x38},        {CHORALE_FLOAT8_E4M3, -448, 0xfe},
        {CHORALE_FLOAT8_E4M3, 0x1p-9f, 0x01},  {CHORALE_FLOAT8_E4M3, -0.0f, 0x80},
        {CHORALE_FLOAT8_E5M2, 1, 0x3c},        {CHORALE_FLOAT8_E5M2, -57344, 0xfb},
        {CHORALE_FLOAT8_E5M2, 0x1p-16f, 0x01}, {CHORALE_FLOAT8_E5M2, -0.0f, 0x80},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        chorale_type type = known[i].type;
        cr_expect_eq(narrow(type, known[i].value), known[i].bits, "case %zu", i);
        cr_expect_eq(reference_encode(type, known[i].value), known[i].bits, "case %zu", i);
        cr_expect(same(widen(type, known[i].bits), known[i].value), "case %zu", i);
        cr_expect(same(reference_decode(type, known[i].bits), known[i].value), "case %zu", i);
    }
}

Test(arith, halves_overflow_to_infinity_and_fp8_saturates)
{
    cr_expect_eq(f16_narrow(65519), 0x7bff);
    cr_expect_eq(f16_narrow(65520), 0x7c00);
    cr_expect_eq(bf16_narrow(-FLT_MAX), 0xff80);
    cr_expect_eq(e4m3_narrow(480), 0x7e);
    cr_expect_eq(e4m3_narrow(-INFINITY), 0xfe);
    cr_expect_eq(e5m2_narrow(61440), 0x7b);
    cr_expect_eq(e5m2_narrow(-INFINITY), 0xfb);
}

Test(arith, min_and_max_put_negative_zero_below_positive)
{
    const float rising[] = {-INFINITY, -FLT_MAX,     -1, -FLT_TRUE_MIN, -0.0f,
                            0.0f,      FLT_TRUE_MIN, 1,  FLT_MAX,       INFINITY};
    const size_t count = sizeof rising / sizeof *rising;
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < count; j++) {
            float a = rising[i], b = rising[j], low = i < j ? a : b, high = i < j ? b : a;
            cr_expect(same(f32_min(a, b), low) && same(f64_min(a, b), low), "min(%a, %a)", a, b);
            cr_expect(same(f32_max(a, b), high) && same(f64_max(a, b), high), "max(%a, %a)", a, b);
        }
    }
}

Test(arith, min_and_max_prefer_a_number_to_any_nan)
{
    const float nans32[] = {NAN, -NAN, __builtin_nansf("1")};
    const double nans64[] = {NAN, -NAN, __builtin_nans("1")};
    const float others[] = {-INFINITY, -0.0f, 1, INFINITY, NAN};
    for (size_t i = 0; i < sizeof nans32 / sizeof *nans32; i++) {
        for (size_t j = 0; j < sizeof others / sizeof *others; j++) {
            float x = others[j];
            cr_expect(same(f32_min(nans32[i], x), x) && same(f32_min(x, nans32[i]), x));
            cr_expect(same(f32_max(nans32[i], x), x) && same(f32_max(x, nans32[i]), x));
            cr_expect(same(f64_min(nans64[i], x), x) && same(f64_min(x, nans64[i]), x));
            cr_expect(same(f64_max(nans64[i], x), x) && same(f64_max(x, nans64[i]), x));
        }
    }
}
