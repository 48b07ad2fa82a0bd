/* Moves whole vectors to and from addresses of any alignment. The accesses are aligned all the
 * same: each thread joins its bytes with its neighbour's, and 16 threads move one byte each for the
 * two ends. A load may begin up to 15 bytes early, which is within the same allocation. */
#ifndef CHORALE_DEVICE_DETAIL_SHIFTED_CUH
#define CHORALE_DEVICE_DETAIL_SHIFTED_CUH

#include "../ptx.cuh"

namespace chorale
{

/* A thread's share of a span of `bytes`, which a whole warp moves. It serves where a share of
 * vector.cuh does, except that a load needs finish_load(). */
template <int Vectors>
struct shifted_share {
    using packed = uint4[Vectors];
    static constexpr int grains = Vectors;
    static constexpr uint32_t row_bytes = 32 * sizeof(uint4), bytes = Vectors * row_bytes;
    uint32_t first, thread; /* where the span starts; within the warp */
    bool exists = true;

    __device__ __forceinline__ shifted_share only_if(bool condition) const
    {
        return {first, thread, condition};
    }

    /* Returns the shift, and this thread's byte of the end. */
    template <typename Place>
    __device__ __forceinline__ uint32_t load(Place from, packed &values) const
    {
        const uint32_t shift = shift_of(from);
        const char *start = from.address + first - shift;
        uint32_t end = 0;
#pragma unroll
        for (int i = 0; i < Vectors; i++) {
            values[i] = {};
            ptx::load_if(ptx::size<16>(), exists, start + thread * sizeof(uint4) + i * row_bytes,
                         from.policy, values[i]);
        }
        ptx::load_if(ptx::size<1>(), exists && thread < shift, start + bytes + thread, from.policy,
                     end);
        return end | shift << 8;
    }

    __device__ __forceinline__ void finish_load(uint32_t loaded, packed &values) const
    {
        const uint32_t shift = loaded >> 8;
        if (!shift)
            return;
        uint32_t word = (loaded & 0xff) << thread % 4 * 8;
        word |= __shfl_sync(all, word, thread ^ 1);
        word |= __shfl_sync(all, word, thread ^ 2);
        const uint4 end = {__shfl_sync(all, word, 0), __shfl_sync(all, word, 4),
                           __shfl_sync(all, word, 8), __shfl_sync(all, word, 12)};
#pragma unroll
        for (int i = 0; i < Vectors; i++) {
            uint4 next_row = i + 1 < Vectors ? values[(i + 1) % Vectors] : end;
            values[i] = join(values[i],
                             from_thread(thread ? values[i] : next_row, (thread + 1) % 32), shift);
        }
    }

    template <typename Place>
    __device__ __forceinline__ void store(Place to, const packed &values) const
    {
        const uint32_t shift = shift_of(to);
        char *start = to.address + first, *own = start - shift + thread * sizeof(uint4);
        if (!shift) {
#pragma unroll
            for (int i = 0; i < Vectors; i++)
                ptx::store_if(ptx::size<16>(), true, own + i * row_bytes, to.policy, values[i]);
            return;
        }
        uint4 row_before = {};
#pragma unroll
        for (int i = 0; i < Vectors; i++) {
            uint4 before = from_thread(values[i], (thread + 31) % 32);
            ptx::store_if(ptx::size<16>(), i || thread, own + i * row_bytes, to.policy,
                          join(thread ? before : row_before, values[i], 16 - shift));
            row_before = before;
        }
        const bool is_head = thread + shift < 16;
        uint4 edge = from_thread(thread ? values[Vectors - 1] : values[0], is_head ? 0 : 31);
        ptx::store_if(ptx::size<1>(), thread < 16, start + thread + (is_head ? 0 : bytes - 16),
                      to.policy, join(edge, edge, thread % 16).x & 0xff);
    }

  private:
    static constexpr uint32_t all = 0xffffffffu;

    template <typename Place>
    static __device__ __forceinline__ uint32_t shift_of(Place place)
    {
        return reinterpret_cast<uintptr_t>(place.address) % sizeof(uint4);
    }

    static __device__ __forceinline__ uint4 from_thread(uint4 value, uint32_t other)
    {
        return {__shfl_sync(all, value.x, other), __shfl_sync(all, value.y, other),
                __shfl_sync(all, value.z, other), __shfl_sync(all, value.w, other)};
    }

    /* The 16 bytes from `shift` on, of the two side by side. */
    static __device__ __forceinline__ uint4 join(uint4 low, uint4 high, uint32_t shift)
    {
        uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
        for (int i = 0; i < 6; i++)
            words[i] = shift & 8 ? words[i + 2] : words[i];
#pragma unroll
        for (int i = 0; i < 5; i++)
            words[i] = shift & 4 ? words[i + 1] : words[i];
#pragma unroll
        for (int i = 0; i < 4; i++)
            words[i] = __funnelshift_r(words[i], words[i + 1], shift % 4 * 8);
        return {words[0], words[1], words[2], words[3]};
    }
};

} // namespace chorale

#endif
