/* The pipeline kernel's dispatcher: the warp that waits for one step's lanes, and queues its
 * moves. */
#ifndef COLLECTIVES_GPU_KERNEL_DISPATCHER_CUH
#define COLLECTIVES_GPU_KERNEL_DISPATCHER_CUH

#include "collectives/gpu/kernel/enqueue.cuh"

namespace
{

__device__ __forceinline__ uint32_t shift_of(const pipeline_args &args, const step &step,
                                             bool sends)
{
    return sums_to_float32 ? transform_shift(&args.transform, &step, sends) : 0;
}

/* A source or sink of a step, which one thread handles. Its lane stays open while successive moves
 * use it. Without `HasShared`, the code for shared lanes is left out. */
template <bool Sends, bool HasShared>
struct thread_end {
    move_end_kind kind = END_NOTHING;
    uint32_t entry;
    shared_lane open; /* only its `lane` is used, unless is_shared() */
    bool is_ready;
    uint32_t multicast_pieces = 0; /* in this call */

    __device__ __forceinline__ bool is_shared() const { return HasShared && open.state; }

    __device__ __forceinline__ void choose(const pipeline_args &args, const side &side,
                                           move_end end, bool skips, bool is_direct)
    {
        bool is_open = kind == END_LANE && end.entry == entry;
        kind = skips ? END_NOTHING : is_direct && end.kind == END_LANE ? END_BUFFER : end.kind;
        entry = end.entry;
        is_ready = kind != END_LANE;
        if (kind != END_LANE || is_open)
            return;
        if (HasShared && args.shared_lanes.links[entry].states) {
            shared_link link = args.shared_lanes.links[entry];
            open = shared_lane_open(&args.shared_lanes, &link, side.lane_class, blockIdx.x, Sends);
            return;
        }
        chorale_link link = args.call.links[entry];
        open.lane = chorale_lane_open(&link, &args.call.lanes[side.lane_class], blockIdx.x, Sends);
        open.state = nullptr;
    }

    __device__ __forceinline__ uint32_t peer(const pipeline_args &args) const
    {
        return kind == END_LANE && is_shared() ? args.shared_lanes.links[entry].link.peer
                                               : args.call.links[entry].peer;
    }

    /* S1 or R1. Multicast slots are taken from the first on in each call, so that all ranks agree
     * on them. The first piece therefore waits until the lane is empty. */
    __device__ __forceinline__ bool poll(const side &side)
    {
        open.lane.sends = Sends;
        if (HasShared && Sends && side.is_multicast && !multicast_pieces && !is_ready &&
            !chorale_lane_is_drained(&open.lane))
            return false;
        return is_ready = is_ready || (is_shared() ? shared_lane_ready(&open, blockIdx.x)
                                                   : chorale_lane_ready(&open.lane));
    }

    /* Whether this move deals with the piece's signature. */
    __device__ __forceinline__ bool has_signature() const
    {
        return kind == END_LANE && (!is_shared() || (blockIdx.x == 0 && !open.moves));
    }

    __device__ __forceinline__ void pass_on() const
    {
        if (kind == END_LANE && is_shared())
            shared_lane_pass_on(&open);
    }

    /* Where the next piece of a multicast side lies. One member stands for a whole team, and the
     * others get NULL. */
    __device__ __forceinline__ char *take_multicast_slot(const pipeline_args &args,
                                                         const side &side)
    {
        const chorale_lane_set &lanes = args.call.lanes[side.lane_class];
        uint32_t member = entry - side.first, owner = side.routing ? member : side.self;
        uint32_t lane =
            (side.lane_class * side.count + owner) * args.multicast_workers + blockIdx.x;
        uint64_t slot = lane * lanes.depth + (multicast_pieces++ & (lanes.depth - 1));
        char *slots = side.routing ? args.own_slots : args.all_slots;
        return side.routing || member == 0 ? slots + slot * lanes.slot_bytes : nullptr;
    }

