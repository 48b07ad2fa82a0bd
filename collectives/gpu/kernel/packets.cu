/* Runs a plan as packets, which wins while latency matters more than bytes. Every range is dealt to
 * the blocks row by row, and each thread carries the same units of 8 bytes through every phase, so
 * a call in place needs no barrier. The block's last warp, which is a spare one if there is room,
 * sends the call's signature to all peers. Every warp polls for theirs along with its first data,
 * so the check adds no wait of its own, and stores nothing received until it has found them equal.
 */
#include <chorale/device/detail/unit.cuh>

#include "collectives/gpu/accumulator.cuh"
#include "collectives/gpu/kernel/wait.cuh"

namespace
{

using chorale::load_units, chorale::store_units, chorale::unit_place;

constexpr uint32_t pair_bytes = sizeof(chorale_packet_pair);
constexpr uint32_t eager_polls = 1024;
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

/* One call's half of this block's boxes, for waits that may be long. They are out of line, to keep
 * their duties away from the polling loop. */
struct inbox {
    const packet_args &args;
    uint64_t earlier_calls;
    uint32_t flag, half_offset;

    __device__ __forceinline__ chorale_signature signature() const
    {
        return signature_numbered(args.operands.signature, earlier_calls);
    }
};

/* Returns false if it gave up. */
__device__ __forceinline__ bool await_word(const inbox &box, uint32_t peer, uint32_t index,
                                           uint64_t &word)
{
    auto place =
        reinterpret_cast<const chorale_packet_pair *>(box.args.peers[peer].in + box.half_offset) +
        index;
    for (patience patience;;) {
        chorale_packet_pair pair = chorale_packet_peek(place);
        word = word_of(pair);
        if (chorale_packet_has_arrived(pair, box.flag))
            return true;
        if (patience.runs_out(box.args.home, [&] {
                return stall{index >= head_pairs, peer, box.signature()};
            }))
            return false;
    }
}

/* Has a warp check all heads, and then wait for pair `index` from `peers`. */
__device__ __noinline__ bool collect_patiently(inbox box, uint32_t peers, uint32_t index,
                                               uint64_t *words)
{
    const packet_args &args = box.args;
    uint32_t peer = threadIdx.x % warp_size;
    bool is_well = true;
    if (peer < args.size && peer != args.rank) {
        chorale_signature mine = signature_of_part(box.signature(), args.received_bytes[peer]),
                          theirs;
        is_well = await_word(box, peer, count_pair, theirs.count) &&
                  await_word(box, peer, tag_pair, theirs.tag);
        if (is_well && !chorale_signature_equal(mine, theirs)) {
            hold_on_mismatch(args.home, {0, peer, mine}, theirs);
            is_well = false;
        }
    }
    for (is_well = __all_sync(whole_warp, is_well); is_well && peers; peers &= peers - 1)
        is_well = await_word(box, __ffs(peers) - 1, index, words[__ffs(peers) - 1]);
    return __all_sync(whole_warp, is_well);
}

/* The communicator has more than half of `Ranks` ranks, and at most that many. A lone warp pays for
 * every instruction and more for every jump, so a build leaves out what its scope rules out. */
template <int Ranks, packet_scope Scope>
class packet_call
{
  public:
    __device__ __forceinline__ packet_call(const packet_args &args, const head_word &word,
                                           uint64_t *scales)
        : args(args), word(word), scales(scales)
    {
    }

    __device__ __forceinline__ void run()
    {
        ptx::await_previous_kernel();
        if (is_sum || args.gives_same)
            give<1>();
        else if (args.give.peers)
            give<Ranks>();
        else
            begin();
        open();
        if (!is_sum)
            keep_own();
        middle();
        if (!is_sum)
            take();
        uint2 nothing[Ranks];
        if (!admitted && threadIdx.x < warp_size)
            collect(0, 0, uint2(), nothing);
        if (chorale_packet_scrub_is_due(state.packet_calls, 2))
            scrub();
    }

  private:
    static constexpr bool is_sum = Scope <= PACKETS_RAGGED_SUM, is_common = Scope != PACKETS_ANY;
    static constexpr uint32_t least_grain = Scope == PACKETS_ANY          ? 1
                                            : Scope == PACKETS_RAGGED_SUM ? 2
                                                                          : chorale::unit_bytes;
    const packet_args &args;
    const head_word word;
    uint64_t *const scales; /* by rank, in shared memory */
    worker_state state;     /* from begin() on */
    uint32_t admitted = false, gave_up = false;

