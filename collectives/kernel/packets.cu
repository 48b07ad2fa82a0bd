/* Runs a plan as packets, which wins while latency matters more than bytes. Every range is dealt to
 * the blocks row by row, and each thread carries the same units of 8 bytes through every phase, so
 * a call in place needs no barrier. The block's last warp, which is a spare one if there is room,
 * sends the call's signature to all peers. Every warp polls for theirs along with its first data,
 * so the check adds no wait of its own, and stores nothing received until it has found them equal.
 */
#include "collectives/kernel/accumulator.cuh"
#include "collectives/kernel/packet_operands.cuh"
#include "collectives/kernel/watch.cuh"

namespace
{

constexpr uint32_t pair_bytes = sizeof(chorale_packet_pair);
enum : uint32_t { count_pair, tag_pair, scale_pair, head_pairs = 4 };

static_assert(CHORALE_PACKET_RANKS * head_pairs <= warp_size,
              "a thread for each word of each head");

/* The word of a peer's head that a thread minds. Arguments are slow to fetch by a thread's own
 * index, so that is done before the wait for the kernel ahead. */
struct head_word {
    char *in, *out;
    uint64_t sent_count, expected_count;

    static __device__ __forceinline__ uint32_t peer()
    {
        return threadIdx.x % warp_size / head_pairs;
    }
    static __device__ __forceinline__ uint32_t pair() { return threadIdx.x % head_pairs; }

    __device__ __forceinline__ explicit head_word(const packet_args &args)
        : in(args.peers[peer()].in), out(args.peers[peer()].out)
    {
        sent_count = expected_count = args.operands.signature.count;
        if (sent_count == COUNT_LISTED) {
            sent_count = args.sent_bytes[peer()];
            expected_count = args.received_bytes[peer()];
        }
        ptx::need_now(static_cast<uint32_t>(in - out + sent_count + expected_count));
    }
};

__device__ __forceinline__ chorale_packet_pair pair_of(uint64_t word, uint32_t flag)
{
    return chorale_packet_make(make_uint2(word, word >> 32), flag);
}

__device__ __forceinline__ uint64_t word_of(chorale_packet_pair pair)
{
    uint2 payload = chorale_packet_payload(pair);
    return uint64_t{payload.y} << 32 | payload.x;
}

/* The pair that it returns has not arrived if it gave up. */
__device__ __noinline__ chorale_packet_pair await_pair(kernel_home home, stall stall,
                                                       const chorale_packet_pair *place,
                                                       uint32_t flag)
{
    for (patience patience;;) {
        chorale_packet_pair pair = chorale_packet_peek(place);
        if (chorale_packet_has_arrived(pair, flag) ||
            patience.runs_out(home, [=] { return stall; }))
            return pair;
    }
}

/* A word of the head differs. The other may not have come yet, and the report needs both. */
__device__ __noinline__ void hold_on_head(kernel_home home, stall mine,
                                          const chorale_packet_pair *head, uint32_t flag)
{
    chorale_packet_pair count = await_pair(home, mine, head + count_pair, flag);
    chorale_packet_pair tag = await_pair(home, mine, head + tag_pair, flag);
    if (chorale_packet_has_arrived(count, flag) && chorale_packet_has_arrived(tag, flag))
        hold_on_mismatch(home, mine, {word_of(count), word_of(tag)});
}

/* The communicator has more than half of `Ranks` ranks, and at most that many. */
template <int Ranks>
class packet_call
{
  public:
    __device__ __forceinline__ packet_call(const packet_args &args, const head_word &word,
                                           uint64_t *scales)
        : args(args), word(word), scales(scales), state(load_worker_state(args.home))
    {
    }

    __device__ __forceinline__ void run()
    {
        if (is_last_warp())
            send_heads();
        if (args.gives_same)
            give<1>();
        else if (args.give.peers)
            give<Ranks>();
        open();
        keep_own();
        middle();
        take();
        uint2 nothing[Ranks];
        if (!admitted && threadIdx.x < warp_size)
            collect(0, 0, uint2(), nothing);
        if (chorale_packet_scrub_is_due(state.packet_calls))
            scrub();
    }

  private:
    const packet_args &args;
    const head_word word;
    uint64_t *const scales; /* by rank, in shared memory */
    const worker_state state;
    uint32_t admitted = false, gave_up = false;

    __device__ __forceinline__ bool is_alive() const { return !(state.dead | gave_up); }
    __device__ __forceinline__ bool give_up()
    {
        gave_up = true;
        return false;
    }
    __device__ __forceinline__ bool has_scales() const { return args.operands.op == OP_PREMUL_SUM; }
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

    template <int N>
    __device__ __forceinline__ void send(uint32_t peers, uint32_t index, const uint2 (&values)[N])
    {
#pragma unroll
        for (int p = 0; p < Ranks; p++)
            if (peers >> p & 1)
                chorale_packet_send(pair_at(args.peers[p].out, index), values[p % N], flag());
    }

