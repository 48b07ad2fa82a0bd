/* Arithmetic on the elements that fill 32 bits. It gives the bits of collectives/plan/arith.h, with
 * a GPU's instructions for two halves at once. */
#ifndef COLLECTIVES_GPU_PACKED_WORD_CUH
#define COLLECTIVES_GPU_PACKED_WORD_CUH

#include "collectives/gpu/accumulator.cuh"

template <typename Format>
struct packed_word {
    using stored = typename Format::stored;
    static constexpr int count = sizeof(uint32_t) / sizeof(stored);
    float values[count];

    static __device__ __forceinline__ packed_word widen(uint32_t bits)
    {
        stored elements[count];
        packed_word word;
        memcpy(elements, &bits, sizeof bits);
#pragma unroll
        for (int i = 0; i < count; i++)
            word.values[i] = Format::widen(elements[i]);
        return word;
    }

    __device__ __forceinline__ uint32_t narrow() const
    {
        stored elements[count];
        uint32_t bits;
#pragma unroll
        for (int i = 0; i < count; i++)
            elements[i] = Format::narrow(values[i]);
        memcpy(&bits, elements, sizeof bits);
        return bits;
    }

    static __device__ __forceinline__ uint32_t add(uint32_t a, uint32_t b)
    {
        packed_word sum = widen(a);
#pragma unroll
        for (int i = 0; i < count; i++)
            sum.values[i] += widen(b).values[i];
        return sum.narrow();
    }
};

#ifdef __CUDA_ARCH__
using f16_pair = packed_word<f16_format>;
using bf16_pair = packed_word<bf16_format>;

template <typename To, typename From>
__device__ __forceinline__ To with_bits_of(From from)
{
    To to;
    memcpy(static_cast<void *>(&to), &from, sizeof to);
    return to;
}

template <>
__device__ __forceinline__ f16_pair f16_pair::widen(uint32_t bits)
{
    return with_bits_of<f16_pair>(__half22float2(with_bits_of<__half2>(bits)));
}

template <>
__device__ __forceinline__ bf16_pair bf16_pair::widen(uint32_t bits)
{
    return {f32_from_bits(bits << 16), f32_from_bits(bits & 0xffff0000)};
}

template <>
__device__ __forceinline__ uint32_t f16_pair::narrow() const
{
    return with_bits_of<uint32_t>(__floats2half2_rn(values[0], values[1]));
}

template <>
__device__ __forceinline__ uint32_t bf16_pair::narrow() const
{
    return with_bits_of<uint32_t>(__floats2bfloat162_rn(values[0], values[1]));
}

/* float32 has over twice the digits of a half, so a sum that is rounded through it is the same as
 * these, which are rounded once. */
template <>
__device__ __forceinline__ uint32_t f16_pair::add(uint32_t a, uint32_t b)
{
    return with_bits_of<uint32_t>(__hadd2(with_bits_of<__half2>(a), with_bits_of<__half2>(b)));
}

template <>
__device__ __forceinline__ uint32_t bf16_pair::add(uint32_t a, uint32_t b)
{
    using pair = __nv_bfloat162;
    return with_bits_of<uint32_t>(__hadd2(with_bits_of<pair>(a), with_bits_of<pair>(b)));
}
#endif

/* `Packed` is any plain type of whole words. */
template <typename Format, typename Packed>
__device__ __forceinline__ void add_packed(const Packed &values, Packed &sums)
{
    constexpr int count = sizeof(Packed) / 4;
    uint32_t words[2][count];
    memcpy(words[0], &sums, sizeof sums);
    memcpy(words[1], &values, sizeof values);
#pragma unroll
    for (int i = 0; i < count; i++)
        words[0][i] = packed_word<Format>::add(words[0][i], words[1][i]);
    memcpy(&sums, words[0], sizeof sums);
}

#endif