    __device__ __forceinline__ bool is_alive() const { return !(state.dead | gave_up); }
    __device__ __forceinline__ bool give_up()
    {
        gave_up = true;
        return false;
    }
    __device__ __forceinline__ uint32_t bits() const
    {
        return args.bits % chorale::unit_bytes & -least_grain;
    }
    __device__ __forceinline__ bool has_scales() const
    {
        return !is_common && args.operands.op == OP_PREMUL_SUM;
    }
    __device__ __forceinline__ bool is_peer(uint32_t p) const
    {
        return p < args.size && p != args.rank;
    }
    __device__ __forceinline__ uint32_t flag() const
    {
        return chorale_packet_flag(state.packet_calls);
    }

    __device__ __forceinline__ uint32_t half_offset() const
    {
        return (2 * blockIdx.x + state.packet_calls % 2) * args.half_bytes;
    }

    __device__ __forceinline__ inbox box() const
    {
        return {args, state.calls, flag(), half_offset()};
    }

    __device__ __forceinline__ chorale_packet_pair *pair_at(char *box, uint32_t index) const
    {
        return reinterpret_cast<chorale_packet_pair *>(box + (half_offset() + index * pair_bytes));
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
            ptx::store_relaxed_if(peers >> p & 1, pair_at(args.peers[p].out, index),
                                  chorale_packet_make(values[p % N], flag()));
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
        const chorale_packet_pair *head_place = pair_at(word.in, word.pair()), *places[Ranks];
        chorale_packet_pair head = expected, pairs[Ranks];
#pragma unroll
        for (int p = 0; p < Ranks; p++) {
            places[p] = pair_at(args.peers[p].in, index);
            pairs[p] = chorale_packet_make(own, flag());
        }
        auto poll_briefly = [&] {
#pragma unroll 1
            for (uint32_t polls = 0; polls < eager_polls; polls++) {
                ptx::load_relaxed_if(checks, head_place, head);
#pragma unroll
                for (int p = 0; p < Ranks; p++)
                    ptx::load_relaxed_if(peers >> p & 1, places[p], pairs[p]);
                uint64_t discord = (head.x ^ expected.x) | (head.y ^ expected.y);
                uint32_t lateness = static_cast<uint32_t>(discord | discord >> 32);
#pragma unroll
                for (int p = 0; p < Ranks; p++)
                    lateness |= chorale_packet_lateness(pairs[p], flag());
                if (!__any_sync(whole_warp, lateness))
                    return true;
            }
            return false;
        };
        if (__builtin_expect(poll_briefly(), true)) {
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                values[p] = chorale_packet_payload(pairs[p]);
        } else {
            uint64_t words[Ranks];
            if (!collect_patiently(box(), peers, index, words))
                return give_up();
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                values[p] = peers >> p & 1 ? make_uint2(words[p], words[p] >> 32) : own;
        }
        /* No sooner, or its blocks could take the room that a peer on this GPU still needs. */
        if (!admitted)
            ptx::let_next_kernel_start();
        admitted = true;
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

    __device__ __forceinline__ void begin()
    {
        state = read_worker_state(args.home);
        uint64_t own = word.pair() == count_pair ? word.sent_count : signature().tag;
        ptx::store_relaxed_if(is_last_warp() && trades() && word.pair() <= tag_pair,
                              pair_at(word.out, word.pair()), pair_of(own, flag()));
    }

    __device__ __forceinline__ void trade_scales()
    {
        if (word.pair() == scale_pair && word.peer() < Ranks) {
            uint64_t scale = load_scale(args.operands);
            if (trades()) {
                chorale_packet_send(pair_at(word.out, scale_pair), make_uint2(scale, scale >> 32),
                                    flag());
                gave_up = !await_word(box(), word.peer(), scale_pair, scale);
            }
            scales[word.peer()] = scale;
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

    /* Gives `N` different units in each round. The first loads come before that of the state, so
     * that they overlap. */
    template <int N>
    __device__ __forceinline__ void give()
    {
        uint32_t unit = threadIdx.x;
        auto node_rank_of = [&](int p) {
            bool is_given = N == 1 || args.give.peers >> p & 1;
            return unit_place(args.peers[p].give, is_given ? args.peers[p].give_bytes : 0,
                              offset_of(unit));
        };
        uint2 values[N];
        load_units(bits(), node_rank_of, values);
        for (begin();;) {
            uint32_t peers = N == 1 ? (node_rank_of(0).exists() ? args.give.peers : 0)
                                    : ranks_with_unit(node_rank_of);
            send(is_alive() ? peers : 0, args.give.first_pair + unit, values);
            if (row_offset(unit += blockDim.x) >= args.give.bytes)
                break;
            load_units(bits(), node_rank_of, values);
        }
    }

    template <typename PlaceOf>
    static __device__ __forceinline__ uint32_t ranks_with_unit(PlaceOf node_rank_of)
    {
        uint32_t ranks = 0;
#pragma unroll
        for (int p = 0; p < Ranks; p++)
            ranks |= node_rank_of(p).exists() << p;
        return ranks;
    }

    __device__ __forceinline__ void keep_own()
    {
        for (uint32_t unit = threadIdx.x; row_offset(unit) < args.own.bytes && is_alive();
             unit += blockDim.x) {
            uint32_t offset = offset_of(unit);
            uint2 value[1];
            load_units(
                bits(), [&](int) { return unit_place(args.own.from, args.own.bytes, offset); },
                value);
            store_units(
                bits(), [&](int) { return unit_place(args.own.to, args.own.bytes, offset); },
                value);
        }
    }

    __device__ __forceinline__ void reduce(const uint2 (&values)[Ranks], uint2 &result) const
    {
        auto fold = [&](auto format) {
            accumulator<decltype(format), uint2> total;
            with_op<decltype(format)>(is_common ? CHORALE_SUM : args.operands.op, [&](uint32_t op) {
                total.start(op, values[0], scales[0]);
#pragma unroll
                for (int p = 1; p < Ranks; p++)
                    if (p <= Ranks / 2 || p < args.size)
                        total.add(op, values[p], scales[p]);
            });
            total.finish(args.operands.divisor, result);
        };
        if constexpr (is_common)
            with_common_format(args.operands.type, fold);
        else
            with_format(args.operands.vector_type, fold);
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
                bits(),
                [&](int) {
                    return unit_place(args.reduce_input, is_sum || args.reduces ? bytes : 0,
                                      offset);
                },
                own);
            if (!collect(args.hear.peers & mask, args.hear.first_pair + unit, own[0], values))
                return;
            if (is_sum || args.reduces)
                reduce(values, own[0]);
            else
                relay(values, own[0]);
            if (!is_sum)
                send(args.tell.peers & mask, args.tell.first_pair + unit, own);
            store_units(
                bits(),
                [&](int) {
                    return unit_place(args.middle_output, args.middle_output ? bytes : 0, offset);
                },
                own);
        }
    }

    __device__ __forceinline__ void take()
    {
        for (uint32_t unit = threadIdx.x; row_offset(unit) < args.take.bytes; unit += blockDim.x) {
            auto node_rank_of = [&](int p) {
                return unit_place(args.peers[p].take, args.peers[p].take_bytes, offset_of(unit));
            };
            uint2 values[Ranks];
            if (!collect(ranks_with_unit(node_rank_of), args.take.first_pair + unit, uint2(),
                         values))
                return;
            store_units(bits(), node_rank_of, values);
        }
    }

    __device__ __forceinline__ void scrub()
    {
        __syncthreads();
#pragma unroll 1
        for (uint32_t p = 0; p < args.size; p++)
            if (is_peer(p))
                chorale_packet_scrub(pair_at(args.peers[p].in, 0), args.half_bytes, threadIdx.x,
                                     blockDim.x);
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

#define PACKET_KERNEL(name, scope, ranks) \
    extern "C" __global__ void __launch_bounds__(PACKET_THREADS, 1) \
        chorale_##name##_##ranks(const __grid_constant__ packet_args args) \
    { \
        __shared__ uint64_t scales[ranks]; \
        fetch_arguments<ranks>(args); \
        packet_call<ranks, scope>(args, head_word(args), scales).run(); \
    }

#define PACKET_KERNELS(name, scope) \
    PACKET_KERNEL(name, scope, 2) PACKET_KERNEL(name, scope, 4) PACKET_KERNEL(name, scope, 8)

PACKET_KERNELS(packet_sums, PACKETS_SUM)
PACKET_KERNELS(ragged_packet_sums, PACKETS_RAGGED_SUM)
PACKET_KERNELS(common_packets, PACKETS_COMMON)
PACKET_KERNELS(packets, PACKETS_ANY)