    /* `at` is the cursor of this thread's own item. */
    __device__ __forceinline__ resolved_end advance(const pipeline_args &args,
                                                    const plan_iter &iter, const step &step,
                                                    const tile_range &tile, cursor at,
                                                    uint64_t buffer, uint32_t bytes)
    {
        resolved_end end = {kind, chorale_address(buffer), {}, nullptr};
        open.lane.sends = Sends;
        if (kind == END_LANE && is_shared()) {
            slice_span span = tile_span(&iter, &tile, at);
            span = {span.start >> shift_of(args, step, Sends),
                    span.bytes >> shift_of(args, step, Sends)};
            end.address = shared_lane_slice(&open, span);
            end.shared_lane = open.state;
            end.notice = shared_lane_advance(
                &open, blockIdx.x, span,
                side_ends_piece(&step, Sends ? &step.to : &step.from, iter.tiling, at, open.moves));
        } else if (kind == END_LANE) {
            const side &side = Sends ? step.to : step.from;
            end.address = HasShared && side.is_multicast ? take_multicast_slot(args, side)
                                                         : chorale_lane_slot(&open.lane);
            end.notice = chorale_lane_advance(&open.lane, bytes);
        }
        return end;
    }
};

/* `peers` is by rank within the node, and NULL unless a call with several nodes goes direct. */
template <bool HasShared>
class dispatcher
{
  public:
    __device__ __forceinline__ dispatcher(const pipeline_args &args, const plan_iter &iter,
                                          uint32_t step_index, uint64_t earlier_calls,
                                          const buffer_addresses *peers)
        : args(args), iter(iter), own_step(iter.plan->steps[step_index]), peers(peers),
          step_index(step_index),
          tag(signature_numbered(args.call.operands.signature, earlier_calls).tag)
    {
    }

    /* Returns false if the call is abandoned. */
    __device__ __forceinline__ bool run(move_queue &queue)
    {
        const call_args &call = args.call;
        bool leads = step_index == 0 && iter.plan->steps[iter.plan->step_count - 1].follows;
        uint32_t items_done = 0;
        thread_move own_move(iter, own_step, {});
        for (cursor cursor = {}; !cursor_is_done(cursor, iter.tiling);) {
            /* Most steps have one move to a slice, and this warp's pace is the pipeline's. */
            if (cursor.item != own_move.item)
                own_move = thread_move(iter, own_step, cursor);
            const tile_range &tile = own_move.own;
            slice_range slice = tile_slice(&iter, &tile, cursor);
#pragma unroll
            for (int i = 0; i < end_turns; i++) {
                sources[i].choose(args, own_step.from, own_move.from[i], slice.is_skipped,
                                  reads_peers());
                sinks[i].choose(args, own_step.to, own_move.to[i], slice.is_skipped,
                                writes_peers());
            }
            if (!await_lanes(queue) || (cursor.offset == 0 && !exchange_signatures(queue, tile)))
                return false;
#pragma unroll
            for (int i = 0; i < end_turns; i++) {
                sources[i].pass_on();
                sinks[i].pass_on();
            }
            items_done += own_move.items;
            if (own_step.follows && !queue.await_lead(items_done))
                return false;
            const ::cursor at = {cursor.offset,
                                 cursor.item + (own_move.items > 1 ? thread_in_warp() : 0)};
            const uint32_t bytes = slice.bytes >> shift_of(args, own_step, true);
            resolved_end from[end_turns], to[end_turns];
#pragma unroll
            for (int i = 0; i < end_turns; i++) {
                from[i] =
                    sources[i].advance(args, iter, own_step, tile, at,
                                       input(warp_index(i)) + ((tile.input + cursor.offset) >>
                                                               shift_of(args, own_step, false)),
                                       bytes);
                to[i] =
                    sinks[i].advance(args, iter, own_step, tile, at,
                                     output(warp_index(i)) + tile.output + cursor.offset, bytes);
            }
            ticket ticket = enqueue<HasShared>(queue, call.operands, own_step, from, to, bytes);
            if (leads)
                queue.publish_lead(items_done, ticket);
            cursor_advance(&cursor, &own_step, iter.tiling, own_move.items);
        }
        return true;
    }

  private:
    const pipeline_args &args;
    const plan_iter &iter;
    const step &own_step; /* registers are scarce, and a spill is slow behind an acquire */
    const buffer_addresses *const peers;
    const uint32_t step_index;
    const uint64_t tag;
    thread_end<false, HasShared> sources[end_turns];
    thread_end<true, HasShared> sinks[end_turns];

    __device__ __forceinline__ chorale_signature signature() const
    {
        return {args.call.operands.signature.count, tag};
    }

    __device__ __forceinline__ bool reads_peers() const
    {
        return HasShared && peers && args.plan.scatters_input && step_index == 1;
    }

    __device__ __forceinline__ bool writes_peers() const
    {
        return HasShared && peers && args.plan.gathers_output &&
               step_index + 2 == args.plan.step_count;
    }

    __device__ __forceinline__ bool is_earlier() const
    {
        return moves_rows && iter.extents == args.earlier.extents;
    }

    __device__ __forceinline__ uint64_t input(uint32_t member) const
    {
        if (is_earlier())
            return args.earlier.input;
        return reads_peers() && member != args.call.rank ? peers[member].source : args.call.input;
    }

