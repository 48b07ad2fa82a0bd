/* The queue of moves inside one block of the pipeline kernel. Ticket t uses entry t % queue_length.
 * A move's data is cut into units, whose numbers run on from one move to the next.
 *
 * Dispatcher:   D1 take a ticket and a range of units; D2 acquire retired > t - queue_length;
 *               fill the entry; D3 release the range, and then progress += lap - units.
 * Copy warp:    M1 take a unit; M2 acquire the range that holds it; move it;
 *               M3 release progress += 1.
 * Signal warp:  N1 acquire progress = a whole number of laps; fence; send the notices;
 *               N2 release retired = t + 1.
 *
 * D3 -> M2 carries S1 or R1 of lane.h to the copy warps, and M3 -> N1 carries their work to S2 or
 * R2. A move is queued only when its lanes are ready, so nothing in the queue waits for a peer. */
#ifndef COLLECTIVES_GPU_KERNEL_MOVE_QUEUE_CUH
#define COLLECTIVES_GPU_KERNEL_MOVE_QUEUE_CUH

#include <chorale/device/detail/fifo.h>

#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/wait.cuh"

/* wide_pipeline.cu raises it. Its moves are so large that a short queue is enough. */
#ifndef PIPELINE_FAN
#define PIPELINE_FAN MAX_FAN
#endif

#ifndef PIPELINE_TRANSFORM
#define PIPELINE_TRANSFORM none
#endif

namespace
{

enum class transform_kind { none, to_float32, rows };
constexpr bool sums_to_float32 = transform_kind::PIPELINE_TRANSFORM == transform_kind::to_float32;
constexpr bool moves_rows = transform_kind::PIPELINE_TRANSFORM == transform_kind::rows;
constexpr bool has_transform = sums_to_float32 || moves_rows;

constexpr int end_turns = warp_turns(PIPELINE_FAN);
constexpr uint32_t queue_length = end_turns == 1 ? 16 : 4;
constexpr uint32_t queue_lap = 1u << 20; /* more than the units of any move */

struct move_side {
    char *addresses[PIPELINE_FAN];
    chorale_notice notices[PIPELINE_FAN];
    shared_lane_state *shared_lanes[PIPELINE_FAN]; /* by notice, in a call that has any */
    uint32_t count;
    uint32_t lanes[end_turns];    /* a bit for each notice */
    bool is_buffer[PIPELINE_FAN]; /* by address: it is the user's */
};

/* A reduction of few sources takes longer units, to have as many loads in flight as the others. */
enum class move_shape : uint8_t { copy, reduce_few, reduce_many };

struct move {
    move_side from, to;
    uint32_t bytes[warp_size]; /* of each pair; other moves have one */
    uint32_t units_per_item;
    uint32_t divisor;
    uint8_t op;
    uint8_t bits; /* the low bits of all addresses, joined by `|` */
    bool is_paired;
    bool from_all, to_all; /* the side is one multicast address */
    move_shape shape;
    bool widens; /* in a sum to float32: it reduces the ranks' inputs */
};

struct ticket {
    uint32_t number, first_unit;
};

struct move_queue {
    move moves[queue_length];
    uint64_t ranges[queue_length]; /* first unit << 32 | units */
    uint32_t progress[queue_length];
    uint64_t issued; /* units << 32 | tickets */
    uint32_t claimed_units, retired, idle_dispatchers, has_lead_ended;
    uint32_t abandoned_for; /* 0, or 1 + the rank because of which the call cannot finish */
    uint64_t lead;          /* the first step's items << 32 | the ticket after its latest */
    uint64_t scales[end_turns * warp_size]; /* by source of the step that scales */

    /* Whole warps call every function. A barrier must follow reset(). */
    __device__ __forceinline__ void reset()
    {
        if (threadIdx.x < queue_length)
            ranges[threadIdx.x] = progress[threadIdx.x] = 0;
        if (threadIdx.x == 0)
            issued = lead = claimed_units = retired = idle_dispatchers = has_lead_ended =
                abandoned_for = 0;
    }

    __device__ __forceinline__ ticket reserve(uint32_t units)
    {
        unsigned long long before = 0;
        if (thread_in_warp() == 0) { /* D1 */
            before = atomicAdd(reinterpret_cast<unsigned long long *>(&issued),
                               static_cast<unsigned long long>(units) << 32 | 1);
        }
        before = __shfl_sync(whole_warp, before, 0);
        ticket ticket = {static_cast<uint32_t>(before), static_cast<uint32_t>(before >> 32)};
        while (ticket.number - ptx::shared_load_acquire(&retired) >= queue_length) /* D2 */
            pause_briefly();
        return ticket;
    }

