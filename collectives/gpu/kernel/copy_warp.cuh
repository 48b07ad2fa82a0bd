/* How one warp copies or reduces one unit of data. It deals only in addresses, not lanes.
 *
 * A `Unit` has `bytes`, `bits` as chorale::cover_copy() takes them, and the counts `sources` and
 * `sinks`, whose addresses `source(i)` and `sink(i)` give. The one sink is a multicast address if
 * `is_to_all()`. For a reduction it also has `op`,
 * `divisor` and `scale(i)`. A `Share` is one thread's part of the unit; see vector.cuh. */
#ifndef COLLECTIVES_GPU_KERNEL_COPY_WARP_CUH
#define COLLECTIVES_GPU_KERNEL_COPY_WARP_CUH

#include <chorale/device/multimem.cuh>

#include "collectives/gpu/accumulator.cuh"
#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/wait.cuh"

constexpr int unit_vectors = chorale::vectors_in_flight<chorale::vector_bytes>;
static_assert(UNIT_BYTES == warp_size * unit_vectors * chorale::vector_bytes);

template <typename Unit, typename Share>
__device__ __forceinline__ void store_to_sinks(const Unit &unit, Share share,
                                               const typename Share::packed &values)
{
    if constexpr (std::is_same_v<Share,
                                 chorale::share<typename Share::packed, chorale::vector_bytes>>) {
        if (unit.is_to_all()) {
            share.each_grain([&](int i, uint32_t offset) {
                chorale::multimem::store(unit.sink(0).address + offset, values[i]);
            });
            return;
        }
    }
#pragma unroll 1
    for (uint32_t sink = 0; sink < unit.sinks; sink++)
        share.store(unit.sink(sink), values);
}

template <bool Shifts = true, typename Unit>
__device__ __forceinline__ void copy_unit(const Unit &unit)
{
    chorale::cover_copy<warp_size, Shifts>(
        thread_in_warp(), warp_size, unit.bytes, unit.bits, [&](auto share) {
            typename decltype(share)::packed values;
            share.finish_load(share.load(unit.source(0), values), values);
            store_to_sinks(unit, share, values);
        });
}

template <int Sources, typename Unit, typename Share>
__device__ __forceinline__ void load_sources(const Unit &unit, uint32_t first, Share share,
                                             typename Share::packed (&values)[Sources])
{
    /* Finding a source may take a shuffle, across which the compiler would wait for earlier loads.
     */
    chorale::place sources[Sources];
    uint32_t loaded[Sources];
#pragma unroll
    for (int i = 0; i < Sources; i++)
        sources[i] = unit.source(first + i < unit.sources ? first + i : 0);
#pragma unroll
    for (int i = 0; i < Sources; i++)
        loaded[i] = share.only_if(i == 0 || first + i < unit.sources).load(sources[i], values[i]);
#pragma unroll
    for (int i = 0; i < Sources; i++)
        share.finish_load(loaded[i], values[i]);
}

/* Reduces one thread's share, loading `Sources` sources at a time. `AreAll` promises that there are
 * no more, which saves registers. */
template <typename Format, int Sources, bool AreAll, typename Unit, typename Share>
__device__ __forceinline__ void reduce_share(const Unit &unit, Share share,
                                             typename Share::packed &result)
{
    accumulator<Format, typename Share::packed> total;
    uint32_t first = 0;
#pragma unroll 1
    do {
        typename Share::packed values[Sources];
        load_sources(unit, first, share, values);
#pragma unroll
        for (int i = 0; i < Sources; i++) {
            if (i == 0 && first == 0)
                total.start(unit.op, values[i], unit.scale(0));
            else if (first + i < unit.sources)
                total.add(unit.op, values[i], unit.scale(first + i));
        }
    } while (!AreAll && (first += Sources) < unit.sources);
    total.finish(unit.divisor, result);
}

template <typename Unit>
__device__ __forceinline__ bool is_whole_vectors(const Unit &unit)
{
    return (unit.bits | unit.bytes) % chorale::vector_bytes == 0;
}

/* `reduce` takes the share and fills in what goes to the sinks. */
template <typename Unit, typename Share, typename Reduce>
__device__ __forceinline__ void move_share(const Unit &unit, Share share, Reduce reduce)
{
    typename Share::packed result = {};
    reduce(share, result);
    store_to_sinks(unit, share, result);
}

/* The same for all of a unit of whole vectors, loading from `Sources` at a time. */
template <int Sources, typename Unit, typename Reduce>
__device__ __forceinline__ void move_vectors(const Unit &unit, Reduce reduce)
{
    chorale::cover<unit_vectors / Sources, chorale::vector_bytes>(
        thread_in_warp(), warp_size, unit.bytes,
        [&](auto share) { move_share(unit, share, reduce); });
}

/* The same at any alignment, for as many spans of a shifted_share as fit. Returns their bytes. */
template <typename Share, typename Unit, typename Reduce>
__device__ __forceinline__ uint32_t move_shifted(const Unit &unit, Reduce reduce)
{
    uint32_t first = 0;
#pragma unroll 1
    for (; first + Share::bytes <= unit.bytes; first += Share::bytes)
        move_share(unit, Share{first, thread_in_warp()}, reduce);
    return first;
}

/* Reduces a unit of any alignment. It keeps `Vectors` loads from each of `Sources` in flight. */
template <typename Format, int Sources, int Vectors, typename Unit>
__device__ __forceinline__ void reduce_elements(const Unit &unit, uint32_t start = 0)
{
    constexpr int grain = sizeof(typename Format::stored);
    chorale::cover<Vectors, grain>(
        thread_in_warp(), warp_size, unit.bytes,
        [&](auto share) {
            typename decltype(share)::packed result;
            reduce_share<Format, Sources, false>(unit, share, result);
            store_to_sinks(unit, share, result);
        },
        start);
}

#endif
