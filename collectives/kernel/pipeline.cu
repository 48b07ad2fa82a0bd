/* Runs a plan through lanes, which wins once bytes matter more than latency.
 *
 * Slots are small, so that they stay in the L2 cache, and a fence or a poll would then take as long
 * as filling one. So the warps that move data do neither. Each step has a dispatcher warp, which
 * waits for its lanes and queues moves. One signaller warp tells the peers what has finished, with
 * one fence for many moves. All other warps are movers. */
#include "collectives/kernel/mover.cuh"

static_assert(MAX_FAN <= warp_size, "a dispatcher has a thread for each leg");
static_assert(MAX_STEPS + 1 < PIPELINE_THREADS / warp_size, "some warps are left to move data");

namespace
{

/* One thread's leg on one side of a step. Its lane stays open from move to move. */
template <bool Sends>
struct leg_end {
    leg_kind kind;
    uint32_t entry = UINT32_MAX, peer;
    chorale_lane lane;
    bool is_ready;

    __device__ __forceinline__ void choose(const pipeline_args &args, const side &side,
                                           cursor cursor, uint32_t items, bool skips)
    {
        uint32_t index = move_queue::lane();
        leg leg = side_leg(&side, cursor, index);
        kind = index < side_leg_count(&side, items) && !skips ? leg.kind : LEG_NOTHING;
        is_ready = kind != LEG_LANE;
        if (kind != LEG_LANE || leg.entry == entry)
            return;
        entry = leg.entry;
        chorale_link link = args.links[entry];
        peer = link.peer;
        lane = chorale_lane_open(&link, &args.channels[side.channel], blockIdx.x, Sends);
    }

    __device__ __forceinline__ bool poll()
    {
        lane.sends = Sends;
        return is_ready = is_ready || chorale_lane_ready(&lane); /* S1 or R1 */
    }

    __device__ __forceinline__ bool is_aligned(const char *buffer) const
    {
        return kind != LEG_BUFFER || chorale::is_aligned(buffer, chorale::vector_bytes);
    }

    /* Closes up the gaps that legs of nothing leave, and returns this one's place. */
    __device__ __forceinline__ uint32_t enter(move_side &side, const char *buffer, uint32_t bytes)
    {
        uint32_t index = move_queue::lane();
        uint32_t present = __ballot_sync(whole_warp, kind != LEG_NOTHING);
        uint32_t place = __popc(present & ((1u << index) - 1));
        uint32_t buffers = __reduce_or_sync(whole_warp, (kind == LEG_BUFFER) << place);
        uint32_t lanes = __ballot_sync(whole_warp, kind == LEG_LANE);
        lane.sends = Sends;
        if (kind != LEG_NOTHING)
            side.addresses[place] =
                kind == LEG_LANE ? chorale_lane_slot(&lane) : const_cast<char *>(buffer);
        if (kind == LEG_LANE)
            side.notices[index] = chorale_lane_advance(&lane, bytes);
        if (index == 0) {
            side.count = __popc(present);
            side.buffers = buffers;
            side.lanes = lanes;
        }
        return place;
    }
};

class dispatcher
{
  public:
    __device__ __forceinline__ dispatcher(const pipeline_args &args, uint32_t step_index,
                                          uint64_t earlier_calls)
        : args(args), own_step(args.plan.steps[step_index]), step_index(step_index),
          signature(signature_numbered(args.operands.signature, earlier_calls))
    {
    }

    __device__ __forceinline__ void run(move_queue &queue)
    {
        for (cursor cursor = {}; !cursor_is_done(cursor, &args.tiling);) {
            uint32_t items = move_items(&own_step, cursor, warp_size);
            uint32_t index = step_is_paired(&own_step) ? move_queue::lane() : 0;
            bool skips = move_skips(&own_step, cursor, index);
            source.choose(args, own_step.from, cursor, items, skips);
            sink.choose(args, own_step.to, cursor, items, skips);
            span span = move_span(&args.plan, &own_step, &args.tiling, blockIdx.x, cursor, index);
            if (!await_lanes() || (cursor.offset == 0 && !trade_signatures()))
                return;
            enqueue(queue, span);
            cursor_advance(&cursor, &own_step, &args.tiling, items);
        }
    }

