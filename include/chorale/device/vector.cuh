/* Untyped data movement in vectors of 16 bytes. */
#ifndef CHORALE_DEVICE_VECTOR_CUH
#define CHORALE_DEVICE_VECTOR_CUH

#include "ptx.cuh"

namespace chorale
{

constexpr uint32_t vector_bytes = sizeof(uint4);

__device__ __forceinline__ bool is_aligned(const void *address, uint32_t bytes)
{
    return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

/* Reads the first `valid` bytes, up to 4, from any address. The rest are zero. */
__device__ __forceinline__ uint32_t load_word(const char *from, int valid)
{
    if (valid >= 4 && is_aligned(from, 4))
        return *reinterpret_cast<const uint32_t *>(from);
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (i < valid)
            word |= static_cast<uint32_t>(static_cast<uint8_t>(from[i])) << 8 * i;
    return word;
}

__device__ __forceinline__ void store_word(char *to, int valid, uint32_t word)
{
    if (valid >= 4 && is_aligned(to, 4)) {
        *reinterpret_cast<uint32_t *>(to) = word;
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (i < valid)
            to[i] = static_cast<char>(word >> 8 * i);
}

/* For a vector that is misaligned, or cut short after `valid` bytes. */
static __device__ __noinline__ uint4 load_ragged(const char *from, int valid)
{
    return make_uint4(load_word(from, valid), load_word(from + 4, valid - 4),
                      load_word(from + 8, valid - 8), load_word(from + 12, valid - 12));
}

static __device__ __noinline__ void store_ragged(char *to, int valid, uint4 value)
{
    store_word(to, valid, value.x);
    store_word(to + 4, valid - 4, value.y);
    store_word(to + 8, valid - 8, value.z);
    store_word(to + 12, valid - 12, value.w);
}

/* An address, and how the cache should treat it. */
struct place {
    char *address;
    uint64_t policy;
};

/* A thread's share of a span: `N` vectors, `stride` bytes apart from `first` on, as far as they lie
 * below `end`. The addresses and `end` must be aligned. All loads are issued before any is used. */
template <int N>
struct share {
    static constexpr int vectors = N;
    uint32_t first, stride, end;

    __device__ __forceinline__ void load(place from, uint4 (&values)[N]) const
    {
#pragma unroll
        for (uint32_t i = 0; i < N; i++)
            if (first + i * stride < end)
                values[i] = ptx::load(from.address + first + i * stride, from.policy);
    }

    __device__ __forceinline__ void store(place to, const uint4 (&values)[N]) const
    {
#pragma unroll
        for (uint32_t i = 0; i < N; i++)
            if (first + i * stride < end)
                ptx::store(to.address + first + i * stride, values[i], to.policy);
    }
};

/* The same for one vector, with no alignment. Keep it out of the fast loops: its calls would cost
 * them registers. */
struct ragged_share {
    static constexpr int vectors = 1;
    uint32_t first, end;

    __device__ __forceinline__ void load(place from, uint4 (&values)[1]) const
    {
        values[0] = load_ragged(from.address + first, static_cast<int>(end - first));
    }

    __device__ __forceinline__ void store(place to, const uint4 (&values)[1]) const
    {
        store_ragged(to.address + first, static_cast<int>(end - first), values[0]);
    }
};

} // namespace chorale

#endif
