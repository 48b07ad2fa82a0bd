/* The warp that takes one step through its lanes. */
#ifndef COLLECTIVES_KERNEL_DISPATCHER_CUH
#define COLLECTIVES_KERNEL_DISPATCHER_CUH

#include "collectives/kernel/enqueue.cuh"

/* One thread's leg on one side of a step. Its lane stays open for as long as it keeps using it. */
template <bool Sends>
struct leg_end {
    leg_kind kind = LEG_NOTHING;
    uint32_t entry, peer;
    chorale_lane lane;
    bool is_ready;

    __device__ __forceinline__ void choose(const pipeline_args &args, const side &side, leg leg)
    {
        bool is_open = kind == LEG_LANE && leg.entry == entry;
        kind = leg.kind;
        entry = leg.entry;
        is_ready = kind != LEG_LANE;
        if (kind != LEG_LANE || is_open)
            return;
        chorale_link link = args.links[entry];
        peer = link.peer;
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
    __device__ __forceinline__ dispatcher(const pipeline_args &args, const walk &way,
                                          uint32_t step_index, uint64_t earlier_calls)
        : args(args), way(way), own_step(args.plan.steps[step_index]), step_index(step_index),
          signature(signature_numbered(args.operands.signature, earlier_calls)),
          scale(load_scale(args.operands))
    {
    }

    __device__ __forceinline__ void run(move_queue &queue)
    {
        bool leads = step_index == 0 && args.plan.steps[args.plan.step_count - 1].follows;
        uint32_t moves = 0;
        for (cursor cursor = {}; !cursor_is_done(cursor, &args.tiling);) {
            uint32_t items = move_items(&own_step, cursor, warp_size);
            move_outline outline(way, own_step, cursor, items);
            const span &span = outline.own;
            source.choose(args, own_step.from, outline.from);
            sink.choose(args, own_step.to, outline.to);
            if (!await_lanes() || (cursor.offset == 0 && !trade_signatures(queue, span.part)))
                return;
            moves++;
            if (own_step.follows && !queue.await_lead(moves))
                return;
            ticket ticket = enqueue(
                queue, args.operands, own_step,
                source.advance(args.input + span.part.input + span.start, span.bytes),
                sink.advance(args.output + span.part.output + span.start, span.bytes), span.bytes);
            if (leads)
                queue.note_lead(moves, ticket);
            cursor_advance(&cursor, &own_step, &args.tiling, items);
        }
    }

  private:
    const pipeline_args &args;
    const walk &way;
    const step own_step;
    const uint32_t step_index;
    const chorale_signature signature;
    const uint64_t scale;
    leg_end<false> source;
    leg_end<true> sink;

    __device__ __forceinline__ bool await_lanes()
    {
        return warp_awaits(
            args.home, [&] { return sink.poll() & source.poll(); },
            [&] {
                return stall{2 * step_index + source.is_ready,
                             source.is_ready ? sink.peer : source.peer, signature};
            });
    }

    __device__ __forceinline__ bool trade_signatures(move_queue &queue, const part &part)
    {
        chorale_signature mine = signature_of_part(signature, part.bytes), theirs = mine;
        uint64_t their_scale = scale;
        if (sink.kind == LEG_LANE) {
            chorale_lane_header(&sink.lane)->signature = mine;
            chorale_lane_header(&sink.lane)->note = scale;
        }
        if (source.kind == LEG_LANE) {
            theirs = chorale_lane_header(&source.lane)->signature;
            their_scale = chorale_lane_header(&source.lane)->note;
        }
        if (own_step.scales && source.kind != LEG_NOTHING)
            queue.scales[move_queue::lane()] = their_scale;
        bool differs = !chorale_signature_equal(mine, theirs);
        if (differs)
            hold_on_mismatch(args.home, {2 * step_index, source.peer, mine}, theirs);
        return !__any_sync(whole_warp, differs);
    }
};

#endif
