/* Runs a plan as packets, which wins while latency matters more than bytes. Each thread carries
 * units of 8 bytes through every phase. The block's last warp trades signatures with the peers in
 * the meantime, and nothing received is stored until it has found them equal.
 *
 * Whole warps send, padding where the message has ended, so that only loads from and stores to the
 * user's buffers need bounds. */
#include "collectives/kernel/accumulator.cuh"
#include "collectives/kernel/packet_operands.cuh"
#include "collectives/kernel/watch.cuh"

namespace
{

constexpr uint32_t pair_bytes = sizeof(chorale_packet_pair);
constexpr uint32_t first_payload_pair = CHORALE_LINE_BYTES / pair_bytes;

/* The communicator has more than half of `Ranks` ranks, and at most that many. */
template <int Ranks>
class packet_call
{
  public:
    __device__ __forceinline__ explicit packet_call(const packet_args &args)
        : args(args), state(load_worker_state(args.home)), threads(blockDim.x - warp_size)
    {
    }

    __device__ __forceinline__ void run()
    {
        if (threadIdx.x >= threads) {
            trade_signatures();
        } else {
            scatter();
            if (args.phases.folds)
                fold();
            if (args.phases.gathers)
                gather();
        }
        if (chorale_packet_scrub_is_due(state.packet_calls))
            scrub();
    }

  private:
    const packet_args &args;
    const worker_state state;
    const uint32_t threads;
    uint32_t admitted = false, gave_up = false;

    __device__ __forceinline__ bool is_alive() const { return !(state.dead | gave_up); }
    __device__ __forceinline__ bool is_peer(uint32_t p) const { return args.peers >> p & 1; }
    __device__ __forceinline__ uint32_t flag() const
    {
        return chorale_packet_flag(state.packet_calls);
    }

    __device__ __forceinline__ chorale_packet_pair *pair_at(char *box, uint32_t index) const
    {
        uint32_t half = 2 * blockIdx.x + state.packet_calls % 2;
        return reinterpret_cast<chorale_packet_pair *>(
            box + (half * args.half_bytes + index * pair_bytes));
    }

    __device__ __forceinline__ unit_set units_at(uint32_t unit, uint32_t first, uint32_t stride = 0,
                                                 uint32_t mask = 1) const
    {
        return {first, stride, blockIdx.x * args.tile_bytes + unit * PACKET_UNIT_BYTES,
                unit * PACKET_UNIT_BYTES < args.tile_bytes ? mask : 0};
    }

    __device__ __forceinline__ chorale_signature signature() const
    {
        return signature_numbered(args.operands.signature, state.calls);
    }

    /* The block's one barrier, which every warp passes once. Returns whether it may go on. */
    __device__ __forceinline__ bool admit()
    {
        gave_up = __any_sync(whole_warp, !is_alive());
        if (!admitted) {
            gave_up = __syncthreads_or(gave_up);
            /* No sooner, or its blocks could take the room that a peer on this GPU still needs. */
            ptx::let_next_kernel_start();
        }
        admitted = true;
        return !gave_up;
    }

    template <int N>
    __device__ __forceinline__ void send(uint32_t index, const uint2 (&values)[N])
    {
#pragma unroll
        for (int p = 0; p < Ranks; p++)
            if (is_peer(p))
                chorale_packet_send(pair_at(args.boxes[p].out, index), values[p % N], flag());
    }

    /* Waits for pair `index` from every peer, polling them all at once. Other ranks give `own`. */
    __device__ __forceinline__ void collect(uint32_t index, uint2 own, uint2 (&values)[Ranks])
    {
        chorale_packet_pair pairs[Ranks] = {};
        for (patience patience; is_alive();) {
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                if (is_peer(p))
                    pairs[p] = chorale_packet_peek(pair_at(args.boxes[p].in, index));
            uint32_t missing = args.peers;
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                missing &= ~(chorale_packet_has_arrived(pairs[p], flag()) << p);
            if (!missing)
                break;
            gave_up = patience.runs_out(args.home, [&] {
                return stall{1, static_cast<uint32_t>(__ffs(missing) - 1), signature()};
            });
        }
#pragma unroll
        for (int p = 0; p < Ranks; p++) {
            uint2 payload = chorale_packet_payload(pairs[p]);
            values[p] = make_uint2(is_peer(p) ? payload.x : own.x, is_peer(p) ? payload.y : own.y);
        }
    }

