/* The packet kernel runs a plan as the flagged packets of packet.h, which wins while latency
 * matters more than bytes. struct packet_args describes its phases.
 *
 * Every range is dealt to the blocks in rows of one warp. Each thread carries the same units of 8
 * bytes through every phase, so a call in place needs no barrier. The block's last warp, which is a
 * spare one if there is room, sends each peer a head with the call's signature. Every warp polls
 * for the peers' heads along with its first data, so the check adds no wait of its own. A warp
 * stores nothing that it has received until it has found the signatures equal. */
#include <chorale/device/detail/unit.cuh>

#include "collectives/gpu/accumulator.cuh"
#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/kernel/packet_head.cuh"

namespace
{

using chorale::load_units, chorale::store_units, chorale::unit_place;

constexpr uint32_t pair_bytes = sizeof(chorale_packet_pair);
constexpr uint32_t fast_polls = 1024;

static_assert(CHORALE_PACKET_RANKS * head_pairs <= warp_size,
              "a thread for each word of each head");

/* The word of one peer's head that a thread sends and checks. Indexing the arguments by thread is
 * slow, so it is done before the wait for the previous kernel. */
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
        if (sent_count == COUNT_VARIABLE) {
            sent_count = args.sent_bytes[peer()];
            expected_count = args.received_bytes[peer()];
        }
        ptx::need_now(static_cast<uint32_t>(in - out + sent_count + expected_count));
    }
};

/* What a long wait needs to know of the call. Long waits are out of line, to keep stall reports out
 * of the fast polling loop. */
struct inbox {
    const packet_args &args;
    uint64_t earlier_calls;
    uint32_t flag, half_offset;

    __device__ __forceinline__ chorale_signature signature() const
    {
        return signature_numbered(args.operands.signature, earlier_calls);
    }
};

/* Waits for one pair of packets from a peer. Returns false on abort. */
__device__ __forceinline__ bool await_word(const inbox &box, uint32_t peer, uint32_t index,
                                           uint64_t &word)
{
    auto place =
        reinterpret_cast<const chorale_packet_pair *>(box.args.peers[peer].in + box.half_offset) +
        index;
    for (spin_timeout timeout;;) {
        chorale_packet_pair pair = chorale_packet_peek(place);
        word = word_of(pair);
        if (chorale_packet_has_arrived(pair, box.flag))
            return true;
        if (timeout.should_abort(box.args.state, [&] {
                return stall{index >= head_pairs, peer, box.signature()};
            }))
            return false;
    }
}

/* The slow path of receive(): the warp checks all heads, and then waits for pair `index` from
 * `peers`. */
__device__ __noinline__ bool receive_slow_path(inbox box, uint32_t peers, uint32_t index,
                                               uint64_t *words)
{
    const packet_args &args = box.args;
    uint32_t peer = threadIdx.x % warp_size;
    bool ok = true;
    if (peer < args.size && peer != args.rank) {
        chorale_signature mine = signature_of_part(box.signature(), args.received_bytes[peer]),
                          theirs;
        ok = await_word(box, peer, count_pair, theirs.count) &&
             await_word(box, peer, tag_pair, theirs.tag);
        if (ok && !chorale_signature_equal(mine, theirs)) {
            hold_on_mismatch(args.state, {0, peer, mine}, theirs);
            ok = false;
        }
    }
    for (ok = __all_sync(whole_warp, ok); ok && peers; peers &= peers - 1)
        ok = await_word(box, __ffs(peers) - 1, index, words[__ffs(peers) - 1]);
    return __all_sync(whole_warp, ok);
}

