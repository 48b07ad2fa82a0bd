/* The packet kernel runs a plan as the flagged packets of packet.h, which wins while latency
 * matters more than bytes. struct packet_args describes its phases.
 *
 * Each thread carries the same units of 8
 * bytes through every phase, so a call in place needs no barrier. The block's last warp, which is a
 * spare one if there is room, sends each peer a head with the call's signature. Every warp polls
 * for the peers' heads along with its first data, so the check adds no wait of its own. A warp
 * stores nothing that it has received until it has found the signatures equal. */
#include <chorale/device/detail/unit.cuh>
#include <chorale/device/multimem.cuh>

#include "collectives/gpu/kernel/packet_box.cuh"

namespace
{

using chorale::load_units, chorale::store_units, chorale::unit_place;

constexpr uint32_t pair_bytes = sizeof(chorale_packet_pair);
constexpr uint32_t fast_polls = 1024;

/* The word of one peer's head that a thread sends and checks: the count or the tag. Indexing the
 * arguments by thread is slow, so it is done before the wait for the previous kernel. */
struct head_word {
    static constexpr uint32_t peers_per_warp = warp_size / 2;
    char *in, *out;
    uint64_t sent_count, expected_count;

    static __device__ __forceinline__ uint32_t peer(int turn)
    {
        return turn * peers_per_warp + thread_in_warp() / 2;
    }
    static __device__ __forceinline__ uint32_t pair() { return threadIdx.x % 2; }

    __device__ __forceinline__ void load(const packet_args &args, const packet_boxes *boxes,
                                         const packet_parts *parts, uint32_t peer)
    {
        in = boxes[peer].in;
        out = boxes[peer].out;
        sent_count = expected_count = args.operands.signature.count;
        if (parts && sent_count == COUNT_VARIABLE) {
            sent_count = parts[peer].sent_bytes;
            expected_count = parts[peer].received_bytes;
        }
        ptx::need_now(static_cast<uint32_t>(in - out + sent_count + expected_count));
    }
};

/* The slow path of receive(), which is out of line to keep stall reports out of the fast polling
 * loop. The warp checks all heads, and then waits for pair `index` from `peers`, whose first bit is
 * for rank `first`. */
__device__ __noinline__ bool receive_slow_path(packet_halves halves, const packet_parts *parts,
                                               uint32_t first, uint32_t peers, uint32_t index,
                                               uint64_t *words)
{
    bool ok = halves.check_heads(parts);
    for (; ok && peers; peers &= peers - 1)
        ok = halves.await_word(first + __ffs(peers) - 1, index, words[__ffs(peers) - 1]);
    return __all_sync(whole_warp, ok);
}

/* One thread's part in a call on at most `Ranks` ranks. With so few warps nothing hides the cost of
 * an instruction or a branch, so each build leaves out what its scope rules out. A thread deals
 * with the ranks a batch at a time. A build with a single batch needs more than `Ranks` / 2. */
template <int Ranks, packet_scope Scope>
class packet_call
{
  public:
    __device__ __forceinline__ packet_call(const packet_args &args, const packet_boxes *boxes,
                                           const packet_parts *parts, uint64_t *scales)
        : args(args), boxes(boxes), parts(parts), scales(scales)
    {
#pragma unroll
        for (int turn = 0; turn < head_turns; turn++)
            heads[turn].load(args, boxes, parts, min(head_word::peer(turn), Ranks - 1u));
    }

    /* Returns false if the block has only caught up, and must run the call again. Until then it
     * acts as a dead one does: a branch at the start would add 0.1 us to every call. */
    __device__ __forceinline__ bool run()
    {
        ptx::await_previous_kernel();
        if (is_sum || args.same_input)
            scatter_send<1>();
        else if (args.scatter_send.bytes)
            scatter_send<batch>();
        else
            begin();
        open();
        if (!is_sum)
            copy_local();
        reduce_phase();
        if (!is_sum)
            gather_recv();
        uint2 nothing[batch];
        if (!is_checked && (may_run_ahead() ? is_last_warp() : threadIdx.x < warp_size))
            receive(0, 0, 0, uint2(), nothing);
        if (__builtin_expect(worker.is_ahead, false)) {
            catch_up(args.job, boxes, worker, signature());
            return false;
        }
        if (chorale_packet_scrub_is_due(worker.packet_calls, 2))
            scrub();
        return true;
    }