  private:
    const pipeline_args &args;
    const step own_step;
    const uint32_t step_index;
    const chorale_signature signature;
    leg_end<false> source;
    leg_end<true> sink;

    __device__ __forceinline__ bool await_lanes()
    {
        for (patience patience;;) {
            bool has_room = sink.poll(), has_data = source.poll();
            if (__all_sync(whole_warp, has_room && has_data))
                return true;
            bool gives_up = !(has_room && has_data) && patience.runs_out(args.home, [&] {
                return stall{2 * step_index + has_data, has_data ? sink.peer : source.peer,
                             signature};
            });
            if (__any_sync(whole_warp, gives_up))
                return false;
        }
    }

    __device__ __forceinline__ bool trade_signatures()
    {
        if (sink.kind == LEG_LANE)
            chorale_lane_header(&sink.lane)->signature = signature;
        chorale_signature theirs = signature;
        if (source.kind == LEG_LANE)
            theirs = chorale_lane_header(&source.lane)->signature;
        bool differs = !chorale_signature_equal(signature, theirs);
        if (differs)
            hold_on_mismatch(args.home, {2 * step_index, source.peer, signature}, theirs);
        return !__any_sync(whole_warp, differs);
    }

    __device__ __forceinline__ void enqueue(move_queue &queue, span span)
    {
        bool has_item = source.kind != LEG_NOTHING;
        bool is_paired = step_is_paired(&own_step);
        uint32_t longest = __reduce_max_sync(whole_warp, has_item ? span.bytes : 0);
        uint32_t units_per_item = own_step.folds
                                      ? (longest + unit_bytes(true) - 1) / unit_bytes(true)
                                      : (longest + unit_bytes(false) - 1) / unit_bytes(false);
        uint32_t units =
            units_per_item * (is_paired ? __popc(__ballot_sync(whole_warp, has_item)) : 1);
        const char *input = args.operands.input + span.offset;
        const char *output = args.operands.output + span.offset;
        bool is_aligned =
            __all_sync(whole_warp, source.is_aligned(input) && sink.is_aligned(output));
        ticket ticket = queue.reserve(units);
        move &move = queue.moves[ticket.number % queue_length];
        uint32_t place = source.enter(move.from, input, span.bytes);
        sink.enter(move.to, output, span.bytes);
        if (has_item)
            move.bytes[place] = span.bytes;
        if (move_queue::lane() == 0) {
            move.units_per_item = units_per_item;
            move.divisor = own_step.divides ? args.operands.divisor : 0;
            move.is_paired = is_paired;
            move.folds = own_step.folds;
            move.is_aligned = is_aligned;
        }
        queue.publish(ticket, units);
    }
};

__device__ __forceinline__ void send_notices(const pipeline_args &args, const move_side &side)
{
    if (side.lanes >> move_queue::lane() & 1)
        chorale_notice_send(&args.fifo, side.notices[move_queue::lane()]);
}

__device__ __forceinline__ void run_signaller(const pipeline_args &args, move_queue &queue)
{
    uint32_t next = 0;
    while (uint32_t count = queue.await_finished(args.plan.step_count, next)) {
        chorale_semaphore_fence(); /* S2 and R2 */
#pragma unroll 1
        for (uint32_t end = next + count; next != end; next++) {
            send_notices(args, queue.moves[next % queue_length].to);
            send_notices(args, queue.moves[next % queue_length].from);
            __syncwarp(); /* a lane may pass between threads, and its counters must not go back */
        }
        queue.retire(count);
    }
}

} // namespace

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS, 1)
    chorale_pipeline(const __grid_constant__ pipeline_args args)
{
    __shared__ move_queue queue;
    uint32_t warp = threadIdx.x / warp_size, steps = args.plan.step_count;
    queue.reset();
    __syncthreads();
    if (warp > steps) {
        run_mover(args, queue);
        return;
    }
    worker_state state = load_worker_state(args.home);
    if (warp < steps) {
        if (!__any_sync(whole_warp, state.dead))
            dispatcher(args, warp, state.calls).run(queue);
        queue.close_dispatcher();
        return;
    }
    run_signaller(args, queue);
    if (move_queue::lane() == 0)
        args.home.workers[blockIdx.x].calls = state.calls + 1;
}
