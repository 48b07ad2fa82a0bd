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

__device__ __forceinline__ chorale::place place_of(const move_side &side, uint32_t index)
{
    return {side.addresses[index], ptx::cache_policy(side.buffers >> index & 1)};
}

template <typename Share>
__device__ __forceinline__ void copy_share(const move &move, uint32_t item, Share share)
{
    uint32_t end = move.is_paired ? item + 1 : move.to.count;
    uint4 values[Share::vectors];
    share.load(place_of(move.from, item), values);
#pragma unroll 1
    for (uint32_t sink = item; sink < end; sink++)
        share.store(place_of(move.to, sink), values);
}

/* Loads `Sources` sources at a time. */
template <typename Format, int Sources, typename Share>
__device__ __forceinline__ void reduce_share(const move &move, uint32_t op, Share share,
                                             uint4 (&result)[Share::vectors])
{
    accumulator<Format, uint4[Share::vectors]> total;
    uint32_t sources = move.from.count;
#pragma unroll 1
    for (uint32_t first = 0; first < sources; first += Sources) {
        uint4 values[Sources][Share::vectors] = {};
#pragma unroll
        for (int i = 0; i < Sources; i++)
            if (first + i < sources)
                share.load(place_of(move.from, first + i), values[i]);
#pragma unroll
        for (int i = 0; i < Sources; i++) {
            if (i == 0 && first == 0)
                total.start(values[i]);
            else if (first + i < sources)
                total.add(op, values[i]);
        }
    }
    total.finish(move.divisor, result);
}

template <int Sources, typename Share>
__device__ __forceinline__ void fold_share(const move &move, const operands &operands, Share share)
{
    uint4 result[Share::vectors];
    with_format(operands.type, [&](auto format) {
        /* Bytes take four times the registers once they are widened. */
        constexpr int sources =
            sizeof(typename decltype(format)::stored) == 1 ? (Sources + 1) / 2 : Sources;
        reduce_share<decltype(format), sources>(move, operands.op, share, result);
    });
    uint32_t sinks = move.to.count;
#pragma unroll 1
    for (uint32_t sink = 0; sink < sinks; sink++)
        share.store(place_of(move.to, sink), result);
}

__device__ __forceinline__ void move_unit(const move &move, const operands &operands,
                                          uint32_t index)
{
    uint32_t item = move.is_paired ? index / move.units_per_item : 0, bytes = move.bytes[item];
    uint32_t start = (index - item * move.units_per_item) * unit_bytes(move.folds);
    uint32_t first = start + move_queue::lane() * chorale::vector_bytes;
    uint32_t plain_bytes = move.is_aligned ? bytes - bytes % chorale::vector_bytes : 0;
    if (start < plain_bytes && move.folds)
        fold_share<fold_sources>(move, operands,
                                 chorale::share<fold_vectors>{first, row_bytes, plain_bytes});
    else if (start < plain_bytes)
        copy_share(move, item, chorale::share<copy_vectors>{first, row_bytes, plain_bytes});
    if (plain_bytes == bytes)
        return;
#pragma unroll 1
    for (uint32_t at = first; at < min(bytes, start + unit_bytes(move.folds)); at += row_bytes) {
        if (at >= plain_bytes && move.folds)
            fold_share<1>(move, operands, chorale::ragged_share{at, bytes});
        else if (at >= plain_bytes)
            copy_share(move, item, chorale::ragged_share{at, bytes});
    }
}

__device__ __forceinline__ void run_mover(const pipeline_args &args, move_queue &queue)
{
    for (uint32_t entry, index; queue.claim(args.plan.step_count, entry, index);) {
        move_unit(queue.moves[entry], args.operands, index);
        queue.complete(entry);
    }
}

#endif