    /* Waits for pair `index` from `peers`, polling them all at once, and the first time also for
     * all heads. Other ranks give `own`. Returns whether the warp may go on. */
    __device__ __forceinline__ bool collect(uint32_t peers, uint32_t index, uint2 own,
                                            uint2 (&values)[Ranks])
    {
        if (!is_alive())
            return false;
        const chorale_packet_pair expected =
            pair_of(word.pair() == count_pair ? word.expected_count : signature().tag, flag());
        bool checks = !admitted && is_peer(word.peer()) && word.pair() <= tag_pair;
        chorale_packet_pair pairs[Ranks] = {};
        for (patience patience;;) {
            chorale_packet_pair head =
                checks ? chorale_packet_peek(pair_at(word.in, word.pair())) : expected;
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                if (peers >> p & 1)
                    pairs[p] = chorale_packet_peek(pair_at(args.peers[p].in, index));
            uint32_t missing = peers;
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                missing &= ~(chorale_packet_has_arrived(pairs[p], flag()) << p);
            bool agrees = head.x == expected.x && head.y == expected.y;
            if (__all_sync(whole_warp, agrees && !missing))
                break;

            bool differs = !agrees && chorale_packet_has_arrived(head, flag());
            if (__any_sync(whole_warp, differs)) {
                if (differs)
                    hold_on_head(args.home,
                                 {0, word.peer(), {word.expected_count, signature().tag}},
                                 pair_at(word.in, 0), flag());
                return give_up();
            }
            auto describe = [&] {
                return agrees ? stall{1, static_cast<uint32_t>(__ffs(missing) - 1), signature()}
                              : stall{0, word.peer(), signature()};
            };
            if (__any_sync(whole_warp,
                           (missing || !agrees) && patience.runs_out(args.home, describe)))
                return give_up();
        }
        /* No sooner, or its blocks could take the room that a peer on this GPU still needs. */
        if (!admitted)
            ptx::let_next_kernel_start();
        admitted = true;
#pragma unroll
        for (int p = 0; p < Ranks; p++) {
            uint2 payload = chorale_packet_payload(pairs[p]);
            bool is_heard = peers >> p & 1;
            values[p] = make_uint2(is_heard ? payload.x : own.x, is_heard ? payload.y : own.y);
        }
        return true;
    }

    static __device__ __forceinline__ bool is_last_warp()
    {
        return threadIdx.x >= blockDim.x - warp_size;
    }

    __device__ __forceinline__ bool trades() const
    {
        return is_peer(word.peer()) && is_alive();
    }

    __device__ __forceinline__ void send_heads()
    {
        uint64_t own = word.pair() == count_pair ? word.sent_count : signature().tag;
        if (trades() && word.pair() <= tag_pair)
            chorale_packet_send(pair_at(word.out, word.pair()), make_uint2(own, own >> 32), flag());
    }

    __device__ __forceinline__ void trade_scales()
    {
        if (word.pair() == scale_pair && word.peer() < Ranks) {
            chorale_packet_pair pair = pair_of(load_scale(args.operands), flag());
            if (trades()) {
                ptx::store_relaxed(pair_at(word.out, scale_pair), pair);
                pair = await_pair(args.home, {0, word.peer(), signature()},
                                  pair_at(word.in, scale_pair), flag());
            }
            gave_up = !chorale_packet_has_arrived(pair, flag());
            scales[word.peer()] = word_of(pair);
        }
        __syncwarp();
    }

    /* Past the barrier, any scales are known and every thread has read the counters. */
    __device__ __forceinline__ void open()
    {
        constexpr uint32_t barrier = 1;
        if (has_scales()) {
            if (is_last_warp())
                trade_scales();
            gave_up = ptx::barrier_any(barrier, blockDim.x, gave_up);
        } else if (is_last_warp()) {
            ptx::barrier_wait(barrier, blockDim.x);
        } else {
            ptx::barrier_pass(barrier, blockDim.x);
        }
        if (threadIdx.x == blockDim.x - 1) {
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
            if (row_offset(unit += blockDim.x) >= args.give.bytes)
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
             unit += blockDim.x) {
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
        for (uint32_t unit = threadIdx.x; row_offset(unit) < bytes; unit += blockDim.x) {
            uint32_t offset = offset_of(unit), mask = offset < bytes ? ~0u : 0;
            uint2 own[1], values[Ranks];
            load_units(
                args.is_plain,
                [&](int) { return unit_place(args.fold_input, args.folds ? bytes : 0, offset); },
                own);
            if (!collect(args.hear.peers & mask, args.hear.first_pair + unit, own[0], values))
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
        for (uint32_t unit = threadIdx.x; row_offset(unit) < args.take.bytes; unit += blockDim.x) {
            auto place_of = [&](int p) {
                return unit_place(args.peers[p].take, args.peers[p].take_bytes, offset_of(unit));
            };
            uint2 values[Ranks];
            if (!collect(ranks_with_unit(place_of), args.take.first_pair + unit, uint2(), values))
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
    extern "C" __global__ void __launch_bounds__(PACKET_THREADS, 1) \
        chorale_packets_##ranks(const __grid_constant__ packet_args args) \
    { \
        __shared__ uint64_t scales[ranks]; \
        fetch_arguments<ranks>(args); \
        packet_call<ranks>(args, head_word(args), scales).run(); \
    }

PACKET_KERNEL(2)
PACKET_KERNEL(4)
PACKET_KERNEL(8)
