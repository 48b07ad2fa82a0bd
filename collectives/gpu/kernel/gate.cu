/* The gate kernel, which holds back a large call until every peer's stream has reached it. The
 * call's blocks each fill a multiprocessor even while they only wait for a late rank, whereas the
 * gate has a thread for each rank.
 *
 * The gate is only a hint. It orders no memory and checks no signature, and after 20 ms it exits.
 * The call's own kernel then starts, and can report a late rank. */
#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/wait.cuh"

static __device__ __forceinline__ void await_peer(const gate_args &args, uint32_t peer)
{
    constexpr uint64_t max_wait_ns = 20 * 1000000;
    constexpr uint32_t polls_per_check = 256;
    chorale_link link = load_link(&args.links[peer]);
    direct_header *own = reinterpret_cast<direct_header *>(link.inbox + args.direct_headers_offset);
    direct_header *theirs =
        reinterpret_cast<direct_header *>(link.outbox + args.direct_headers_offset);
    uint64_t gates = ptx::load_relaxed(&own->own_gates) + 1, start_ns = ptx::clock_ns();
    ptx::store_relaxed(&own->own_gates, gates);
    ptx::store_relaxed(&theirs->peer_gates, gates);
    for (uint32_t polls = 1; ptx::load_relaxed(&own->peer_gates) < gates; polls++)
        if (polls % polls_per_check == 0 &&
            (ptx::clock_ns() - start_ns > max_wait_ns || ptx::load_relaxed(&args.status->released)))
            return;
}

/* The gate overlaps the previous kernel, which hides its round trip. Two gates never overlap,
 * because that kernel waited for the last one. The gate waits for that kernel before it exits,
 * because the next kernel waits only for the gate. */
extern "C" __global__ void chorale_gate(const __grid_constant__ gate_args args)
{
    if (threadIdx.x < args.size && threadIdx.x != args.rank)
        await_peer(args, threadIdx.x);
    __syncthreads();
    ptx::let_next_kernel_start();
    ptx::await_previous_kernel();
}
