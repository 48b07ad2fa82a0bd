/* Runs a plan as packets, which wins while latency matters more than bytes. Each thread carries
 * units of 8 bytes through every phase. The block's last warp trades signatures with the peers in
 * the meantime, and nothing received is stored until it has found them equal. */
#include "collectives/kernel/accumulator.cuh"
#include "collectives/kernel/args.h"
#include "collectives/kernel/watch.cuh"

namespace
{

constexpr uint32_t unit_bytes = PACKET_UNIT_BYTES;
constexpr uint32_t first_payload_pair = CHORALE_LINE_BYTES / sizeof(chorale_packet_pair);

__device__ __forceinline__ uint2 load_unit(const char *from, int valid)
{
    if (valid == unit_bytes && chorale::is_aligned(from, unit_bytes))
        return __ldcg(reinterpret_cast<const uint2 *>(from));
    uint4 value = valid > 0 ? chorale::load_ragged(from, valid) : uint4();
    return make_uint2(value.x, value.y);
}

__device__ __forceinline__ void store_unit(char *to, int valid, uint2 value)
{
    if (valid == unit_bytes && chorale::is_aligned(to, unit_bytes))
        __stcg(reinterpret_cast<uint2 *>(to), value);
    else if (valid > 0)
        chorale::store_ragged(to, valid, make_uint4(value.x, value.y, 0, 0));
}

/* The communicator has at most `Ranks` ranks. */
template <int Ranks>
class packet_call
{
  public:
    __device__ __forceinline__ explicit packet_call(const packet_args &args)
        : args(args), state(load_worker_state(args.home)), threads(blockDim.x - warp_size),
          units(args.tile_bytes / unit_bytes)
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
    const uint32_t threads, units;
    bool admitted = false, gave_up = false;

    __device__ __forceinline__ bool is_alive() const
    {
        return !state.dead && !gave_up;
    }
    __device__ __forceinline__ bool is_peer(uint32_t p) const
    {
        return p < args.size && p != args.rank;
    }
    __device__ __forceinline__ uint32_t flag() const
    {
        return chorale_packet_flag(state.packet_calls);
    }

    __device__ __forceinline__ chorale_packet_pair *pair_at(char *box, uint32_t index) const
    {
        uint32_t half = 2 * blockIdx.x + state.packet_calls % 2;
        return reinterpret_cast<chorale_packet_pair *>(
            box + (half * args.half_bytes + index * uint32_t{sizeof(chorale_packet_pair)}));
    }

    __device__ __forceinline__ uint32_t offset_of(uint32_t part_offset, uint32_t unit) const
    {
        return part_offset + blockIdx.x * args.tile_bytes + unit * unit_bytes;
    }

    /* The unit's bytes that lie within its tile, its part and the message; 0 or less if none. */
    __device__ __forceinline__ int valid_bytes(uint32_t part_offset, uint32_t unit) const
    {
        int end = min(part_offset + args.part_bytes, args.message_bytes);
        return unit < units ? min(end - static_cast<int>(offset_of(part_offset, unit)),
                                  static_cast<int>(unit_bytes))
                            : 0;
    }

    __device__ __forceinline__ uint2 load_input(uint32_t part_offset, uint32_t unit) const
    {
        return load_unit(args.operands.input + offset_of(part_offset, unit),
                         valid_bytes(part_offset, unit));
    }

    __device__ __forceinline__ void store_output(uint32_t part_offset, uint32_t unit,
                                                 uint2 value) const
    {
        store_unit(args.operands.output + offset_of(part_offset, unit),
                   valid_bytes(part_offset, unit), value);
    }

    __device__ __forceinline__ chorale_signature signature() const
    {
        return signature_numbered(args.operands.signature, state.calls);
    }

    /* The block's one barrier, which every thread passes once. */
    __device__ __forceinline__ bool admit()
    {
        if (!admitted)
            gave_up = __syncthreads_or(!is_alive());
        admitted = true;
        return __all_sync(whole_warp, !gave_up);
    }

    /* Waits for pair `index` from each peer whose bit is set, polling them all at once. */
    __device__ __forceinline__ void collect(uint32_t index, uint32_t wanted, uint2 (&values)[Ranks])
    {
        for (patience patience; wanted && is_alive();) {
            chorale_packet_pair pairs[Ranks];
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                if (wanted >> p & 1)
                    pairs[p] = chorale_packet_peek(pair_at(args.boxes[p].in, index));
#pragma unroll
            for (int p = 0; p < Ranks; p++) {
                if (wanted >> p & 1 && chorale_packet_has_arrived(pairs[p], flag())) {
                    values[p] = chorale_packet_payload(pairs[p]);
                    wanted &= ~(1u << p);
                }
            }
            gave_up = wanted && patience.runs_out(args.home, [&] {
                return stall{1, static_cast<uint32_t>(__ffs(wanted) - 1), signature()};
            });
        }
    }