  private:
    static constexpr bool is_sum = Scope <= PACKETS_RAGGED_SUM, is_common = Scope != PACKETS_ANY;
    static constexpr uint32_t min_grain = Scope == PACKETS_ANY          ? 1
                                          : Scope == PACKETS_RAGGED_SUM ? 2
                                                                        : chorale::unit_bytes;
    static constexpr bool is_wide = Ranks > CHORALE_PACKET_BATCH;
    static constexpr int batch = is_wide ? CHORALE_PACKET_BATCH : Ranks;
    static constexpr int head_turns = (Ranks - 1) / head_word::peers_per_warp + 1;
    const packet_args &args;
    const packet_boxes *const boxes;
    const packet_parts *const parts;
    head_word heads[head_turns];
    uint64_t *const scales; /* by rank, in shared memory */
    worker_state worker;    /* from begin() on */
    uint32_t is_checked = false, gave_up = false;

    __device__ __forceinline__ bool is_alive() const
    {
        return !(worker.cannot_send | gave_up);
    }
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
        return p < args.job.size && p != args.job.rank;
    }
    __device__ __forceinline__ uint32_t flag() const
    {
        return chorale_packet_flag(worker.packet_calls);
    }

    /* A scrub would wipe the heads that are still to be seen. */
    __device__ __forceinline__ bool may_run_ahead() const
    {
        return !is_sum && args.may_run_ahead &&
               !chorale_packet_scrub_is_due(worker.packet_calls, 2);
    }

    __device__ __forceinline__ uint32_t half_offset() const
    {
        return half_offset_of(worker, args.job.half_bytes);
    }

