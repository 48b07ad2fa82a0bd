/* The arithmetic of RMSNorm, in the order that docs/ml.md states. Sums are balanced trees. Zeros
 * fill those up, and change no sum. */
#ifndef COLLECTIVES_GPU_NORM_VALUES_CUH
#define COLLECTIVES_GPU_NORM_VALUES_CUH

#include "collectives/gpu/norm_args.h"
#include "collectives/gpu/packed_word.cuh"
#include "collectives/gpu/wait.cuh"

template <int Count>
__device__ __forceinline__ float sum_in_thread(float (&values)[Count])
{
#pragma unroll
    for (int distance = 1; distance < Count; distance *= 2)
#pragma unroll
        for (int i = 0; i < Count; i += 2 * distance)
            values[i] += values[i + distance];
    return values[0];
}

__device__ __forceinline__ float sum_over_warp(float sum)
{
#pragma unroll
    for (uint32_t distance = 1; distance < warp_size; distance *= 2)
        sum += f32_from_bits(__shfl_xor_sync(whole_warp, f32_to_bits(sum), distance));
    return sum;
}

/* For a warp: a row's factor, from the sums of squares of its pieces. It has `Most` at most. */
template <uint32_t Most>
__device__ __forceinline__ float scale_of_row(const norm_args &args, const float *squares,
                                              uint32_t count)
{
    float own[Most / warp_size];
#pragma unroll
    for (uint32_t i = 0; i < Most / warp_size; i++) {
        const uint32_t piece = thread_in_warp() * (Most / warp_size) + i;
        own[i] = piece < count ? squares[piece] : 0;
    }
    return rms_scale(sum_over_warp(sum_in_thread(own)), args.width, args.epsilon);
}

constexpr int norm_vector_words = NORM_VECTOR_BYTES / sizeof(uint32_t);
using norm_vector = uint32_t[norm_vector_words];

/* A thread's elements of a row. Each of its `Vectors` follows that of the thread before it. */
template <typename Format, int Vectors>
struct norm_values {
    using word = packed_word<Format>;
    norm_vector of[Vectors];

    __device__ __forceinline__ void add(int v, const norm_values &other)
    {
        add_packed<Format>(other.of[v], of[v]);
    }

    /* Of the whole warp. */
    __device__ __forceinline__ float sum_of_squares() const
    {
        float sums[Vectors];
#pragma unroll
        for (int v = 0; v < Vectors; v++) {
            float squares[norm_vector_words * word::count];
#pragma unroll
            for (int i = 0; i < norm_vector_words * word::count; i++) {
                const float value = word::widen(of[v][i / word::count]).values[i % word::count];
                squares[i] = value * value;
            }
            sums[v] = sum_over_warp(sum_in_thread(squares));
        }
        return sum_in_thread(sums);
    }

    __device__ __forceinline__ void scale(float factor, const norm_values &weights)
    {
        each_word([&](int v, int w) {
            word result = word::widen(of[v][w]);
#pragma unroll
            for (int i = 0; i < word::count; i++)
                result.values[i] =
                    result.values[i] * factor * word::widen(weights.of[v][w]).values[i];
            of[v][w] = result.narrow();
        });
    }

    /* Keeps the compiler from holding on to the widened values, in twice the registers. */
    __device__ __forceinline__ void keep_packed()
    {
        each_word([&](int v, int w) { asm volatile("" : "+r"(of[v][w])); });
    }

  private:
    template <typename Body>
    static __device__ __forceinline__ void each_word(Body body)
    {
#pragma unroll
        for (int i = 0; i < Vectors * norm_vector_words; i++)
            body(i / norm_vector_words, i % norm_vector_words);
    }
};

#endif
