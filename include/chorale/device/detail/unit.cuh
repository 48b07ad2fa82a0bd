/* Access to the user's buffers in units of 8 bytes, which is what a pair of packets carries. It is
 * free of branches once the grain is known, since with few warps nothing hides the cost of an
 * instruction. */
#ifndef CHORALE_DEVICE_DETAIL_UNIT_CUH
#define CHORALE_DEVICE_DETAIL_UNIT_CUH

#include "vector.cuh"

namespace chorale
{

constexpr uint32_t unit_bytes = sizeof(uint2);

/* The rest of a range from one unit on. `bytes` is not positive if the range ends before that
 * unit. */
struct unit_place {
    char *address;
    int bytes;

    __device__ __forceinline__ unit_place(const char *range, uint32_t range_bytes, uint32_t offset)
        : address(const_cast<char *>(range) + offset), bytes(static_cast<int>(range_bytes - offset))
    {
    }

    __device__ __forceinline__ bool exists() const { return bytes > 0; }
};

/* Calls `body` with the grain: the widest access that the alignment allows. `bits` joins the
 * addresses and sizes by `|`. A caller should mask out bits known to be 0, so that the compiler
 * drops the other cases. */
template <typename Body>
__device__ __forceinline__ void with_unit_grain(uint32_t bits, Body body)
{
    if (bits % unit_bytes == 0)
        body(ptx::size<unit_bytes>());
    else if (bits % 4 == 0)
        body(ptx::size<4>());
    else if (bits % 2 == 0)
        body(ptx::size<2>());
    else
        body(ptx::size<1>());
}

/* Calls `body` with the index, the share and the place of each of `N` units. */
template <int N, typename PlaceOf, typename Body>
__device__ __forceinline__ void each_unit(uint32_t bits, PlaceOf place_of, Body body)
{
    with_unit_grain(bits, [&](auto grain) {
        constexpr int bytes = decltype(grain)::value;
#pragma unroll
        for (int i = 0; i < N; i++) {
            unit_place unit = place_of(i);
            body(i, share<uint2, bytes>{0, bytes, static_cast<uint32_t>(unit.bytes)},
                 plain_place{unit.address, {}});
        }
    });
}

/* `place_of(i)` gives the place of value i, which is zero if there is none. */
template <int N, typename PlaceOf>
__device__ __forceinline__ void load_units(uint32_t bits, PlaceOf place_of, uint2 (&values)[N])
{
    each_unit<N>(bits, place_of,
                 [&](int i, auto share, auto from) { share.load(from, values[i]); });
}

template <int N, typename PlaceOf>
__device__ __forceinline__ void store_units(uint32_t bits, PlaceOf place_of,
                                            const uint2 (&values)[N])
{
    each_unit<N>(bits, place_of, [&](int i, auto share, auto to) { share.store(to, values[i]); });
}

} // namespace chorale

#endif
