/* Runs a plan as packets, which wins while latency matters more than bytes. Every range is dealt to
 * the blocks row by row, and each thread carries the same units of 8 bytes through every phase, so
 * a call in place needs no barrier. The block's last warp trades signatures with all peers in the
 * meantime, and nothing received is stored until it has found them equal. */
#include "collectives/kernel/accumulator.cuh"
#include "collectives/kernel/packet_operands.cuh"
#include "collectives/kernel/watch.cuh"

namespace
{

constexpr uint32_t pair_bytes = sizeof(chorale_packet_pair);
enum : uint32_t { count_pair, tag_pair, scale_pair, head_pairs = 4 };

static_assert(CHORALE_PACKET_RANKS * head_pairs <= warp_size,
              "a thread for each word of each head");

/* The word of a peer's head that a thread of the last warp trades. Arguments are slow to fetch by a
 * thread's own index, so that is done before the wait for the kernel ahead. */
struct head_word {
    char *in, *out;
    uint64_t sent_count, expected_count;

    static __device__ __forceinline__ uint32_t peer()
    {
        return threadIdx.x % warp_size / head_pairs;
    }
    static __device__ __forceinline__ uint32_t pair() { return threadIdx.x % head_pairs; }

    __device__ __forceinline__ explicit head_word(const packet_args &args)
    {
        if (threadIdx.x < blockDim.x - warp_size)
            return;
        in = args.peers[peer()].in;
        out = args.peers[peer()].out;
        sent_count = expected_count = args.operands.signature.count;
        if (sent_count == COUNT_LISTED) {
            sent_count = args.sent_bytes[peer()];
            expected_count = args.received_bytes[peer()];
        }
        ptx::need_now(static_cast<uint32_t>(in - out + sent_count + expected_count));
    }
};

/* The communicator has more than half of `Ranks` ranks, and at most that many. */
template <int Ranks>
class packet_call
{
  public:
    __device__ __forceinline__ packet_call(const packet_args &args, uint64_t *scales)
        : args(args), scales(scales), state(load_worker_state(args.home)),
          threads(blockDim.x - warp_size)
    {
    }

    __device__ __forceinline__ void run(const head_word &word)
    {
        if (threadIdx.x >= threads) {
            trade_signatures(word);
        } else {
            if (args.gives_same)
                give<1>();
            else if (args.give.peers)
                give<Ranks>();
            keep_own();
            middle();
            take();
            if (!admitted)
                admit();
        }
        if (chorale_packet_scrub_is_due(state.packet_calls))
            scrub();
    }

  private:
    const packet_args &args;
    uint64_t *const scales; /* by rank, in shared memory; the barrier publishes them */
    const worker_state state;
    const uint32_t threads;
    uint32_t admitted = false, gave_up = false;

