/* The conversions of arith.h, a vector at a time.
 *
 * A vector of elements widens into one, two or four vectors of accumulators. Narrowing puts each
 * lane back where it came from, so their order in between is whatever takes the fewest shuffles. */
#include <chorale.h>
#include <stdbool.h>

#include "lib/names.h"

/* Leaves the bf16 in the upper half of each lane. A NaN needs no care: it came from a bf16 or is
 * the CPU's default, so its lower half is zero and nothing carries. */
VECTOR_INLINE vec bf16_round(vec value)
{
    return value + 0x7fff + (value >> 16 & 1);
}

/* fp8 goes by way of fp16, and sits in the upper byte of each 16-bit lane. There an e5m2 already is
 * an fp16. An e4m3 moved down one bit is an fp16 of 1/256 the value, except for its NaN. Sums and
 * quotients stay at that scale: they are too far from underflow to round any differently. */
VECTOR_INLINE bool needs_scaling(chorale_type type, chorale_op op)
{
    return type == CHORALE_FLOAT8_E4M3 && (op == CHORALE_PROD || op == OP_PREMUL_SUM);
}

VECTOR_INLINE void fp8_widen(chorale_type type, chorale_op op, vec_u16 halves, vec wide[2])
{
    if (type == CHORALE_FLOAT8_E4M3) {
        halves = (vec_u16)((vec_i16)halves >> 1) & 0xbf80;
        /* Only a NaN's magnitude, all ones, carries into the exponent's top bit. */
        halves |= (halves + 0x80) & 0x4000;
    }
    vec_f16_widen(halves, wide);
    if (needs_scaling(type, op)) {
        wide[0] = (vec)((vec_f32)wide[0] * 256);
        wide[1] = (vec)((vec_f32)wide[1] * 256);
    }
}

/* Keeps six bits of mantissa, and sets the last if any below it were set. That is few enough to be
 * exact in fp16 down to half of fp8's least value, and enough to round to fp8 as the fp32 would. */
VECTOR_INLINE vec round_to_odd(vec value)
{
    const uint32_t dropped = (1u << 17) - 1;
    return (value | ((value & dropped) + dropped)) & ~dropped;
}

VECTOR_INLINE vec_u16 fp8_narrow(chorale_type type, chorale_op op, vec low, vec high)
{
    if (needs_scaling(type, op)) {
        low = (vec)((vec_f32)low / 256);
        high = (vec)((vec_f32)high / 256);
    }
    vec_u16 halves = vec_f16_narrow(round_to_odd(low), round_to_odd(high));
    vec_i16 magnitude = (vec_i16)halves & 0x7fff;
    vec_i16 is_nan = magnitude > 0x7c00;

    const int16_t largest = type == CHORALE_FLOAT8_E4M3 ? 0x7e00 >> 1 : 0x7b00;
    magnitude = (vec_i16)vec_select((vec)(magnitude > largest), (vec)((vec_i16){0} + largest),
                                    (vec)magnitude);
    if (type == CHORALE_FLOAT8_E4M3)
        magnitude += magnitude;
    magnitude += 0x7f + (magnitude >> 8 & 1);
    return (halves & 0x8000) | ((vec_u16)(magnitude | is_nan) & 0x7f00);
}

/* How many vectors of accumulators one vector of elements takes. */
VECTOR_INLINE size_t widening_of(chorale_type type)
{
    if (type == CHORALE_FLOAT8_E4M3 || type == CHORALE_FLOAT8_E5M2)
        return 4;
    return type == CHORALE_FLOAT16 || type == CHORALE_BFLOAT16 ? 2 : 1;
}

VECTOR_INLINE void vec_widen(chorale_type type, chorale_op op, vec elements, vec *wide)
{
    switch (type) {
    case CHORALE_FLOAT16:
        vec_f16_widen((vec_u16)elements, wide);
        break;
    case CHORALE_BFLOAT16:
        wide[0] = elements << 16;
        wide[1] = elements & 0xffff0000;
        break;
    case CHORALE_FLOAT8_E4M3:
    case CHORALE_FLOAT8_E5M2:
        fp8_widen(type, op, (vec_u16)elements << 8, wide);
        fp8_widen(type, op, (vec_u16)elements & 0xff00, wide + 2);
        break;
    default:
        wide[0] = elements;
    }
}

VECTOR_INLINE vec vec_narrow(chorale_type type, chorale_op op, const vec *wide)
{
    switch (type) {
    case CHORALE_FLOAT16:
        return (vec)vec_f16_narrow(wide[0], wide[1]);
    case CHORALE_BFLOAT16:
        return bf16_round(wide[0]) >> 16 | (bf16_round(wide[1]) & 0xffff0000);
    case CHORALE_FLOAT8_E4M3:
    case CHORALE_FLOAT8_E5M2:
        return (vec)(fp8_narrow(type, op, wide[0], wide[1]) >> 8 |
                     fp8_narrow(type, op, wide[2], wide[3]));
    default:
        return wide[0];
    }
}

/* Min and max only select an element, so they need not widen. They compare keys: signed integers as
 * wide as the element, and in the same order.
 *
 * Flipping the magnitude of negative values gives -NaN < -infinity < -0 < +0 < infinity < NaN.
 * Adding or subtracting the number of positive NaNs then wraps the NaNs at the winning end round to
 * the losing end. The same steps in reverse give the element back. */
VECTOR_INLINE vec flip_negatives(chorale_type type, vec bits)
{
    switch (type) {
    case CHORALE_FLOAT64:
        return bits ^ (vec)(((vec_i64)bits < 0) & INT64_MAX);
    case CHORALE_FLOAT32:
        return bits ^ (vec)(((vec_i32)bits < 0) & INT32_MAX);
    case CHORALE_FLOAT16:
    case CHORALE_BFLOAT16:
        return bits ^ (vec)(((vec_i16)bits < 0) & INT16_MAX);
    default:
        return bits ^ (vec)(((vec_i8)bits < 0) & INT8_MAX);
    }
}

VECTOR_INLINE vec rotate_nans(chorale_type type, bool up, vec bits)
{
    const int sign = up ? 1 : -1;
    switch (type) {
    case CHORALE_FLOAT64:
        return (vec)((vec_u64)bits + (uint64_t)(sign * INT64_C(0xfffffffffffff)));
    case CHORALE_FLOAT32:
        return bits + (uint32_t)(sign * 0x7fffff);
    case CHORALE_FLOAT16:
        return (vec)((vec_u16)bits + (uint16_t)(sign * 0x3ff));
    case CHORALE_BFLOAT16:
        return (vec)((vec_u16)bits + (uint16_t)(sign * 0x7f));
    case CHORALE_FLOAT8_E5M2:
        return (vec)((vec_u8)bits + (uint8_t)(sign * 3));
    default:
        return (vec)((vec_u8)bits + (uint8_t)sign);
    }
}

VECTOR_INLINE vec vec_to_keys(chorale_type type, chorale_op op, vec elements)
{
    return rotate_nans(type, op == CHORALE_MAX, flip_negatives(type, elements));
}

VECTOR_INLINE vec vec_from_keys(chorale_type type, chorale_op op, vec keys)
{
    return flip_negatives(type, rotate_nans(type, op != CHORALE_MAX, keys));
}

/* What narrowing would have done to an element that was never widened. */
VECTOR_INLINE vec vec_saturate(chorale_type type, vec elements)
{
    if (type != CHORALE_FLOAT8_E5M2)
        return elements;
    vec_u8 is_infinite = (vec_u8)(((vec_u8)elements & 0x7f) == 0x7c);
    return (vec)((vec_u8)elements + is_infinite);
}
