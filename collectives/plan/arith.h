/* The arithmetic that CPU and GPU ranks must agree on to the bit, as C11 and as CUDA device code.
 *
 * Widening is exact. Narrowing rounds to nearest even and keeps subnormals; fp16 and bf16 overflow
 * to infinity, while fp8 saturates, infinities included. A NaN stays a NaN, of any payload.
 * Min and max prefer a number to any NaN, and put -0 below +0. */
#ifndef COLLECTIVES_PLAN_ARITH_H
#define COLLECTIVES_PLAN_ARITH_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#define ARITH_INLINE static __device__ __forceinline__
#else
#define ARITH_INLINE static inline
#endif

/* Older GPUs have no fp8 instructions, and CUDA's emulation of them goes through fp64. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
#define ARITH_HARDWARE_FP8
#endif

#define F32_SIGN 0x80000000u
#define F32_INFINITY 0x7f800000u
#define F32_MANTISSA_BITS 23

ARITH_INLINE uint32_t f32_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

ARITH_INLINE float f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* bits / 2^shift, to nearest even. */
ARITH_INLINE uint32_t arith_round_off(uint32_t bits, uint32_t shift)
{
    return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

/* The fp32 bits of a finite magnitude, given in a format with fewer exponent bits. */
ARITH_INLINE uint32_t arith_widen(uint32_t magnitude, uint32_t mantissa_bits, uint32_t bias)
{
    if (magnitude >> mantissa_bits)
        return (magnitude << (F32_MANTISSA_BITS - mantissa_bits)) +
               ((127 - bias) << F32_MANTISSA_BITS);
    float smallest = f32_from_bits((128 - bias - mantissa_bits) << F32_MANTISSA_BITS);
    return f32_to_bits((float)(int32_t)magnitude * smallest);
}

/* The reverse of arith_widen(), rounded. Whatever would encode above `limit` becomes `limit`. */
ARITH_INLINE uint32_t arith_narrow(uint32_t magnitude, uint32_t mantissa_bits, uint32_t bias,
                                   uint32_t limit)
{
    const uint32_t hidden_bit = 1u << F32_MANTISSA_BITS;
    uint32_t exponent = magnitude >> F32_MANTISSA_BITS;
    uint32_t lowest_normal = 128 - bias;
    uint32_t shift = F32_MANTISSA_BITS - mantissa_bits;
    if (exponent >= lowest_normal) {
        uint32_t rounded = arith_round_off(magnitude - (127 - bias) * hidden_bit, shift);
        return rounded < limit ? rounded : limit;
    }
    shift += lowest_normal - exponent;
    if (shift > F32_MANTISSA_BITS + 1)
        return 0;
    return arith_round_off(hidden_bit | magnitude % hidden_bit, shift);
}

/* Encodes a value in a format of `width` bits. The sign is the top bit, and all ones below it is a
 * NaN in every narrow format. */
ARITH_INLINE uint32_t arith_encode(float value, uint32_t width, uint32_t mantissa_bits,
                                   uint32_t limit)
{
    uint32_t bits = f32_to_bits(value);
    uint32_t magnitude = bits & ~F32_SIGN;
    uint32_t sign = 1u << (width - 1);
    uint32_t bias = (sign >> (mantissa_bits + 1)) - 1;
    if (magnitude > F32_INFINITY)
        return sign - 1;
    return (bits & F32_SIGN ? sign : 0) | arith_narrow(magnitude, mantissa_bits, bias, limit);
}

ARITH_INLINE float f16_widen(uint16_t bits)
{
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    uint32_t magnitude = bits & 0x7fffu;
    uint32_t wide =
        magnitude < 0x7c00 ? arith_widen(magnitude, 10, 15) : F32_INFINITY | magnitude << 13;
    return f32_from_bits((bits & 0x8000u) << 16 | wide);
#endif
}

ARITH_INLINE uint16_t f16_narrow(float value)
{
#ifdef __CUDA_ARCH__
    return __half_as_ushort(__float2half_rn(value));
#else
    return (uint16_t)arith_encode(value, 16, 10, 0x7c00);
#endif
}

ARITH_INLINE float bf16_widen(uint16_t bits)
{
    return f32_from_bits((uint32_t)bits << 16);
}

ARITH_INLINE uint16_t bf16_narrow(float value)
{
#ifdef __CUDA_ARCH__
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
    uint32_t bits = f32_to_bits(value);
    return (uint16_t)((bits & ~F32_SIGN) > F32_INFINITY ? 0x7fff : arith_round_off(bits, 16));
#endif
}

ARITH_INLINE float e4m3_widen(uint8_t bits)
{
#ifdef ARITH_HARDWARE_FP8
    return f16_widen(__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3).x);
#else
    uint32_t magnitude = bits & 0x7fu;
    uint32_t wide = magnitude < 0x7f ? arith_widen(magnitude, 3, 7) : ~F32_SIGN;
    return f32_from_bits((bits & 0x80u) << 24 | wide);
#endif
}

ARITH_INLINE uint8_t e4m3_narrow(float value)
{
#ifdef ARITH_HARDWARE_FP8
    return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
#else
    return (uint8_t)arith_encode(value, 8, 3, 0x7e);
#endif
}

ARITH_INLINE float e5m2_widen(uint8_t bits)
{
    return f16_widen((uint16_t)(bits << 8));
}

ARITH_INLINE uint8_t e5m2_narrow(float value)
{
#ifdef ARITH_HARDWARE_FP8
    return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E5M2);
#else
    return (uint8_t)arith_encode(value, 8, 2, 0x7b);
#endif
}

/* The factor of RMSNorm, from a row's sum of squares. The library links no libm, and compiles this
 * to one instruction. */
ARITH_INLINE float rms_scale(float squares, uint32_t width, float epsilon)
{
    return 1 / sqrtf(squares / (float)width + epsilon);
}

/* PTX min and max follow the rules above. The host's fmin and fmax leave the order of the zeros
 * open, and let a signalling NaN win. */
#ifdef __CUDA_ARCH__
#define ARITH_MIN(a, b) fmin(a, b)
#define ARITH_MAX(a, b) fmax(a, b)
#else
#define ARITH_BELOW(a, b) ((a) < (b) || ((a) == (b) && signbit(a)))
#define ARITH_MIN(a, b) (isnan(a) || ARITH_BELOW(b, a) ? (b) : (a))
#define ARITH_MAX(a, b) (isnan(a) || ARITH_BELOW(a, b) ? (b) : (a))
#endif

ARITH_INLINE float f32_min(float a, float b)
{
    return ARITH_MIN(a, b);
}

ARITH_INLINE float f32_max(float a, float b)
{
    return ARITH_MAX(a, b);
}

ARITH_INLINE double f64_min(double a, double b)
{
    return ARITH_MIN(a, b);
}

ARITH_INLINE double f64_max(double a, double b)
{
    return ARITH_MAX(a, b);
}

#endif
