/* How one warp moves a unit of a sum to float32; see collectives/plan/transform.h. The `Unit` is
 * as in copy_warp.cuh, and also says which sinks are the user's buffer. */
#ifndef COLLECTIVES_GPU_KERNEL_FLOAT32_UNIT_CUH
#define COLLECTIVES_GPU_KERNEL_FLOAT32_UNIT_CUH

#include "collectives/gpu/kernel/copy_warp.cuh"
#include "collectives/gpu/packed_word.cuh"

template <typename Packed, typename Element, int Elements, typename Unit>
__device__ __forceinline__ auto share_of(const Unit &unit, uint32_t first)
{
    constexpr uint32_t size = sizeof(Element);
    return chorale::share<Packed, Elements * size>{first * size, warp_size * Elements * size,
                                                   unit.bytes / uint32_t{sizeof(float)} * size};
}

/* Sums one thread's share of `Grains` grains, each of `Elements`, from element `first` on. */
template <typename Format, int Elements, int Grains, typename Unit>
__device__ __forceinline__ void sum_share_to_float32(const Unit &unit, bool adds, uint32_t first)
{
    using stored = typename Format::stored;
    using word = packed_word<Format>;
    constexpr int count = Elements * Grains;
    constexpr int batch = 2;                      /* of sources; with more, registers spill */
    using narrow = uint32_t[count / word::count]; /* single elements would take a register each */
    const auto inputs = share_of<narrow, stored, Elements>(unit, first);
    const auto outputs = share_of<float[count], float, Elements>(unit, first);
    accumulator<float_format<float>, float[count]> total;
    float values[count];
#pragma unroll 1
    for (uint32_t source = 0; source < unit.sources; source += batch) {
        narrow loaded[batch];
        load_sources(unit, source, inputs, loaded);
#pragma unroll
        for (int i = 0; i < batch; i++) {
#pragma unroll
            for (int k = 0; k < count; k++)
                values[k] = word::widen(loaded[i][k / word::count]).values[k % word::count];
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
            outputs.store(unit.sink(sink), values);
            continue;
        }
        float sums[count];
        outputs.load(unit.sink(sink), sums);
#pragma unroll
        for (int k = 0; k < count; k++)
            sums[k] += values[k];
        outputs.store(unit.sink(sink), sums);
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
