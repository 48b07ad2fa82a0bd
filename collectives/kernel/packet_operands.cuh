/* The packet kernel's access to the user's buffers, in units of 8 bytes. The plain case is kept
 * free of branches, since a lone warp pays for each instruction in full. */
#ifndef COLLECTIVES_KERNEL_PACKET_OPERANDS_CUH
#define COLLECTIVES_KERNEL_PACKET_OPERANDS_CUH

#include <chorale/device/vector.cuh>

#include "collectives/kernel/args.h"

/* What there is of a range from some unit on. It has no bytes if the range ends before that. */
struct unit_place {
    const char *address;
    int bytes;

    __device__ __forceinline__ unit_place(const char *range, uint32_t range_bytes, uint32_t offset)
        : address(range + offset), bytes(static_cast<int>(range_bytes - offset))
    {
    }

    __device__ __forceinline__ bool exists() const { return bytes > 0; }
};

/* `place_of(i)` gives the place of value i, which is zero if there is none. */
template <int N, typename PlaceOf>
__device__ __forceinline__ void load_units(bool is_plain, PlaceOf place_of, uint2 (&values)[N])
{
    if (is_plain) {
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = chorale::ptx::load_if(place_of(i).exists(), place_of(i).address);
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++) {
        uint4 value =
            chorale::load_ragged(place_of(i).address, min(place_of(i).bytes, PACKET_UNIT_BYTES));
        values[i] = make_uint2(value.x, value.y);
    }
}

template <int N, typename PlaceOf>
__device__ __forceinline__ void store_units(bool is_plain, PlaceOf place_of,
                                            const uint2 (&values)[N])
{
    if (is_plain) {
#pragma unroll
        for (int i = 0; i < N; i++)
            chorale::ptx::store_if(place_of(i).exists(), const_cast<char *>(place_of(i).address),
                                   values[i]);
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        chorale::store_ragged(const_cast<char *>(place_of(i).address),
                              min(place_of(i).bytes, PACKET_UNIT_BYTES),
                              make_uint4(values[i].x, values[i].y, 0, 0));
}

#endif
