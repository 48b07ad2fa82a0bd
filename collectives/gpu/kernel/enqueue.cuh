/* How a dispatcher warp turns the sources and sinks that its threads hold into one move of the
 * queue. */
#ifndef COLLECTIVES_GPU_KERNEL_ENQUEUE_CUH
#define COLLECTIVES_GPU_KERNEL_ENQUEUE_CUH

#include "collectives/gpu/kernel/queued_unit.cuh"

static_assert(MAX_FAN <= warp_size, "a dispatcher has a thread for each end");

/* One thread's source or sink in a move, with its address. A peer's buffer counts as a buffer. */
struct resolved_end {
    move_end_kind kind;
    char *address;
    chorale_notice notice;          /* of a lane */
    shared_lane_state *shared_lane; /* or NULL */

    __device__ __forceinline__ uint32_t bits() const
    {
        return kind == END_BUFFER ? chorale::low_bits(address) : 0;
    }

    /* Adds this end to `side`, leaving no gaps for threads that have none. Returns its index
     * there. */
    template <bool HasShared>
    __device__ __forceinline__ uint32_t enter(move_side &side) const
    {
        uint32_t index = thread_in_warp();
        uint32_t present = __ballot_sync(whole_warp, kind != END_NOTHING);
        uint32_t place = __popc(present & ((1u << index) - 1));
        uint32_t buffers = __reduce_or_sync(whole_warp, (kind == END_BUFFER) << place);
        bool notifies = kind == END_LANE && (!HasShared || notice.semaphore);
        uint32_t lanes = __ballot_sync(whole_warp, notifies);
        if (kind != END_NOTHING)
            side.addresses[place] = address;
        if (notifies)
            side.notices[index] = notice;
        if (notifies && HasShared)
            side.shared_lanes[index] = shared_lane;
        if (index == 0) {
            side.count = __popc(present);
            side.buffers = buffers;
            side.lanes = lanes;
        }
        return place;
    }
};

/* This thread's part in the move at `cursor`. It holds for every slice. */
struct thread_move {
    uint32_t item, items;
    tile_range own;
    move_end from, to;

    __device__ __forceinline__ thread_move(const plan_iter &iter, const step &step, cursor cursor)
        : item(cursor.item), items(move_items(&step, cursor, warp_size))
    {
        uint32_t index = thread_in_warp();
        own = move_tile_range(&iter, &step, cursor, index < items ? index : 0);
        from = end_of(step.from, cursor);
        to = end_of(step.to, cursor);
    }

  private:
    __device__ __forceinline__ move_end end_of(const side &side, cursor cursor) const
    {
        uint32_t index = thread_in_warp();
        move_end end = tile_end(&own, &side, cursor, index);
        if (index >= side_end_count(&side, items) || own.is_skipped)
            end.kind = END_NOTHING;
        return end;
    }
};

template <bool HasShared>
__device__ __forceinline__ ticket enqueue(move_queue &queue, const operands &operands,
                                          const step &step, const resolved_end &source,
                                          const resolved_end &sink, uint32_t bytes)
{
    bool has_item = source.kind != END_NOTHING, is_paired = step_is_paired(&step);
    move_shape shape = shape_of(step, operands);
    uint32_t longest = __reduce_max_sync(whole_warp, has_item ? bytes : 0);
    uint32_t units_per_item = (longest + (1u << unit_shift(shape)) - 1) >> unit_shift(shape);
    uint32_t units = units_per_item * (is_paired ? __popc(__ballot_sync(whole_warp, has_item)) : 1);
    uint32_t bits = __reduce_or_sync(whole_warp, source.bits() | sink.bits());
    ticket ticket = queue.reserve(units);
    move &move = queue.moves[ticket.number % queue_length];
    uint32_t place = source.enter<HasShared>(move.from);
    sink.enter<HasShared>(move.to);
    if (has_item)
        move.bytes[place] = bytes;
    if (thread_in_warp() == 0) {
        move.units_per_item = units_per_item;
        move.divisor = step.divides ? operands.divisor : 0;
        move.op = step_op(&step, operands.op);
        move.is_paired = is_paired;
        move.bits = bits % chorale::vector_bytes;
        move.shape = shape;
    }
    queue.publish(ticket, units);
    return ticket;
}

#endif
