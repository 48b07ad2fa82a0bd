/* One unit of a queued move, in the form that copy_warp.cuh takes. */
#ifndef COLLECTIVES_GPU_KERNEL_QUEUED_UNIT_CUH
#define COLLECTIVES_GPU_KERNEL_QUEUED_UNIT_CUH

#include "collectives/gpu/elementwise.cuh"
#include "collectives/gpu/kernel/copy_warp.cuh"
#include "collectives/gpu/kernel/float32_unit.cuh"
#include "collectives/gpu/kernel/gathered_unit.cuh"
#include "collectives/gpu/kernel/move_queue.cuh"

namespace
{

constexpr int few_sources = 2, many_sources = 4;

__device__ __forceinline__ move_shape shape_of(const step &step, const operands &operands)
{
    /* Bytes take four times the registers once they are widened. */
    bool few = sums_to_float32 || (step.from.count <= few_sources && operands.element_bytes > 1);
    return moves_rows || !step.reduces ? move_shape::copy
           : few                       ? move_shape::reduce_few
                                       : move_shape::reduce_many;
}

/* The log2 of a unit's bytes. */
__device__ __forceinline__ uint32_t unit_shift(move_shape shape)
{
    static_assert(UNIT_BYTES == 1 << 12 && few_sources == 2 && many_sources == 4);
    return 12 - static_cast<uint32_t>(shape);
}

/* Out of line, so that it takes no registers from the vector loops. */
__device__ __noinline__ void reduce_elementwise_unit(const move &move, uint32_t type,
                                                     uint32_t start, uint32_t bytes)
{
    for (uint32_t at = thread_in_warp() * elementwise_bytes; at < bytes;
         at += warp_size * elementwise_bytes)
        reduce_elementwise(
            type, move.op, move.from.count, [&](uint32_t i) { return move.from.addresses[i]; },
            move.to.count, [&](uint32_t i) { return move.to.addresses[i]; }, start + at,
            bytes - at);
}

class queued_unit
{
  public:
    uint32_t bytes, bits, sources, sinks, op, divisor;

    __device__ __forceinline__ queued_unit(const move &move, const uint64_t *scales, uint32_t index)
        : bits(move.bits), sources(move.from.count), sinks(move.is_paired ? 1 : move.to.count),
          op(move.op), divisor(move.divisor), whole(move), scales(scales),
          item(move.is_paired ? index / move.units_per_item : 0),
          start((index - item * move.units_per_item) << unit_shift(move.shape))
    {
        bytes = chorale_bytes_within(start, 1u << unit_shift(move.shape), move.bytes[item]);
    }

    __device__ __forceinline__ chorale::place source(uint32_t i) const
    {
        return move_end(whole.from, i, start >> source_shift);
    }
    __device__ __forceinline__ chorale::place sink(uint32_t i) const
    {
        return move_end(whole.to, i, start);
    }
    __device__ __forceinline__ bool sink_is_buffer(uint32_t i) const
    {
        return whole.to.is_buffer[item + i];
    }
    __device__ __forceinline__ const uint64_t &scale(uint32_t i) const { return scales[i]; }
    __device__ __forceinline__ bool is_to_all() const { return whole.to_all; }

    __device__ __forceinline__ void run(const operands &operands) const
    {
        if (whole.from_all)
            sum_in_switch(operands.type);
        else if (whole.shape == move_shape::copy)
            copy_unit(*this);
        else if (operands.is_elementwise)
            reduce_elementwise_unit(whole, operands.type, start, bytes);
        else if (!is_whole_vectors(*this))
            with_format(operands.type,
                        [&](auto format) { reduce_elements<decltype(format), 1, 1>(*this); });
        else if (whole.shape == move_shape::reduce_few)
            reduce<few_sources>(operands.vector_type);
        else
            reduce<many_sources>(operands.vector_type);
    }

    __device__ __forceinline__ void copy_rows(const transform &transform) const
    {
        if (reinterpret_cast<uintptr_t>(source(0).address) >= GATHERED_INPUT)
            gather_unit(*this, transform);
        else
            copy_unit(*this);
    }

    __device__ __forceinline__ void sum_to_float32(const transform &transform)
    {
        const bool copies = whole.shape == move_shape::copy;
        bool adds = false;
        for (uint32_t i = 0; transform.adds && i < sinks; i++)
            adds |= sink_is_buffer(i);
        if (copies && !adds) {
            copy_unit(*this);
        } else {
            sources = copies ? 1 : sources;
            source_shift = whole.widens ? transform.input_shift : 0;
            sum_unit_to_float32(*this, whole.widens ? transform.input_type : CHORALE_FLOAT32, adds);
        }
    }

  private:
    const move &whole;
    const uint64_t *const scales;
    const uint32_t item, start;
    uint32_t source_shift = 0;

    __device__ __forceinline__ chorale::place move_end(const move_side &side, uint32_t i,
                                                       uint32_t offset) const
    {
        return {side.addresses[item + i] + offset, ptx::cache_policy(side.is_buffer[item + i])};
    }

    __device__ __forceinline__ void sum_in_switch(uint32_t type) const
    {
        namespace multimem = chorale::multimem;
        move_vectors<1>(*this, [&](auto share, auto &result) {
            share.each_grain([&](int i, uint32_t offset) {
                const char *all = source(0).address + offset;
                result[i] = type == CHORALE_FLOAT32    ? multimem::load_sum<CHORALE_FLOAT32>(all)
                            : type == CHORALE_BFLOAT16 ? multimem::load_sum<CHORALE_BFLOAT16>(all)
                                                       : multimem::load_sum<CHORALE_FLOAT16>(all);
            });
        });
    }

    template <int Sources>
    __device__ __forceinline__ void reduce(uint32_t type) const
    {
        move_vectors<Sources>(*this, [&](auto share, auto &result) {
            with_format(type, [&](auto format) {
                using Format = decltype(format);
                if constexpr (sizeof(typename Format::stored) > 1)
                    reduce_share<Format, Sources, Sources == few_sources>(*this, share, result);
                else if constexpr (Sources != few_sources)
                    reduce_share<Format, Sources / 2, false>(*this, share, result);
            });
        });
    }
};

} // namespace

#endif
