/* How one warp moves a unit of a sum to float32; see collectives/plan/transform.h. The
 * `Unit` is as in copy_warp.cuh, and also says which sinks are the user's buffer. */
#ifndef COLLECTIVES_GPU_KERNEL_FLOAT32_UNIT_CUH
#define COLLECTIVES_GPU_KERNEL_FLOAT32_UNIT_CUH

#include "collectives/gpu/kernel/copy_warp.cuh"

/* Sums one thread's share of `Grains` grains, each of `Elements`, from element `first` on. */
template <typename Format, int Elements, int Grains, typename Unit>
__device__ __forceinline__ void sum_share_to_float32(const Unit &unit, bool adds, uint32_t first)
{
    using stored = typename Format::stored;
    constexpr int count = Elements * Grains, batch = 2 * sizeof(float) / sizeof(stored);
    auto share_of = [&](auto element) {
        constexpr uint32_t size = sizeof element;
        return chorale::share<decltype(element)[count], Elements * size>{
            first * size, warp_size * Elements * size, unit.bytes / uint32_t{sizeof(float)} * size};
    };
    accumulator<float_format<float>, float[count]> total;
    float values[count];
#pragma unroll 1
    for (uint32_t source = 0; source < unit.sources; source += batch) {
        stored loaded[batch][count];
        load_sources(unit, source, share_of(stored()), loaded);
#pragma unroll
        for (int i = 0; i < batch; i++) {
#pragma unroll
            for (int k = 0; k < count; k++)
                values[k] = Format::widen(loaded[i][k]);
            if (i == 0 && source == 0)
                total.start(CHORALE_SUM, values, 0);
            else if (source + i < unit.sources)
                total.add(CHORALE_SUM, values, 0);
        }
    }
    total.finish(unit.divisor, values);
#pragma unroll 1
    for (uint32_t sink = 0; sink < unit.sinks; sink++) {
        if (!adds || !unit.sink_is_buffer(sink)) {
            share_of(float()).store(unit.sink(sink), values);
            continue;
        }
        float sums[count];
        share_of(float()).load(unit.sink(sink), sums);
#pragma unroll
        for (int k = 0; k < count; k++)
            sums[k] += values[k];
        share_of(float()).store(unit.sink(sink), sums);
    }
}

template <typename Format, int Elements, typename Unit>
__device__ __forceinline__ void sum_shares_to_float32(const Unit &unit, bool adds)
{
    constexpr int grains = 4;
#pragma unroll 1
    for (uint32_t first = 0; first * sizeof(float) < unit.bytes;
         first += warp_size * Elements * grains)
        sum_share_to_float32<Format, Elements, grains>(unit, adds,
                                                       first + thread_in_warp() * Elements);
}

/* The unit's bytes are those of its sinks, and its sources have `type`. */
template <typename Unit>
__device__ __forceinline__ void sum_unit_to_float32(const Unit &unit, uint32_t type, bool adds)
{
    with_widening_format(type, [&](auto format) {
        if (is_whole_vectors(unit))
            sum_shares_to_float32<decltype(format), chorale::vector_bytes / sizeof(float)>(unit,
                                                                                           adds);
        else
            sum_shares_to_float32<decltype(format), 1>(unit, adds);
    });
}

#endif
