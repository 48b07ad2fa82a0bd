/* How a dispatcher warp turns the sources and sinks that its threads hold into one move of the
 * queue. */
#ifndef COLLECTIVES_GPU_KERNEL_ENQUEUE_CUH
#define COLLECTIVES_GPU_KERNEL_ENQUEUE_CUH

#include "collectives/gpu/kernel/queued_unit.cuh"

namespace
{

static_assert(MAX_FAN <= warp_size, "a dispatcher has a thread for each item of a move");

/* One of a thread's sources or sinks in a move, with its address. A peer's buffer counts as a
 * buffer. */
struct resolved_end {
    move_end_kind kind;
    char *address;
    chorale_notice notice;          /* of a lane */
    shared_lane_state *shared_lane; /* or NULL */

    __device__ __forceinline__ uint32_t bits() const
    {
        return kind == END_BUFFER ? chorale::low_bits(address) : 0;
    }
};

/* Fills in `side`, leaving no gaps for threads that have no end. Returns the index there of this
 * thread's first. */
template <bool HasShared>
__device__ __forceinline__ uint32_t enter_ends(const resolved_end (&ends)[end_turns],
                                               move_side &side)
{
    uint32_t count = 0, first_place = 0;
#pragma unroll
    for (int i = 0; i < end_turns; i++) {
        const resolved_end &end = ends[i];
        bool has_address =
            end.kind == END_BUFFER || (end.kind == END_LANE && (!HasShared || end.address));
        uint32_t present = __ballot_sync(whole_warp, has_address);
        uint32_t place = count + __popc(present & ((1u << thread_in_warp()) - 1));
        bool notifies = end.kind == END_LANE && (!HasShared || end.notice.semaphore);
        uint32_t lanes = __ballot_sync(whole_warp, notifies);
        if (has_address) {
            side.addresses[place] = end.address;
            side.is_buffer[place] = end.kind == END_BUFFER;
        }
        if (notifies)
            side.notices[warp_index(i)] = end.notice;
        if (notifies && HasShared)
            side.shared_lanes[warp_index(i)] = end.shared_lane;
        count += __popc(present);
        if (thread_in_warp() == 0) {
            side.count = count;
            side.lanes[i] = lanes;
        }
        first_place = i ? first_place : place;
    }
    return first_place;
}

/* This thread's part in the move at `cursor`. It holds for every slice. */
struct thread_move {
    uint32_t item, items;
    tile_range own;
    move_end from[end_turns], to[end_turns];

    __device__ __forceinline__ thread_move(const plan_iter &iter, const step &step, cursor cursor)
        : item(cursor.item), items(move_items(&step, cursor, warp_size))
    {
        uint32_t index = thread_in_warp();
        own = move_tile_range(&iter, &step, cursor, index < items ? index : 0);
#pragma unroll
        for (int i = 0; i < end_turns; i++) {
            from[i] = end_of(step.from, cursor, warp_index(i));
            to[i] = end_of(step.to, cursor, warp_index(i));
        }
    }

  private:
    __device__ __forceinline__ move_end end_of(const side &side, cursor cursor,
                                               uint32_t index) const
    {
        move_end end = tile_end(&own, &side, cursor, index);
        if (index >= side_end_count(&side, items) || own.is_skipped)
            end.kind = END_NOTHING;
        return end;
    }
};

template <bool HasShared>
__device__ __forceinline__ ticket enqueue(move_queue &queue, const operands &operands,
                                          const step &step,
                                          const resolved_end (&sources)[end_turns],
                                          const resolved_end (&sinks)[end_turns], uint32_t bytes)
{
    bool has_item = sources[0].kind != END_NOTHING, is_paired = step_is_paired(&step);
    bool from_all = HasShared && step.from.is_multicast && !step.from.routing;
    bool to_all = HasShared && step.to.is_multicast && !step.to.routing;
    move_shape shape = from_all ? move_shape::copy : shape_of(step, operands);
    if (from_all ||
        to_all) /* the switch takes whole vectors, and the other side is a lane with room */
        bytes = packed_start(bytes);
    uint32_t longest = __reduce_max_sync(whole_warp, has_item ? bytes : 0);
    uint32_t units_per_item = (longest + (1u << unit_shift(shape)) - 1) >> unit_shift(shape);
    uint32_t units = units_per_item * (is_paired ? __popc(__ballot_sync(whole_warp, has_item)) : 1);
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < end_turns; i++)
        bits |= sources[i].bits() | sinks[i].bits();
    bits = __reduce_or_sync(whole_warp, bits);
    ticket ticket = queue.reserve(units);
    move &move = queue.moves[ticket.number % queue_length];
    uint32_t place = enter_ends<HasShared>(sources, move.from);
    enter_ends<HasShared>(sinks, move.to);
    if (has_item)
        move.bytes[place] = bytes;
    if (thread_in_warp() == 0) {
        move.units_per_item = units_per_item;
        move.divisor = step.divides ? operands.divisor : 0;
        move.op = step_op(&step, operands.op);
        move.is_paired = is_paired;
        move.from_all = from_all;
        move.to_all = to_all;
        move.bits = bits % chorale::vector_bytes;
        move.shape = shape;
        if (sums_to_float32)
            move.widens = step.scales;
    }
    queue.publish(ticket, units);
    return ticket;
}

} // namespace

#endif