    __device__ __forceinline__ packet_halves halves() const
    {
        return {args.job, boxes, signature(), flag(), half_offset()};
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

    /* Moves on to the first rank of the next batch. Returns false after the last. */
    __device__ __forceinline__ bool next_batch(uint32_t &first) const
    {
        return is_wide && (first += batch) < args.job.size;
    }

    static __device__ __forceinline__ uint32_t peers_in(const packet_phase &phase, uint32_t first)
    {
        return phase.peers[first / CHORALE_PACKET_BATCH];
    }

    /* `mask` is of the batch that starts at `first`. */
    template <int N>
    __device__ __forceinline__ void send(uint32_t first, uint32_t mask, uint32_t index,
                                         const uint2 (&values)[N])
    {
#pragma unroll
        for (int p = 0; p < batch; p++)
            ptx::store_relaxed_if(mask >> p & 1, pair_at(boxes[first + p].out, index),
                                  chorale_packet_make(values[p % N], flag()));
    }

    __device__ __forceinline__ bool is_multicast() const
    {
        return !is_sum && args.multicast_box;
    }

    /* A packet's flag shows that it has come, so the two addresses of its memory need no fence. */
    __device__ __forceinline__ void multicast(uint32_t index, chorale_packet_pair pair) const
    {
        char *all = reinterpret_cast<char *>(pair_at(args.multicast_box, index));
        chorale::multimem::store(all, uint64_t{pair.x});
        chorale::multimem::store(all + sizeof pair.x, uint64_t{pair.y});
    }

    __device__ __forceinline__ void send_to_all(const packet_phase &phase, bool is_sent,
                                                uint32_t unit, const uint2 (&value)[1])
    {
        if (is_multicast()) {
            if (is_sent && phase.bytes)
                multicast(phase.first_pair + unit, chorale_packet_make(value[0], flag()));
            return;
        }
        uint32_t first = 0;
#pragma unroll 1
        do
            send(first, is_sent ? peers_in(phase, first) : 0, phase.first_pair + unit, value);
        while (next_batch(first));
    }

    /* Waits for pair `index` from some ranks of a batch, polling them all at once, and the first
     * time also for all heads. Other ranks give `own`. Returns whether the warp may go on. */
    __device__ __forceinline__ bool receive(uint32_t first, uint32_t mask, uint32_t index,
                                            uint2 own, uint2 (&values)[batch])
    {
        if (!is_alive())
            return false;
        const chorale_packet_pair *head_places[head_turns], *places[batch];
        chorale_packet_pair expected[head_turns], found[head_turns], pairs[batch];
#pragma unroll
        for (int turn = 0; turn < head_turns; turn++) {
            head_places[turn] = pair_at(heads[turn].in, head_word::pair());
            found[turn] = expected[turn] = head_pair(heads[turn].expected_count);
        }
#pragma unroll
        for (int p = 0; p < batch; p++) {
            places[p] = pair_at(boxes[first + p].in, index);
            pairs[p] = chorale_packet_make(own, flag());
        }
        auto poll_briefly = [&] {
#pragma unroll 1
            for (uint32_t polls = 0; polls < fast_polls; polls++) {
#pragma unroll
                for (int turn = 0; turn < head_turns; turn++)
                    ptx::load_relaxed_if(!is_checked && is_peer(head_word::peer(turn)),
                                         head_places[turn], found[turn]);
#pragma unroll
                for (int p = 0; p < batch; p++)
                    ptx::load_relaxed_if(mask >> p & 1, places[p], pairs[p]);
                uint64_t head_diff = 0;
#pragma unroll
                for (int turn = 0; turn < head_turns; turn++)
                    head_diff |=
                        (found[turn].x ^ expected[turn].x) | (found[turn].y ^ expected[turn].y);
                uint32_t flag_diff = static_cast<uint32_t>(head_diff | head_diff >> 32);
#pragma unroll
                for (int p = 0; p < batch; p++)
                    flag_diff |= chorale_packet_flag_diff(pairs[p], flag());
                if (!__any_sync(whole_warp, flag_diff))
                    return true;
            }
            return false;
        };
        auto has_other_head = [&] {
            bool differs = false;
#pragma unroll
            for (int turn = 0; turn < head_turns; turn++)
                differs |= chorale_packet_has_arrived(found[turn], flag()) &&
                           word_of(found[turn]) != word_of(expected[turn]);
            return __any_sync(whole_warp, differs);
        };
        if (__builtin_expect(poll_briefly(), true)) {
#pragma unroll
            for (int p = 0; p < batch; p++)
                values[p] = chorale_packet_payload(pairs[p]);
        } else if (may_run_ahead() && !has_other_head()) {
            if (threadIdx.x == blockDim.x - 1)
                run_ahead(args.job.state, worker.calls, signature());
            return false;
        } else {
            uint64_t words[batch];
            if (!receive_slow_path(halves(), parts, first, mask, index, words))
                return give_up();
#pragma unroll
            for (int p = 0; p < batch; p++)
                values[p] = mask >> p & 1 ? make_uint2(words[p], words[p] >> 32) : own;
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

    __device__ __forceinline__ chorale_packet_pair head_pair(uint64_t count) const
    {
        return pair_of(head_word::pair() == count_pair ? count : signature().tag, flag());
    }

    __device__ __forceinline__ void begin()
    {
        worker = read_worker_state(args.job.state);
        if (is_multicast()) {
            worker.is_ahead = false; /* only in the other box */
            worker.packet_calls = CHORALE_PACKET_FIRST_CALL + args.multicast_calls[blockIdx.x];
            if (is_last_warp() && head_word::peer(0) == 0 && is_alive())
                multicast(head_word::pair(), head_pair(heads[0].sent_count));
            return;
        }
#pragma unroll
        for (int turn = 0; turn < head_turns; turn++)
            ptx::store_relaxed_if(is_last_warp() && is_peer(head_word::peer(turn)) && is_alive(),
                                  pair_at(heads[turn].out, head_word::pair()),
                                  head_pair(heads[turn].sent_count));
    }

    __device__ __forceinline__ void exchange_scales()
    {
        const uint64_t own = load_scale(args.operands);
#pragma unroll 1
        for (uint32_t p = thread_in_warp(); p < args.job.size; p += warp_size)
            ptx::store_relaxed_if(is_peer(p) && is_alive(), pair_at(boxes[p].out, scale_pair),
                                  pair_of(own, flag()));
#pragma unroll 1
        for (uint32_t p = thread_in_warp(); p < args.job.size; p += warp_size) {
            uint64_t scale = own;
            if (is_peer(p) && is_alive())
                gave_up = !halves().await_word(p, scale_pair, scale);
            scales[p] = scale;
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
            args.job.state.workers[blockIdx.x].calls = worker.calls + 1;
            if (is_multicast())
                args.multicast_calls[blockIdx.x] =
                    worker.packet_calls + 1 - CHORALE_PACKET_FIRST_CALL;
            else
                args.job.state.workers[blockIdx.x].packet_calls = worker.packet_calls + 1;
        }
    }

    /* Sends one unit to all peers in each round, or a different one to each of a batch. The first
     * loads of data come before the load of the block's state, so that they overlap. */
    template <int N>
    __device__ __forceinline__ void scatter_send()
    {
        uint32_t unit = threadIdx.x, first = 0;
        auto place_of = [&](int p) {
            if constexpr (N == 1)
                return unit_place(args.same_input, args.scatter_send.bytes, offset_of(unit));
            else
                return unit_place(parts[first + p].input, parts[first + p].input_bytes,
                                  offset_of(unit));
        };
        uint2 values[N];
        load_units(bits(), place_of, values);
        for (begin();;) {
            if constexpr (N == 1)
                send_to_all(args.scatter_send, is_alive() && place_of(0).exists(), unit, values);
            else
                send(first, is_alive() ? ranks_with_unit<batch>(place_of) : 0,
                     args.scatter_send.first_pair + unit, values);
            if (N == 1 || !next_batch(first)) {
                first = 0;
                if (row_offset(unit += blockDim.x) >= args.scatter_send.bytes)
                    break;
            }
            load_units(bits(), place_of, values);
        }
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

    /* Sets `result` in the last batch. */
    __device__ __forceinline__ void reduce(uint32_t first, const uint2 (&values)[batch],
                                           partial_result &partial, uint2 &result) const
    {
        auto combine = [&](auto format) {
            reduce_batch<decltype(format), is_wide>(is_common ? CHORALE_SUM : args.operands.op,
                                                    args.operands.divisor, first, args.job.size,
                                                    values, scales, partial, result);
        };
        if constexpr (is_common)
            with_common_format(args.operands.type, combine);
        else
            with_format(args.operands.vector_type, combine);
    }

    /* Passes on the one value that was received. All the others are zero. */
    static __device__ __forceinline__ void relay(const uint2 (&values)[batch], uint2 &result)
    {
#pragma unroll
        for (int p = 0; p < batch; p++)
            result = make_uint2(result.x | values[p].x, result.y | values[p].y);
    }

    /* The scatter_recv and gather_send phases. */
    __device__ __forceinline__ void reduce_phase()
    {
        uint32_t bytes = args.scatter_recv.bytes;
        for (uint32_t unit = threadIdx.x; row_offset(unit) < bytes; unit += blockDim.x) {
            uint32_t offset = offset_of(unit), first = 0;
            uint2 own[1], values[batch];
            partial_result partial = {};
            load_units(
                bits(),
                [&](int) {
                    return unit_place(args.reduce_input, is_sum || args.reduces ? bytes : 0,
                                      offset);
                },
                own);
#pragma unroll 1
            do {
                if (!receive(first, offset < bytes ? peers_in(args.scatter_recv, first) : 0,
                             args.scatter_recv.first_pair + unit, own[0], values))
                    return;
                if (is_sum || args.reduces)
                    reduce(first, values, partial, own[0]);
                else
                    relay(values, own[0]);
            } while (next_batch(first));
            if (!is_sum)
                send_to_all(args.gather_send, offset < bytes, unit, own);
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
            uint32_t first = 0;
            auto place_of = [&](int p) {
                const packet_parts &peer = parts[first + p];
                return unit_place(peer.output, peer.output_bytes, offset_of(unit));
            };
#pragma unroll 1
            do {
                uint2 values[batch];
                if (!receive(first, ranks_with_unit<batch>(place_of),
                             args.gather_recv.first_pair + unit, uint2(), values))
                    return;
                store_units(bits(), place_of, values);
            } while (next_batch(first));
        }
    }

    __device__ __forceinline__ void scrub()
    {
        halves().scrub();
        if (is_multicast())
            ptx::fence_aliases();
        ptx::fence();
    }
};

/* A second copy of the call: a loop around the first would add 0.15 us to it on 8 ranks. */
template <int Ranks, packet_scope Scope>
__device__ __noinline__ void run_again(const packet_args &args, const packet_boxes *boxes,
                                       const packet_parts *parts, uint64_t *scales)
{
    packet_call<Ranks, Scope>(args, boxes, parts, scales).run();
}

/* A kernel that has started early fetches its arguments while it waits for the one before. */
template <typename Argument>
__device__ __forceinline__ uint32_t fetch(const Argument &argument)
{
    uint32_t all = 0;
#pragma unroll
    for (uint32_t at = 0; at < sizeof argument; at += 32)
        all ^= reinterpret_cast<const uint32_t *>(&argument)[at / sizeof all];
    return all;
}

} // namespace

template <typename Entry, int Ranks>
struct by_rank {
    Entry of[Ranks];
};

#define PACKET_SUM_KERNEL(name, scope, ranks) \
    extern "C" __global__ void __launch_bounds__(PACKET_THREADS, 1) \
        chorale_##name##_##ranks(const __grid_constant__ packet_args args, \
                                 const __grid_constant__ by_rank<packet_boxes, ranks> boxes) \
    { \
        __shared__ uint64_t scales[ranks]; \
        ptx::need_now(fetch(args) ^ fetch(boxes)); \
        if (!packet_call<ranks, scope>(args, boxes.of, nullptr, scales).run()) \
            run_again<ranks, scope>(args, boxes.of, nullptr, scales); \
    }

#define PACKET_KERNEL(name, scope, ranks) \
    extern "C" __global__ void __launch_bounds__(PACKET_THREADS, 1) \
        chorale_##name##_##ranks(const __grid_constant__ packet_args args, \
                                 const __grid_constant__ by_rank<packet_boxes, ranks> boxes, \
                                 const __grid_constant__ by_rank<packet_parts, ranks> parts) \
    { \
        __shared__ uint64_t scales[ranks]; \
        ptx::need_now(fetch(args) ^ fetch(boxes) ^ fetch(parts)); \
        if (!packet_call<ranks, scope>(args, boxes.of, parts.of, scales).run()) \
            run_again<ranks, scope>(args, boxes.of, parts.of, scales); \
    }

#define PACKET_KERNELS(ranks) \
    PACKET_SUM_KERNEL(packet_sums, PACKETS_SUM, ranks) \
    PACKET_SUM_KERNEL(ragged_packet_sums, PACKETS_RAGGED_SUM, ranks) \
    PACKET_KERNEL(common_packets, PACKETS_COMMON, ranks) \
    PACKET_KERNEL(packets, PACKETS_ANY, ranks)

FOR_EACH_CAPACITY(PACKET_KERNELS)
