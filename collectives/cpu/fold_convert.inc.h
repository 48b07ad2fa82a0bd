/* The conversions of arith.h, a vector at a time.
 *
 * A vector of elements widens into one, two or four vectors of accumulators. Narrowing puts each
 * lane back where it came from, so their order in between is whatever takes the fewest shuffles. */
#include "collectives/plan/arith.h"

#include <chorale.h>

VECTOR_INLINE vec vec_splat(uint32_t bits)
{
    return (vec){0} + bits;
}

VECTOR_INLINE vec vec_scale(vec value, float factor)
{
    return (vec)((vec_f32)value * factor);
}

/* Leaves the bf16 in the upper half of each lane. A NaN needs no care: it came from a bf16 or is
 * the CPU's default, so its lower half is zero and nothing carries. */
VECTOR_INLINE vec bf16_round(vec value)
{
    return value + 0x7fff + (value >> 16 & 1);
}

/* Saturates, and rounds to a value that the fp8 format has. Adding a power of two whose last place
 * is the format's spacing at that magnitude makes the adder do the rounding. */
VECTOR_INLINE vec fp8_round(vec value, uint32_t mantissa_bits, float smallest_normal, float largest)
{
    vec magnitude = value & ~F32_SIGN;
    magnitude =
        vec_select((vec)((vec_f32)magnitude > largest), vec_splat(f32_to_bits(largest)), magnitude);
    vec binade = vec_select((vec)((vec_f32)magnitude < smallest_normal),
                            vec_splat(f32_to_bits(smallest_normal)), magnitude & F32_INFINITY);
    vec_f32 big = (vec_f32)(binade + ((F32_MANTISSA_BITS - mantissa_bits) << F32_MANTISSA_BITS));
    return (vec)((vec_f32)magnitude + big - big) | (value & F32_SIGN);
}

/* fp8 goes by way of fp16, and sits in the upper byte of each 16-bit lane. There an e5m2 already is
 * an fp16. An e4m3 moved down one bit is an fp16 of 1/256 the value, except for its NaN. */
VECTOR_INLINE void fp8_widen(chorale_type type, vec_u16 upper, vec wide[2])
{
    if (type == CHORALE_FLOAT8_E5M2) {
        vec_f16_widen(upper, wide);
        return;
    }
    vec_u16 halves = (vec_u16)((vec_i16)upper >> 1) & 0xbf80;
    /* Only a NaN's magnitude, all ones, carries into the exponent's top bit. */
    vec_f16_widen(halves | ((halves + 0x80) & 0x4000), wide);
    wide[0] = vec_scale(wide[0], 256);
    wide[1] = vec_scale(wide[1], 256);
}

VECTOR_INLINE vec_u16 fp8_narrow(chorale_type type, vec low, vec high)
{
    if (type == CHORALE_FLOAT8_E5M2) {
        low = fp8_round(low, 2, 0x1p-14f, 57344);
        high = fp8_round(high, 2, 0x1p-14f, 57344);
        return vec_f16_narrow(low, high) & 0xff00;
    }
    low = vec_scale(fp8_round(low, 3, 0x1p-6f, 448), 1.0f / 256);
    high = vec_scale(fp8_round(high, 3, 0x1p-6f, 448), 1.0f / 256);
    vec_u16 halves = vec_f16_narrow(low, high);
    /* Only a NaN has the exponent's top bit, which the shift moves to the sign's place. */
    vec_u16 magnitude = halves << 1;
    vec_u16 is_nan = (vec_u16)((vec_i16)magnitude >> 15);
    return (halves & 0x8000) | ((magnitude | is_nan) & 0x7f00);
}

/* How many vectors of accumulators one vector of elements takes. */
VECTOR_INLINE size_t widening_of(chorale_type type)
{
    if (type == CHORALE_FLOAT8_E4M3 || type == CHORALE_FLOAT8_E5M2)
        return 4;
    return type == CHORALE_FLOAT16 || type == CHORALE_BFLOAT16 ? 2 : 1;
}

VECTOR_INLINE void vec_widen(chorale_type type, vec elements, vec *wide)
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
        fp8_widen(type, (vec_u16)elements << 8, wide);
        fp8_widen(type, (vec_u16)elements & 0xff00, wide + 2);
        break;
    default:
        wide[0] = elements;
    }
}

VECTOR_INLINE vec vec_narrow(chorale_type type, const vec *wide)
{
    switch (type) {
    case CHORALE_FLOAT16:
        return (vec)vec_f16_narrow(wide[0], wide[1]);
    case CHORALE_BFLOAT16:
        return bf16_round(wide[0]) >> 16 | (bf16_round(wide[1]) & 0xffff0000);
    case CHORALE_FLOAT8_E4M3:
    case CHORALE_FLOAT8_E5M2:
        return (vec)(fp8_narrow(type, wide[0], wide[1]) >> 8 | fp8_narrow(type, wide[2], wide[3]));
    default:
        return wide[0];
    }
}