    __device__ __forceinline__ void publish(ticket ticket, uint32_t units)
    {
        uint32_t entry = ticket.number % queue_length;
        __syncwarp();
        if (thread_in_warp() == 0) { /* D3 */
            ptx::shared_store_release(&ranges[entry], uint64_t{ticket.first_unit} << 32 | units);
            ptx::shared_add_release(&progress[entry], queue_lap - units);
        }
    }

    __device__ __forceinline__ void publish_lead(uint32_t items, ticket latest)
    {
        if (thread_in_warp() == 0)
            ptx::shared_store_release(&lead, uint64_t{items} << 32 | (latest.number + 1));
    }

    /* Waits until the first step has moved `items`, counted over all slices. Returns false if that
     * step has aborted. */
    __device__ __forceinline__ bool await_lead(uint32_t items)
    {
        for (;; pause_briefly()) {
            bool has_stopped = ptx::shared_load_acquire(&has_lead_ended);
            uint64_t seen = ptx::shared_load_acquire(&lead);
            if (__all_sync(whole_warp, static_cast<int32_t>((seen >> 32) - items) >= 0)) {
                while (static_cast<int32_t>(ptx::shared_load_acquire(&retired) - seen) < 0)
                    pause_briefly();
                return true;
            }
            if (__all_sync(whole_warp, has_stopped))
                return false;
        }
    }

    /* Has all dispatchers stop at their next wait. Any thread may call it. */
    __device__ __forceinline__ void abandon(uint32_t peer)
    {
        ptx::shared_store_release(&abandoned_for, 1 + peer);
    }

    __device__ __forceinline__ void close_dispatcher(bool is_first)
    {
        __syncwarp();
        if (thread_in_warp() == 0 && is_first)
            ptx::shared_add_release(&has_lead_ended, 1);
        if (thread_in_warp() == 0)
            ptx::shared_add_release(&idle_dispatchers, 1);
    }

    /* Whether all dispatchers have finished. If so, `end` has the totals. */
    __device__ __forceinline__ bool is_closed(uint32_t dispatchers, ticket &end)
    {
        if (!__all_sync(whole_warp, ptx::shared_load_acquire(&idle_dispatchers) == dispatchers))
            return false;
        uint64_t totals = ptx::shared_load_acquire(&issued);
        end = {static_cast<uint32_t>(totals), static_cast<uint32_t>(totals >> 32)};
        return true;
    }

    /* Waits for a unit, and gives its entry and its number in that move. False at the end. */
    __device__ __forceinline__ bool claim(uint32_t dispatchers, uint32_t &entry, uint32_t &index)
    {
        uint32_t unit = __shfl_sync(whole_warp, thread_in_warp() ? 0 : atomicAdd(&claimed_units, 1),
                                    0); /* M1 */
        for (;; pause_briefly()) {
            uint64_t range = thread_in_warp() < queue_length
                                 ? ptx::shared_load_acquire(&ranges[thread_in_warp()])
                                 : 0; /* M2 */
            index = unit - static_cast<uint32_t>(range >> 32);
            if (uint32_t holders =
                    __ballot_sync(whole_warp, index < static_cast<uint32_t>(range))) {
                entry = __ffs(holders) - 1;
                index = __shfl_sync(whole_warp, index, entry);
                __syncwarp();
                return true;
            }
            ticket end;
            if (is_closed(dispatchers, end) && static_cast<int32_t>(unit - end.first_unit) >= 0)
                return false;
        }
    }

    __device__ __forceinline__ void complete(uint32_t entry)
    {
        __syncwarp();
        if (thread_in_warp() == 0)
            ptx::shared_add_release(&progress[entry], 1); /* M3 */
    }

    /* Waits for the move with ticket `next`, and returns how many have finished from there on.
     * Returns 0 at the end. */
    __device__ __forceinline__ uint32_t await_finished(uint32_t dispatchers, uint32_t next)
    {
        for (uint32_t number = next + thread_in_warp();; pause_briefly()) {
            uint32_t made = ptx::shared_load_acquire(&progress[number % queue_length]); /* N1 */
            bool finished =
                thread_in_warp() < queue_length && made == (number / queue_length + 1) * queue_lap;
            if (uint32_t run = __ffs(~__ballot_sync(whole_warp, finished)) - 1) {
                __syncwarp();
                return run;
            }
            ticket end;
            if (is_closed(dispatchers, end) && end.number == next)
                return 0;
        }
    }

    __device__ __forceinline__ void retire(uint32_t count)
    {
        __syncwarp();
        if (thread_in_warp() == 0)
            ptx::shared_add_release(&retired, count); /* N2 */
    }
};

} // namespace

#endif