    __device__ __forceinline__ void check_signature_of(uint32_t p)
    {
        auto split = [](uint64_t word) { return make_uint2(word, word >> 32); };
        auto join = [](uint2 halves) { return uint64_t{halves.y} << 32 | halves.x; };
        stall mine = {0, p, signature()};
        chorale_packet_pair *out = pair_at(args.boxes[p].out, 0),
                            *in = pair_at(args.boxes[p].in, 0);
        chorale_packet_send(out, split(mine.call.count), flag());
        chorale_packet_send(out + 1, split(mine.call.tag), flag());
        for (patience patience; !gave_up;) {
            chorale_packet_pair count = chorale_packet_peek(in), tag = chorale_packet_peek(in + 1);
            if (!chorale_packet_has_arrived(count, flag()) ||
                !chorale_packet_has_arrived(tag, flag())) {
                gave_up = patience.runs_out(args.home, [&] { return mine; });
                continue;
            }
            chorale_signature theirs = {join(chorale_packet_payload(count)),
                                        join(chorale_packet_payload(tag))};
            if (chorale_signature_equal(mine.call, theirs))
                return;
            hold_on_mismatch(args.home, mine, theirs);
            gave_up = true;
        }
    }

    __device__ __forceinline__ void trade_signatures()
    {
        uint32_t p = threadIdx.x - threads;
        if (is_peer(p) && is_alive())
            check_signature_of(p);
        /* Past the barrier, every thread has read the counters. */
        if (admit() && p == 0) {
            args.home.workers[blockIdx.x].calls = state.calls + 1;
            args.home.workers[blockIdx.x].packet_calls = state.packet_calls + 1;
        }
    }

    /* Scatters `N` different units in each round. The first loads stand before the loop, so that
     * they overlap with that of the state. */
    template <int N>
    __device__ __forceinline__ void scatter(uint32_t mask)
    {
        auto units = [&](uint32_t unit) {
            return units_at(unit, args.phases.scatter_offset, args.phases.scatter_stride, mask);
        };
        uint2 values[N];
        uint32_t unit = threadIdx.x;
        units(unit).load(args, values);
        while (is_alive()) {
            send(first_payload_pair + unit, values);
            if (N == 1 && args.phases.keeps_own)
                units(unit).store(args, values);
            if ((unit += threads) >= args.units)
                break;
            units(unit).load(args, values);
        }
    }

    __device__ __forceinline__ void scatter()
    {
        if (args.phases.scatter_stride)
            scatter<Ranks>(args.peers);
        else
            scatter<1>(1);
    }

    __device__ __forceinline__ void reduce(const uint2 (&values)[Ranks], uint2 &result) const
    {
        with_format(args.operands.type, [&](auto format) {
            accumulator<decltype(format), uint2> total;
            total.start(values[0]);
            with_op(args.operands.op, [&](uint32_t op) {
#pragma unroll
                for (int p = 1; p < Ranks; p++)
                    if (p <= Ranks / 2 || p < args.size)
                        total.add(op, values[p]);
            });
            total.finish(args.operands.divisor, result);
        });
    }

    __device__ __forceinline__ void fold()
    {
        for (uint32_t unit = threadIdx.x; unit < args.units; unit += threads) {
            unit_set own_unit = units_at(unit, args.phases.fold_offset);
            uint2 own[1], values[Ranks];
            own_unit.load(args, own);
            collect(first_payload_pair + unit, own[0], values);
            if (!admit())
                return;
            reduce(values, own[0]);
            if (args.phases.shares)
                send(first_payload_pair + args.units + unit, own);
            own_unit.store(args, own);
        }
    }

    __device__ __forceinline__ void gather()
    {
        uint32_t first_pair = first_payload_pair + (args.phases.shares ? args.units : 0);
        for (uint32_t unit = threadIdx.x; unit < args.units; unit += threads) {
            uint2 values[Ranks];
            collect(first_pair + unit, uint2(), values);
            if (!admit())
                return;
            units_at(unit, 0, args.part_bytes, args.peers).store(args, values);
        }
    }

    __device__ __forceinline__ void scrub()
    {
        __syncthreads();
#pragma unroll 1
        for (uint32_t p = 0; p < args.size; p++)
#pragma unroll 1
            for (uint32_t i = threadIdx.x; is_peer(p) && i < args.half_bytes / pair_bytes;
                 i += blockDim.x)
                chorale_packet_send(pair_at(args.boxes[p].in, i), uint2(), 0);
        ptx::fence(); /* before the next call lets a peer write here again */
    }
};

} // namespace

#define PACKET_KERNEL(ranks) \
    extern "C" __global__ void __launch_bounds__(PACKET_DATA_THREADS + warp_size, 1) \
        chorale_packets_##ranks(const __grid_constant__ packet_args args) \
    { \
        packet_call<ranks>(args).run(); \
    }

PACKET_KERNEL(2)
PACKET_KERNEL(4)
PACKET_KERNEL(8)