/* One thread's part in a call on more than `Ranks` / 2 ranks, and at most `Ranks`. With so few
 * warps nothing hides the cost of an instruction or a branch, so each build leaves out what its
 * scope rules out. */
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
        if (is_sum || args.sends_same)
            scatter_send<1>();
        else if (args.scatter_send.peers)
            scatter_send<Ranks>();
        else
            begin();
        open();
        if (!is_sum)
            copy_local();
        reduce_phase();
        if (!is_sum)
            gather_recv();
        uint2 nothing[Ranks];
        if (!is_checked && threadIdx.x < warp_size)
            receive(0, 0, uint2(), nothing);
        if (chorale_packet_scrub_is_due(worker.packet_calls, 2))
            scrub();
    }

  private:
    static constexpr bool is_sum = Scope <= PACKETS_RAGGED_SUM, is_common = Scope != PACKETS_ANY;
    static constexpr uint32_t min_grain = Scope == PACKETS_ANY          ? 1
                                          : Scope == PACKETS_RAGGED_SUM ? 2
                                                                        : chorale::unit_bytes;
    const packet_args &args;
    const head_word word;
    uint64_t *const scales; /* by rank, in shared memory */
    worker_state worker;    /* from begin() on */
    uint32_t is_checked = false, gave_up = false;

    __device__ __forceinline__ bool is_alive() const { return !(worker.dead | gave_up); }
    __device__ __forceinline__ bool give_up()
    {
        gave_up = true;
        return false;
    }
    __device__ __forceinline__ uint32_t bits() const
    {
        return args.bits % chorale::unit_bytes & -min_grain;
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
        return chorale_packet_flag(worker.packet_calls);
    }

    __device__ __forceinline__ uint32_t half_offset() const
    {
        return (2 * blockIdx.x + worker.packet_calls % 2) * args.half_bytes;
    }

    __device__ __forceinline__ inbox box() const
    {
        return {args, worker.calls, flag(), half_offset()};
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
        return signature_numbered(args.operands.signature, worker.calls);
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
    __device__ __forceinline__ bool receive(uint32_t peers, uint32_t index, uint2 own,
                                            uint2 (&values)[Ranks])
    {
        if (!is_alive())
            return false;
        const chorale_packet_pair expected =
            pair_of(word.pair() == count_pair ? word.expected_count : signature().tag, flag());
        bool checks = !is_checked && is_peer(word.peer()) && word.pair() <= tag_pair;
        const chorale_packet_pair *head_place = pair_at(word.in, word.pair()), *places[Ranks];
        chorale_packet_pair head = expected, pairs[Ranks];
#pragma unroll
        for (int p = 0; p < Ranks; p++) {
            places[p] = pair_at(args.peers[p].in, index);
            pairs[p] = chorale_packet_make(own, flag());
        }
        auto poll_briefly = [&] {
#pragma unroll 1
            for (uint32_t polls = 0; polls < fast_polls; polls++) {
                ptx::load_relaxed_if(checks, head_place, head);
#pragma unroll
                for (int p = 0; p < Ranks; p++)
                    ptx::load_relaxed_if(peers >> p & 1, places[p], pairs[p]);
                uint64_t head_diff = (head.x ^ expected.x) | (head.y ^ expected.y);
                uint32_t flag_diff = static_cast<uint32_t>(head_diff | head_diff >> 32);
#pragma unroll
                for (int p = 0; p < Ranks; p++)
                    flag_diff |= chorale_packet_flag_diff(pairs[p], flag());
                if (!__any_sync(whole_warp, flag_diff))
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
            if (!receive_slow_path(box(), peers, index, words))
                return give_up();
#pragma unroll
            for (int p = 0; p < Ranks; p++)
                values[p] = peers >> p & 1 ? make_uint2(words[p], words[p] >> 32) : own;
        }
        /* Any sooner, the next kernel could take multiprocessors that a peer on this GPU needs. */
        if (!is_checked)
            ptx::let_next_kernel_start();
        is_checked = true;
        return true;
    }

    static __device__ __forceinline__ bool is_last_warp()
    {
        return threadIdx.x >= blockDim.x - warp_size;
    }

    __device__ __forceinline__ bool exchanges() const
    {
        return is_peer(word.peer()) && is_alive();
    }

    __device__ __forceinline__ void begin()
    {
        worker = read_worker_state(args.state);
        uint64_t own = word.pair() == count_pair ? word.sent_count : signature().tag;
        ptx::store_relaxed_if(is_last_warp() && exchanges() && word.pair() <= tag_pair,
                              pair_at(word.out, word.pair()), pair_of(own, flag()));
    }

    __device__ __forceinline__ void exchange_scales()
    {
        if (word.pair() == scale_pair && word.peer() < Ranks) {
            uint64_t scale = load_scale(args.operands);
            if (exchanges()) {
                chorale_packet_send(pair_at(word.out, scale_pair), make_uint2(scale, scale >> 32),
                                    flag());
                gave_up = !await_word(box(), word.peer(), scale_pair, scale);
            }
            scales[word.peer()] = scale;
        }
        __syncwarp();
    }

    /* Counts the call. Past the barrier, any scales are known and every thread has read the
     * counters. */
    __device__ __forceinline__ void open()
    {
        constexpr uint32_t barrier = 1;
        if (has_scales()) {
            if (is_last_warp())
                exchange_scales();
            gave_up = ptx::barrier_any(barrier, blockDim.x, gave_up);
        } else if (is_last_warp()) {
            ptx::barrier_wait(barrier, blockDim.x);
        } else {
            ptx::barrier_pass(barrier, blockDim.x);
        }
        if (threadIdx.x == blockDim.x - 1) {
            args.state.workers[blockIdx.x].calls = worker.calls + 1;
            args.state.workers[blockIdx.x].packet_calls = worker.packet_calls + 1;
        }
    }

    /* Sends `N` different units in each round. The first loads of data come before the load of the
     * block's state, so that they overlap. */
    template <int N>
    __device__ __forceinline__ void scatter_send()
    {
        uint32_t unit = threadIdx.x;
        auto place_of = [&](int p) {
            bool is_sent = N == 1 || args.scatter_send.peers >> p & 1;
            return unit_place(args.peers[p].input, is_sent ? args.peers[p].input_bytes : 0,
                              offset_of(unit));
        };
        uint2 values[N];
        load_units(bits(), place_of, values);
        for (begin();;) {
            uint32_t peers = N == 1 ? (place_of(0).exists() ? args.scatter_send.peers : 0)
                                    : ranks_with_unit(place_of);
            send(is_alive() ? peers : 0, args.scatter_send.first_pair + unit, values);
            if (row_offset(unit += blockDim.x) >= args.scatter_send.bytes)
                break;
            load_units(bits(), place_of, values);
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

    __device__ __forceinline__ void copy_local()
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
        auto combine = [&](auto format) {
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
            with_common_format(args.operands.type, combine);
        else
            with_format(args.operands.vector_type, combine);
    }

    /* Passes on the one value that was received. All the others are zero. */
    static __device__ __forceinline__ void relay(const uint2 (&values)[Ranks], uint2 &result)
    {
#pragma unroll
        for (int p = 0; p < Ranks; p++)
            result = make_uint2(result.x | values[p].x, result.y | values[p].y);
    }

    /* The scatter_recv and gather_send phases. */
    __device__ __forceinline__ void reduce_phase()
    {
        uint32_t bytes = args.scatter_recv.bytes;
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
            if (!receive(args.scatter_recv.peers & mask, args.scatter_recv.first_pair + unit,
                         own[0], values))
                return;
            if (is_sum || args.reduces)
                reduce(values, own[0]);
            else
                relay(values, own[0]);
            if (!is_sum)
                send(args.gather_send.peers & mask, args.gather_send.first_pair + unit, own);
            store_units(
                bits(),
                [&](int) {
                    return unit_place(args.reduce_output, args.reduce_output ? bytes : 0, offset);
                },
                own);
        }
    }

    __device__ __forceinline__ void gather_recv()
    {
        for (uint32_t unit = threadIdx.x; row_offset(unit) < args.gather_recv.bytes;
             unit += blockDim.x) {
            auto place_of = [&](int p) {
                return unit_place(args.peers[p].output, args.peers[p].output_bytes,
                                  offset_of(unit));
            };
            uint2 values[Ranks];
            if (!receive(ranks_with_unit(place_of), args.gather_recv.first_pair + unit, uint2(),
                         values))
                return;
            store_units(bits(), place_of, values);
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