    __device__ __forceinline__ void send(uint32_t p, uint32_t index, uint2 value) const
    {
        chorale_packet_send(pair_at(args.boxes[p].out, index), value, flag());
    }

    __device__ __forceinline__ void check_signature_of(uint32_t p)
    {
        auto split = [](uint64_t word) { return make_uint2(word, word >> 32); };
        auto join = [](uint2 halves) { return uint64_t{halves.y} << 32 | halves.x; };
        stall mine = {0, p, signature()};
        send(p, 0, split(mine.call.count));
        send(p, 1, split(mine.call.tag));
        for (patience patience; !gave_up;) {
            chorale_packet_pair count = chorale_packet_peek(pair_at(args.boxes[p].in, 0));
            chorale_packet_pair tag = chorale_packet_peek(pair_at(args.boxes[p].in, 1));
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
        __syncwarp();
        /* Past the barrier, every thread has read the counters. */
        if (admit() && p == 0) {
            args.home.workers[blockIdx.x].calls = state.calls + 1;
            args.home.workers[blockIdx.x].packet_calls = state.packet_calls + 1;
        }
    }

    __device__ __forceinline__ uint32_t scattered_part(uint32_t p) const
    {
        return args.phases.scatter_offset + p * args.phases.scatter_stride;
    }

    __device__ __forceinline__ void load_scattered(uint32_t unit, uint2 (&values)[Ranks]) const
    {
        if (!args.phases.scatter_stride) {
            uint2 value = load_input(args.phases.scatter_offset, unit);
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                values[p] = value;
            return;
        }
#pragma unroll
        for (int p = 0; p < Ranks; p++)
            if (is_peer(p))
                values[p] = load_input(scattered_part(p), unit);
    }

    /* The first loads stand before the loop, so that they overlap with that of the state. */
    __device__ __forceinline__ void scatter()
    {
        uint2 values[Ranks];
        uint32_t unit = threadIdx.x;
        load_scattered(unit, values);
        while (is_alive()) {
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                if (is_peer(p) && valid_bytes(scattered_part(p), unit) > 0)
                    send(p, first_payload_pair + unit, values[p]);
            if (args.phases.keeps_own)
                store_output(args.phases.scatter_offset, unit, values[0]);
            if ((unit += threads) >= units)
                break;
            load_scattered(unit, values);
        }
    }

    __device__ __forceinline__ uint2 reduce(uint2 own, const uint2 (&values)[Ranks]) const
    {
        uint2 result;
        with_format(args.operands.type, [&](auto format) {
            accumulator<decltype(format), uint2> total;
            total.start(args.rank == 0 ? own : values[0]);
#pragma unroll
            for (int p = 1; p < Ranks; p++)
                if (p < args.size)
                    total.add(args.operands.op, args.rank == p ? own : values[p]);
            total.finish(args.operands.divisor, result);
        });
        return result;
    }

    /* Here and in gather(), whole warps stay in the loop, for the sake of admit(). */
    __device__ __forceinline__ void fold()
    {
        uint32_t part = args.phases.fold_offset, peers = (1u << args.size) - 1 - (1u << args.rank);
        for (uint32_t unit = threadIdx.x; unit - unit % warp_size < units; unit += threads) {
            bool is_valid = valid_bytes(part, unit) > 0;
            uint2 own = load_input(part, unit), values[Ranks] = {};
            collect(first_payload_pair + unit, is_valid ? peers : 0, values);
            __syncwarp();
            if (!admit())
                return;
            uint2 result = reduce(own, values);
            if (args.phases.shares && is_valid) {
#pragma unroll
                for (int p = 0; p < Ranks; p++)
                    if (is_peer(p))
                        send(p, first_payload_pair + units + unit, result);
            }
            store_output(part, unit, result);
        }
    }

    __device__ __forceinline__ void gather()
    {
        uint32_t first_pair = first_payload_pair + (args.phases.shares ? units : 0);
        for (uint32_t unit = threadIdx.x; unit - unit % warp_size < units; unit += threads) {
            uint32_t wanted = 0;
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                wanted |= (is_peer(p) && valid_bytes(p * args.part_bytes, unit) > 0) << p;
            uint2 values[Ranks] = {};
            collect(first_pair + unit, wanted, values);
            __syncwarp();
            if (!admit())
                return;
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                if (wanted >> p & 1)
                    store_output(p * args.part_bytes, unit, values[p]);
        }
    }

    __device__ __forceinline__ void scrub() const
    {
        __syncthreads();
        uint32_t pairs = args.half_bytes / sizeof(chorale_packet_pair);
#pragma unroll 1
        for (uint32_t p = 0; p < args.size; p++)
#pragma unroll 1
            for (uint32_t i = threadIdx.x; is_peer(p) && i < pairs; i += blockDim.x)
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