    __device__ __forceinline__ bool is_alive() const { return !(state.dead | gave_up); }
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
            box + (half * args.half_bytes + index * pair_bytes));
    }

    /* Where the row with one of this block's units starts in a range, and where the unit does. */
    static __device__ __forceinline__ uint32_t row_offset(uint32_t unit)
    {
        return (unit / warp_size * gridDim.x + blockIdx.x) * CHORALE_PACKET_ROW_BYTES;
    }

    static __device__ __forceinline__ uint32_t offset_of(uint32_t unit)
    {
        return row_offset(unit) + unit % warp_size * PACKET_UNIT_BYTES;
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
    __device__ __forceinline__ void send(uint32_t peers, uint32_t index, const uint2 (&values)[N])
    {
#pragma unroll
        for (int p = 0; p < Ranks; p++)
            if (peers >> p & 1)
                chorale_packet_send(pair_at(args.peers[p].out, index), values[p % N], flag());
    }

    /* Waits for pair `index` from `peers`, polling them all at once. Other ranks give `own`. */
    __device__ __forceinline__ void collect(uint32_t peers, uint32_t index, uint2 own,
                                            uint2 (&values)[Ranks])
    {
        chorale_packet_pair pairs[Ranks] = {};
        for (patience patience; is_alive();) {
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                if (peers >> p & 1)
                    pairs[p] = chorale_packet_peek(pair_at(args.peers[p].in, index));
            uint32_t missing = peers;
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
            bool is_heard = peers >> p & 1;
            values[p] = make_uint2(is_heard ? payload.x : own.x, is_heard ? payload.y : own.y);
        }
    }

    /* Sends a word of this rank's head to the peer, and returns the same word of the peer's. */
    __device__ __forceinline__ uint64_t trade(const head_word &word, uint64_t own)
    {
        chorale_packet_send(pair_at(word.out, word.pair()), make_uint2(own, own >> 32), flag());
        const chorale_packet_pair *place = pair_at(word.in, word.pair());
        chorale_packet_pair pair = chorale_packet_peek(place);
        for (patience patience; !chorale_packet_has_arrived(pair, flag());
             pair = chorale_packet_peek(place)) {
            gave_up = patience.runs_out(args.home, [&] {
                return stall{0, word.peer(), signature()};
            });
            if (gave_up)
                break;
        }
        uint2 payload = chorale_packet_payload(pair);
        return uint64_t{payload.y} << 32 | payload.x;
    }

    __device__ __forceinline__ void trade_signatures(const head_word &word)
    {
        uint32_t p = word.peer();
        bool trades = is_peer(p) && is_alive();
        chorale_signature expected = {word.expected_count, signature().tag};
        bool has_scales = args.operands.op == OP_PREMUL_SUM;
        uint64_t scale = has_scales ? load_scale(args.operands) : 0;
        uint64_t heard = word.pair() == count_pair ? word.sent_count
                         : word.pair() == tag_pair ? expected.tag
                                                   : scale;
        if (trades && word.pair() <= scale_pair)
            heard = trade(word, heard);
        if (has_scales && word.pair() == scale_pair && p < Ranks)
            scales[p] = heard;
        chorale_signature theirs = {heard, __shfl_down_sync(whole_warp, heard, 1)};
        gave_up = __any_sync(whole_warp, gave_up);
        bool differs =
            trades && word.pair() == count_pair && !chorale_signature_equal(expected, theirs);
        if (differs && !gave_up)
            hold_on_mismatch(args.home, {0, p, expected}, theirs);
        gave_up |= __any_sync(whole_warp, differs);
        /* Past the barrier, every thread has read the counters. */
        if (admit() && threadIdx.x == threads) {
            args.home.workers[blockIdx.x].calls = state.calls + 1;
            args.home.workers[blockIdx.x].packet_calls = state.packet_calls + 1;
        }
    }

    /* Gives `N` different units in each round. The first loads stand before the loop, so that they
     * overlap with that of the state. */
    template <int N>
    __device__ __forceinline__ void give()
    {
        uint32_t unit = threadIdx.x;
        auto place_of = [&](int p) {
            bool is_given = N == 1 || args.give.peers >> p & 1;
            return unit_place(args.peers[p].give, is_given ? args.peers[p].give_bytes : 0,
                              offset_of(unit));
        };
        uint2 values[N];
        load_units(args.is_plain, place_of, values);
        while (is_alive()) {
            uint32_t peers =
                N == 1 ? (place_of(0).exists() ? args.give.peers : 0) : ranks_with_unit(place_of);
            send(peers, args.give.first_pair + unit, values);
            if (row_offset(unit += threads) >= args.give.bytes)
                break;
            load_units(args.is_plain, place_of, values);
        }
    }

    template <typename PlaceOf>
    static __device__ __forceinline__ uint32_t ranks_with_unit(PlaceOf place_of)
    {
        uint32_t ranks = 0;
#pragma unroll
        for (int p = 0; p < Ranks; p++)
            ranks |= place_of(p).exists() << p;
        return ranks;
    }

    __device__ __forceinline__ void keep_own()
    {
        for (uint32_t unit = threadIdx.x; row_offset(unit) < args.own.bytes && is_alive();
             unit += threads) {
            uint32_t offset = offset_of(unit);
            uint2 value[1];
            load_units(
                args.is_plain,
                [&](int) { return unit_place(args.own.from, args.own.bytes, offset); }, value);
            store_units(
                args.is_plain, [&](int) { return unit_place(args.own.to, args.own.bytes, offset); },
                value);
        }
    }

    __device__ __forceinline__ void reduce(const uint2 (&values)[Ranks], uint2 &result) const
    {
        with_format(args.operands.type, [&](auto format) {
            accumulator<decltype(format), uint2> total;
            with_op<decltype(format)>(args.operands.op, [&](uint32_t op) {
                total.start(op, values[0], scales[0]);
#pragma unroll
                for (int p = 1; p < Ranks; p++)
                    if (p <= Ranks / 2 || p < args.size)
                        total.add(op, values[p], scales[p]);
            });
            total.finish(args.operands.divisor, result);
        });
    }

    /* Only one rank was heard, and the others gave zeros. */
    static __device__ __forceinline__ void relay(const uint2 (&values)[Ranks], uint2 &result)
    {
#pragma unroll
        for (int p = 0; p < Ranks; p++)
            result = make_uint2(result.x | values[p].x, result.y | values[p].y);
    }

    __device__ __forceinline__ void middle()
    {
        uint32_t bytes = args.hear.bytes;
        for (uint32_t unit = threadIdx.x; row_offset(unit) < bytes; unit += threads) {
            uint32_t offset = offset_of(unit), mask = offset < bytes ? ~0u : 0;
            uint2 own[1], values[Ranks];
            load_units(
                args.is_plain,
                [&](int) { return unit_place(args.fold_input, args.folds ? bytes : 0, offset); },
                own);
            collect(args.hear.peers & mask, args.hear.first_pair + unit, own[0], values);
            if (!admit())
                return;
            if (args.folds)
                reduce(values, own[0]);
            else
                relay(values, own[0]);
            send(args.tell.peers & mask, args.tell.first_pair + unit, own);
            store_units(
                args.is_plain,
                [&](int) {
                    return unit_place(args.middle_output, args.middle_output ? bytes : 0, offset);
                },
                own);
        }
    }

    __device__ __forceinline__ void take()
    {
        for (uint32_t unit = threadIdx.x; row_offset(unit) < args.take.bytes; unit += threads) {
            auto place_of = [&](int p) {
                return unit_place(args.peers[p].take, args.peers[p].take_bytes, offset_of(unit));
            };
            uint2 values[Ranks];
            collect(ranks_with_unit(place_of), args.take.first_pair + unit, uint2(), values);
            if (!admit())
                return;
            store_units(args.is_plain, place_of, values);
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
                chorale_packet_send(pair_at(args.peers[p].in, i), uint2(), 0);
        ptx::fence(); /* before the next call lets a peer write here again */
    }
};

/* A kernel that has started early fetches its arguments while it waits for the one before. */
template <int Ranks>
__device__ __forceinline__ void fetch_arguments(const packet_args &args)
{
    constexpr uint32_t bytes = offsetof(packet_args, peers) + Ranks * sizeof(*args.peers);
    uint32_t all = 0;
#pragma unroll
    for (uint32_t at = 0; at < bytes; at += 32)
        all ^= reinterpret_cast<const uint32_t *>(&args)[at / sizeof all];
    ptx::need_now(all);
}

} // namespace

#define PACKET_KERNEL(ranks) \
    extern "C" __global__ void __launch_bounds__(PACKET_DATA_THREADS + warp_size, 1) \
        chorale_packets_##ranks(const __grid_constant__ packet_args args) \
    { \
        __shared__ uint64_t scales[ranks]; \
        fetch_arguments<ranks>(args); \
        head_word word(args); \
        packet_call<ranks>(args, scales).run(word); \
    }

PACKET_KERNEL(2)
PACKET_KERNEL(4)
PACKET_KERNEL(8)
