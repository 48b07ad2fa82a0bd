/* The reduction kernels for any CPU. The compiler maps the vectors to SSE2, NEON or scalars. */
#include "collectives/cpu/reduce_kernels.h"
#include "collectives/plan/arith.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#define VECTOR_BYTES 16
#define VECTOR_TARGET
#define REDUCE_KERNELS reduce_portable_kernels
#include "collectives/cpu/reduce_vector.h"

VECTOR_INLINE vec vec_load_partial(const char *from, size_t bytes)
{
    return vec_load_ends(from, bytes);
}

VECTOR_INLINE void vec_store_partial(vec value, size_t bytes, char *to)
{
    vec_store_ends(value, bytes, to);
}

#ifdef __aarch64__

VECTOR_INLINE void vec_f16_widen(vec_u16 halves, vec wide[2])
{
    wide[0] = (vec)vcvt_f32_f16(vget_low_f16((float16x8_t)halves));
    wide[1] = (vec)vcvt_high_f32_f16((float16x8_t)halves);
}

VECTOR_INLINE vec_u16 vec_f16_narrow(vec low, vec high)
{
    return (vec_u16)vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)low), (float32x4_t)high);
}

#else

/* How far fp32's mantissa and exponent bias exceed fp16's. */
enum { EXTRA_BITS = 13, EXTRA_BIAS = (127 - 15) << F32_MANTISSA_BITS };

/* These two keep the fp16 in the lower half of each lane. */
VECTOR_INLINE vec widen_lanes(vec half)
{
    vec_i32 magnitude = (vec_i32)half & 0x7fff;
    vec subnormal = (vec)(__builtin_convertvector(magnitude, vec_f32) * 0x1p-24f);
    vec normal = ((vec)magnitude << EXTRA_BITS) + EXTRA_BIAS;
    normal |= (vec)(magnitude >= 0x7c00) & F32_INFINITY;
    return vec_select((vec)(magnitude < 0x400), subnormal, normal) | (half << 16 & F32_SIGN);
}

VECTOR_INLINE vec narrow_lanes(vec value)
{
    vec magnitude = value & ~F32_SIGN;
    vec_f32 real = (vec_f32)magnitude;
    /* The last place of 0.5 is the spacing of fp16's subnormals, so the adder rounds them. */
    vec subnormal = (vec)(real + 0.5f) - f32_to_bits(0.5f);
    vec normal = (magnitude - EXTRA_BIAS + 0xfff + (magnitude >> EXTRA_BITS & 1)) >> EXTRA_BITS;
    vec finite = vec_select((vec)(real < 0x1p-14f), subnormal, normal);
    vec infinity_or_nan = 0x7c00 | ((vec)((vec_i32)magnitude > (int32_t)F32_INFINITY) & 0x3ff);
    return vec_select((vec)(real < 0x1p16f), finite, infinity_or_nan) | (value & F32_SIGN) >> 16;
}

VECTOR_INLINE void vec_f16_widen(vec_u16 halves, vec wide[2])
{
    wide[0] = widen_lanes((vec)halves);
    wide[1] = widen_lanes((vec)halves >> 16);
}

VECTOR_INLINE vec_u16 vec_f16_narrow(vec low, vec high)
{
    return (vec_u16)(narrow_lanes(low) | narrow_lanes(high) << 16);
}

#endif

#include "collectives/cpu/reduce_loop.inc.h"
