/* The warps of the pipeline kernel that touch data. They know addresses, and nothing of lanes. */
#ifndef COLLECTIVES_KERNEL_MOVER_CUH
#define COLLECTIVES_KERNEL_MOVER_CUH

#include <chorale/device/vector.cuh>

#include "collectives/kernel/accumulator.cuh"
#include "collectives/kernel/args.h"
#include "collectives/kernel/move_queue.cuh"

/* Either way, a thread has 8 loads in flight. */
constexpr int copy_vectors = 8;
constexpr int fold_vectors = 2, fold_sources = 4;

constexpr uint32_t row_bytes = warp_size * chorale::vector_bytes;

__device__ __forceinline__ uint32_t unit_bytes(bool folds)
{
    return (folds ? fold_vectors : copy_vectors) * row_bytes;
}

template <int N>
__device__ __forceinline__ chorale::share<N> share_of(uint32_t unit, uint32_t bytes)
{
    return {unit * N * row_bytes + move_queue::lane() * chorale::vector_bytes, row_bytes, bytes};
}

__device__ __forceinline__ chorale::place place_of(const move_side &side, uint32_t index)
{
    return {side.addresses[index], ptx::cache_policy(side.buffers >> index & 1)};
}

__device__ __forceinline__ void copy_unit(const move &move, uint32_t index)
{
    uint32_t item = index / move.units_per_item;
    auto share = share_of<copy_vectors>(index - item * move.units_per_item, move.bytes[item]);
    uint32_t end = move.is_paired ? item + 1 : move.to.count;
    uint4 values[copy_vectors];
    share.load(place_of(move.from, item), values);
#pragma unroll 1
    for (uint32_t sink = item; sink < end; sink++)
        share.store(place_of(move.to, sink), values);
}

template <typename Format>
__device__ __forceinline__ void fold_unit(const move &move, uint32_t op,
                                          chorale::share<fold_vectors> share,
                                          uint4 (&result)[fold_vectors])
{
    accumulator<Format, uint4[fold_vectors]> total;
    uint32_t sources = move.from.count;
#pragma unroll 1
    for (uint32_t first = 0; first < sources; first += fold_sources) {
        uint4 values[fold_sources][fold_vectors] = {};
#pragma unroll
        for (int i = 0; i < fold_sources; i++)
            if (first + i < sources)
                share.load(place_of(move.from, first + i), values[i]);
#pragma unroll
        for (int i = 0; i < fold_sources; i++) {
            if (first + i == 0)
                total.start(values[i]);
            else if (first + i < sources)
                total.add(op, values[i]);
        }
    }
    total.finish(move.divisor, result);
}

__device__ __forceinline__ void fold_unit(const move &move, const operands &operands,
                                          uint32_t index)
{
    auto share = share_of<fold_vectors>(index, move.bytes[0]);
    uint4 result[fold_vectors];
    with_format(operands.type, [&](auto format) {
        fold_unit<decltype(format)>(move, operands.op, share, result);
    });
    uint32_t sinks = move.to.count;
#pragma unroll 1
    for (uint32_t sink = 0; sink < sinks; sink++)
        share.store(place_of(move.to, sink), result);
}

__device__ __forceinline__ void run_mover(const pipeline_args &args, move_queue &queue)
{
    for (uint32_t entry, index; queue.claim(args.plan.step_count, entry, index);) {
        const move &move = queue.moves[entry];
        if (move.folds)
            fold_unit(move, args.operands, index);
        else
            copy_unit(move, index);
        queue.complete(entry);
    }
}

#endif
