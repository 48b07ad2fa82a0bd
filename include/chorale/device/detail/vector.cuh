/* Untyped data movement. A grain is the size of one access: a vector of 16 bytes, or less where the
 * data is not so aligned. */
#ifndef CHORALE_DEVICE_DETAIL_VECTOR_CUH
#define CHORALE_DEVICE_DETAIL_VECTOR_CUH

#include <string.h>

#include "shifted.cuh"

namespace chorale
{

constexpr uint32_t vector_bytes = sizeof(uint4);

/* An address, and how the cache should treat it. */
struct place {
    char *address;
    uint64_t policy;
};

struct plain_place {
    char *address;
    ptx::no_policy policy;
};

/* A thread's share of a span: enough grains to fill `Packed`, `stride` bytes apart from `first` on,
 * as far as they lie below `end`. The addresses and `end` must be multiples of `Grain`. All loads
 * are issued before any is used, and what lies past the end reads as zero. */
template <typename Packed, int Grain>
struct share {
    using packed = Packed;
    static constexpr int grains = sizeof(Packed) / Grain;
    uint32_t first, stride, end;

    __device__ __forceinline__ share only_if(bool condition) const
    {
        return {first, stride, condition ? end : 0};
    }

    template <typename Place>
    __device__ __forceinline__ uint32_t load(Place from, Packed &values) const
    {
        ptx::word<Grain> words[grains] = {};
#pragma unroll
        for (int i = 0; i < grains; i++)
            ptx::load_if(ptx::size<Grain>(), has(i), from.address + first + i * stride, from.policy,
                         words[i]);
#pragma unroll
        for (int i = 0; i < grains; i++)
            memcpy(reinterpret_cast<char *>(&values) + i * Grain, &words[i], Grain);
        return 0;
    }

    __device__ __forceinline__ void finish_load(uint32_t, Packed &) const
    {
    }

    template <typename Place>
    __device__ __forceinline__ void store(Place to, const Packed &values) const
    {
#pragma unroll
        for (int i = 0; i < grains; i++) {
            ptx::word<Grain> word = {};
            memcpy(&word, reinterpret_cast<const char *>(&values) + i * Grain, Grain);
            ptx::store_if(ptx::size<Grain>(), has(i), to.address + first + i * stride, to.policy,
                          word);
        }
    }

    /* Calls `body` with the index and the offset of each grain that lies below the end. */
    template <typename Body>
    __device__ __forceinline__ void each_grain(Body body) const
    {
#pragma unroll
        for (int i = 0; i < grains; i++)
            if (has(i))
                body(i, first + i * stride);
    }

  private:
    __device__ __forceinline__ bool has(int grain) const
    {
        return static_cast<int>(end - first) > static_cast<int>(grain * stride);
    }
};

/* Calls `body` with the shares of one of `threads`, which are whole warps, until they have covered
 * the span from `start` to `bytes`. Neighbours take neighbouring grains, so that small ones
 * coalesce too. A lone thread is a warp of 1. */
template <int Vectors, int Grain, uint32_t warp = 32, typename Body>
__device__ __forceinline__ void cover(uint32_t thread, uint32_t threads, uint32_t bytes, Body body,
                                      uint32_t start = 0)
{
    constexpr uint32_t thread_bytes = Vectors * vector_bytes;
    uint32_t at = start + thread / warp * warp * thread_bytes;
#pragma unroll 1
    do
        body(share<uint4[Vectors], Grain>{at + thread % warp * Grain, warp * Grain, bytes});
    while ((at += threads * thread_bytes) < bytes);
}

/* How many vectors a thread keeps in flight, in no more than 32 loads. Grains of under a word serve
 * only the ends of spans. */
template <int Grain>
constexpr int vectors_in_flight = Grain < 4 ? Grain : 8;

/* cover() for a copy, in the largest grains that the alignment allows. `bits` joins the addresses
 * by `|`. `body` must call finish_load(). */
template <uint32_t warp = 32, bool Shifts = (warp > 1), typename Body>
__device__ __forceinline__ void cover_copy(uint32_t thread, uint32_t threads, uint32_t bytes,
                                           uint32_t bits, Body body)
{
    constexpr int vectors = vectors_in_flight<vector_bytes>;
    bits |= bytes;
    if (bits % vector_bytes == 0)
        return cover<vectors, vector_bytes, warp>(thread, threads, bytes, body);
    if (bits % 4 == 0)
        return cover<vectors_in_flight<4>, 4, warp>(thread, threads, bytes, body);
    uint32_t start = 0;
    if constexpr (Shifts) {
        constexpr uint32_t span = shifted_share<vectors / 2>::bytes;
        start = bytes / span * span;
#pragma unroll 1
        for (uint32_t at = thread / warp * span; at < start; at += threads / warp * span)
            body(shifted_share<vectors / 2>{at, thread % warp});
        if (start == bytes)
            return;
    }
    if (bits % 2 == 0)
        cover<vectors_in_flight<2>, 2, warp>(thread, threads, bytes, body, start);
    else
        cover<vectors_in_flight<1>, 1, warp>(thread, threads, bytes, body, start);
}

__device__ __forceinline__ uint32_t low_bits(const void *address)
{
    return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(address));
}

} // namespace chorale

#endif