    __device__ __forceinline__ uint64_t output(uint32_t member) const
    {
        if (is_earlier())
            return args.earlier.output;
        return writes_peers() && member != args.call.rank ? peers[member].sink : args.call.output;
    }

    /* Returns false if the call is abandoned. */
    __device__ __forceinline__ bool await_lanes(move_queue &queue)
    {
        auto describe = [&] {
            stall late = {0, 0, signature()};
#pragma unroll
            for (const auto &sink : sinks)
                if (!sink.is_ready)
                    late = {2 * step_index + 1, sink.peer(args), signature()};
#pragma unroll
            for (const auto &source : sources)
                if (!source.is_ready)
                    late = {2 * step_index, source.peer(args), signature()};
            return late;
        };
        for (spin_timeout timeout;;) {
            bool is_ready = true;
#pragma unroll
            for (int i = 0; i < end_turns; i++)
                is_ready &= sinks[i].poll(own_step.to) & sources[i].poll(own_step.from);
            if (__all_sync(whole_warp, is_ready))
                return true;
            if (!is_ready && timeout.should_abort(args.call.state, describe))
                queue.abandon(describe().peer);
            if (__any_sync(whole_warp, ptx::shared_load_acquire(&queue.abandoned_for)))
                return false;
        }
    }

    __device__ __forceinline__ bool exchange_signatures(move_queue &queue, const tile_range &tile)
    {
        const chorale_signature mine = signature_of_part(signature(), tile.part_bytes);
        const uint64_t own_scale = load_scale(args.call.operands);
        bool differs = false;
#pragma unroll
        for (int i = 0; i < end_turns; i++) {
            const auto &source = sources[i];
            chorale_signature theirs = mine;
            uint64_t scale = own_scale;
            if (sinks[i].has_signature())
                chorale_lane_sign(&sinks[i].open.lane, mine, scale);
            if (source.has_signature())
                theirs = chorale_lane_header(&source.open.lane)->signature;
            if (source.kind == END_LANE &&
                step_op(&own_step, args.call.operands.op) == OP_PREMUL_SUM)
                scale = chorale_lane_header(&source.open.lane)->note;
            if (reads_peers())
                scale = peers[warp_index(i)].scale;
            if (own_step.scales && source.kind != END_NOTHING && !tile.is_missing)
                queue.scales[warp_index(i)] = scale;
            if (!chorale_signature_equal(mine, theirs)) {
                differs = true;
                report_mismatch(args.call.state, {0, source.peer(args), mine}, theirs);
                queue.abandon(source.peer(args));
            }
        }
        return !__any_sync(whole_warp, differs);
    }
};

/* Queues the one step of a call that goes direct on one node. `peers` is by rank. */
__device__ __forceinline__ void dispatch_direct(const call_args &args, plan_iter iter,
                                                move_queue &queue, const buffer_addresses *peers)
{
    const step own_step = *direct_step(iter.plan);
    tiling coarse = args.tiling;
    coarse.slice_bytes = DIRECT_SLICE_BYTES;
#pragma unroll
    for (int i = 0; i < end_turns; i++)
        queue.scales[warp_index(i)] = peers[warp_index(i)].scale;
    iter.tiling = &coarse;
    thread_move own_move(iter, own_step, {});
    for (cursor cursor = {}; !cursor_is_done(cursor, &coarse);) {
        if (end_turns > 1 && cursor.item != own_move.item)
            own_move = thread_move(iter, own_step, cursor);
        auto resolve = [&](move_end end, uint64_t own, uint64_t theirs) {
            uint64_t tile = end.kind == END_LANE ? theirs + own_move.own.start : own;
            return resolved_end{end.kind == END_NOTHING ? END_NOTHING : END_BUFFER,
                                chorale_address(tile + cursor.offset),
                                {},
                                nullptr};
        };
        resolved_end from[end_turns], to[end_turns];
#pragma unroll
        for (int i = 0; i < end_turns; i++) {
            auto peer_of = [&](move_end end) { return peers + (end.kind == END_LANE) * end.entry; };
            from[i] = resolve(own_move.from[i], args.input + own_move.own.input,
                              peer_of(own_move.from[i])->source);
            to[i] = resolve(own_move.to[i], args.output + own_move.own.output,
                            peer_of(own_move.to[i])->sink);
        }
        enqueue<false>(queue, args.operands, own_step, from, to,
                       tile_slice(&iter, &own_move.own, cursor).bytes);
        cursor_advance(&cursor, &own_step, &coarse, own_move.items);
    }
}

} // namespace

#endif
