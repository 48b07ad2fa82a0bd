/* The warp that takes one step through its lanes. */
#ifndef COLLECTIVES_GPU_KERNEL_DISPATCHER_CUH
#define COLLECTIVES_GPU_KERNEL_DISPATCHER_CUH

#include "collectives/gpu/kernel/enqueue.cuh"

/* One thread's leg on one side of a step. Its lane stays open for as long as it keeps using it. */
template <bool Sends>
struct leg_end {
    leg_kind kind = LEG_NOTHING;
    uint32_t entry;
    chorale_lane lane;
    bool is_ready;

    __device__ __forceinline__ void choose(const call_args &args, const side &side, leg leg,
                                           bool skips)
    {
        bool is_open = kind == LEG_LANE && leg.entry == entry;
        kind = skips ? LEG_NOTHING : leg.kind;
        entry = leg.entry;
        is_ready = kind != LEG_LANE;
        if (kind != LEG_LANE || is_open)
            return;
        chorale_link link = args.links[entry];
        lane = chorale_lane_open(&link, &args.channels[side.channel], blockIdx.x, Sends);
    }

    __device__ __forceinline__ bool poll()
    {
        lane.sends = Sends;
        return is_ready = is_ready || chorale_lane_ready(&lane); /* S1 or R1 */
    }

    __device__ __forceinline__ terminal advance(uint64_t buffer, uint32_t bytes)
    {
        terminal terminal = {kind, chorale_address(buffer), {}};
        lane.sends = Sends;
        if (kind == LEG_LANE) {
            terminal.address = chorale_lane_slot(&lane);
            terminal.notice = chorale_lane_advance(&lane, bytes);
        }
        return terminal;
    }
};

class dispatcher
{
  public:
    __device__ __forceinline__ dispatcher(const call_args &args, const walk &way,
                                          uint32_t step_index, uint64_t earlier_calls)
        : args(args), way(way), own_step(way.plan->steps[step_index]), step_index(step_index),
          tag(signature_numbered(args.operands.signature, earlier_calls).tag)
    {
    }

    __device__ __forceinline__ void run(move_queue &queue)
    {
        bool leads = step_index == 0 && way.plan->steps[way.plan->step_count - 1].follows;
        uint32_t moves = 0;
        move_outline outline(way, own_step, {});
        for (cursor cursor = {}; !cursor_is_done(cursor, &args.tiling);) {
            /* Most steps have one move to a slice, and this warp's pace is the pipeline's. */
            if (cursor.item != outline.item)
                outline = move_outline(way, own_step, cursor);
            const stint &stint = outline.own;
            span span = stint_span(&way, &stint, cursor);
            source.choose(args, own_step.from, outline.from, span.is_skipped);
            sink.choose(args, own_step.to, outline.to, span.is_skipped);
            if (!await_lanes() ||
                (cursor.offset == 0 && !trade_signatures(queue, stint.part_bytes)))
                return;
            moves++;
            if (own_step.follows && !queue.await_lead(moves))
                return;
            ticket ticket = enqueue(
                queue, args.operands, own_step,
                source.advance(args.input + stint.input + cursor.offset, span.bytes),
                sink.advance(args.output + stint.output + cursor.offset, span.bytes), span.bytes);
            if (leads)
                queue.note_lead(moves, ticket);
            cursor_advance(&cursor, &own_step, &args.tiling, outline.items);
        }
    }

  private:
    const call_args &args;
    const walk &way;
    const step &own_step; /* registers are scarce, and a spill is slow behind an acquire */
    const uint32_t step_index;
    const uint64_t tag;
    leg_end<false> source;
    leg_end<true> sink;

    __device__ __forceinline__ chorale_signature signature() const
    {
        return {args.operands.signature.count, tag};
    }

    __device__ __forceinline__ bool await_lanes()
    {
        return warp_awaits(
            args.home, [&] { return sink.poll() & source.poll(); },
            [&] {
                return stall{2 * step_index + source.is_ready,
                             args.links[source.is_ready ? sink.entry : source.entry].peer,
                             signature()};
            });
    }

    __device__ __forceinline__ bool trade_signatures(move_queue &queue, uint64_t part_bytes)
    {
        chorale_signature mine = signature_of_part(signature(), part_bytes), theirs = mine;
        uint64_t scale = load_scale(args.operands);
        if (sink.kind == LEG_LANE)
            chorale_lane_sign(&sink.lane, mine, scale);
        if (source.kind == LEG_LANE) {
            theirs = chorale_lane_header(&source.lane)->signature;
            scale = chorale_lane_header(&source.lane)->note;
        }
        if (own_step.scales && source.kind != LEG_NOTHING)
            queue.scales[thread_in_warp()] = scale;
        return warp_agrees(args.home, theirs, mine, [&] {
            return stall{2 * step_index, args.links[source.entry].peer, mine};
        });
    }
};

/* Queues the one step of a call that goes direct. Thread p has rank p's offer. */
__device__ __forceinline__ void dispatch_direct(const call_args &args, walk way, move_queue &queue,
                                                const offer &theirs)
{
    const step own_step = *direct_step(way.plan);
    tiling coarse = args.tiling;
    coarse.slice_bytes = DIRECT_SLICE_BYTES;
    queue.scales[thread_in_warp()] = theirs.scale;
    way.tiling = &coarse;
    const move_outline outline(way, own_step, {});
    auto terminal_of = [&](leg leg, uint64_t own, uint64_t peers, cursor cursor) {
        uint64_t tile = leg.kind == LEG_LANE ? peers + outline.own.start : own;
        return terminal{leg.kind == LEG_NOTHING ? LEG_NOTHING : LEG_BUFFER,
                        chorale_address(tile + cursor.offset),
                        {}};
    };
    for (cursor cursor = {}; !cursor_is_done(cursor, &coarse);) {
        enqueue(queue, args.operands, own_step,
                terminal_of(outline.from, args.input + outline.own.input, theirs.source, cursor),
                terminal_of(outline.to, args.output + outline.own.output, theirs.sink, cursor),
                stint_span(&way, &outline.own, cursor).bytes);
        cursor_advance(&cursor, &own_step, &coarse, outline.items);
    }
}

#endif
