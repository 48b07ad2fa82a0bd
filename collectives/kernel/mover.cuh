/* The warps of the pipeline kernel that touch data. They know addresses, and nothing of lanes. */
#ifndef COLLECTIVES_KERNEL_MOVER_CUH
#define COLLECTIVES_KERNEL_MOVER_CUH

#include <chorale/device/vector.cuh>

#include "collectives/kernel/accumulator.cuh"
#include "collectives/kernel/args.h"
#include "collectives/kernel/move_queue.cuh"

/* A thread has this many loads in flight, from one source or spread over several. */
constexpr int loads_in_flight = 8;
constexpr int few_sources = 2, many_sources = 4;

constexpr uint32_t row_bytes = warp_size * chorale::vector_bytes;

__device__ __forceinline__ move_shape shape_of(const step &step, const operands &operands)
{
    /* Bytes take four times the registers once they are widened. */
    bool few = step.from.count <= few_sources && operands.element_bytes > 1;
    return !step.folds ? move_shape::copy : few ? move_shape::fold_few : move_shape::fold_many;
}

/* As a power of two. */
__device__ __forceinline__ uint32_t unit_shift(move_shape shape)
{
    static_assert(loads_in_flight * row_bytes == 1 << 12 && few_sources == 2 && many_sources == 4);
    return 12 - static_cast<uint32_t>(shape);
}

__device__ __forceinline__ chorale::place place_of(const move_side &side, uint32_t index)
{
    return {side.addresses[index], ptx::cache_policy(side.buffers >> index & 1)};
}

template <typename Share>
__device__ __forceinline__ void copy_share(const move &move, uint32_t item, Share share)
{
    uint32_t end = move.is_paired ? item + 1 : move.to.count;
    uint4 values[Share::vectors] = {};
    share.load(place_of(move.from, item), values);
#pragma unroll 1
    for (uint32_t sink = item; sink < end; sink++)
        share.store(place_of(move.to, sink), values);
}

/* Loads `Sources` sources at a time. */
template <typename Format, int Sources, typename Share>
__device__ __forceinline__ void reduce_share(const move &move, const uint64_t *scales, Share share,
                                             uint4 (&result)[Share::vectors])
{
    accumulator<Format, uint4[Share::vectors]> total;
    uint32_t sources = move.from.count, op = move.op;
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
                total.start(op, values[i], scales[0]);
            else if (first + i < sources)
                total.add(op, values[i], scales[first + i]);
        }
        if (Sources == few_sources && Share::vectors == loads_in_flight / few_sources)
            break; /* one round takes them all, and saying so spares registers */
    }
    total.finish(move.divisor, result);
}

template <int Sources, typename Share>
__device__ __forceinline__ void fold_share(const move &move, uint32_t type, const uint64_t *scales,
                                           Share share)
{
    uint4 result[Share::vectors] = {};
    with_format(type, [&](auto format) {
        using Format = decltype(format);
        if constexpr (sizeof(typename Format::stored) > 1)
            reduce_share<Format, Sources>(move, scales, share, result);
        else if constexpr (Sources != few_sources)
            reduce_share<Format, (Sources + 1) / 2>(move, scales, share, result);
    });
    uint32_t sinks = move.to.count;
#pragma unroll 1
    for (uint32_t sink = 0; sink < sinks; sink++)
        share.store(place_of(move.to, sink), result);
}

template <int Sources>
using plain_share = chorale::share<loads_in_flight / Sources>;

__device__ __forceinline__ void move_unit(const move &move, uint32_t type, const uint64_t *scales,
                                          uint32_t index)
{
    uint32_t item = move.is_paired ? index / move.units_per_item : 0, bytes = move.bytes[item];
    move_shape shape = move.shape;
    uint32_t start = (index - item * move.units_per_item) << unit_shift(shape);
    uint32_t first = start + move_queue::lane() * chorale::vector_bytes;
    uint32_t plain_bytes = move.is_aligned ? bytes - bytes % chorale::vector_bytes : 0;
    if (start < plain_bytes && shape == move_shape::copy)
        copy_share(move, item, plain_share<1>{first, row_bytes, plain_bytes});
    else if (start < plain_bytes && shape == move_shape::fold_few)
        fold_share<few_sources>(move, type, scales,
                                plain_share<few_sources>{first, row_bytes, plain_bytes});
    else if (start < plain_bytes)
        fold_share<many_sources>(move, type, scales,
                                 plain_share<many_sources>{first, row_bytes, plain_bytes});
    if (plain_bytes == bytes)
        return;
    uint32_t end = min(bytes, start + (1u << unit_shift(shape)));
#pragma unroll 1
    for (uint32_t at = first; at < end; at += row_bytes) {
        if (at >= plain_bytes && shape == move_shape::copy)
            copy_share(move, item, chorale::ragged_share{at, bytes});
        else if (at >= plain_bytes)
            fold_share<1>(move, type, scales, chorale::ragged_share{at, bytes});
    }
}

__device__ __forceinline__ void run_mover(const pipeline_args &args, move_queue &queue)
{
    for (uint32_t entry, index; queue.claim(args.plan.step_count, entry, index);) {
        move_unit(queue.moves[entry], args.operands.type, queue.scales, index);
        queue.complete(entry);
    }
}

#endif
