/* Charges remote stores for the links of a switch: one out of each rank, and one into it. A store
 * takes its turn on both, and its warp waits while more than a latency's worth is queued. So ranks
 * that send to one peer slow each other, and time in which a link is idle is lost.
 *
 * The data itself is stored at once. Only flags and fences wait for it, as a correct protocol
 * cannot tell the difference. Part of hooks.cuh. */
#ifndef TEST_LINKS_LINK_CLOCKS_CUH
#define TEST_LINKS_LINK_CLOCKS_CUH

#include "test/links/held_stores.cuh"

namespace chorale::ptx
{

__device__ __forceinline__ void sleep_until(uint64_t time_ns)
{
    while (clock_ns() < time_ns)
        __nanosleep(200);
}

__device__ __forceinline__ unsigned long long *as_atomic(uint64_t *word)
{
    return reinterpret_cast<unsigned long long *>(word);
}

/* Returns when the turn ends. */
__device__ __forceinline__ uint64_t take_turn(uint64_t *clock, uint64_t now, uint64_t ticks)
{
    atomicMax(as_atomic(clock), now);
    return atomicAdd(as_atomic(clock), ticks) + ticks;
}

/* A warp's flags wait out the latency before they are stored, and those of one burst do so
 * together. A real warp would be free meanwhile, so this errs on the slow side. */
__device__ __forceinline__ void delay_flag()
{
    volatile uint64_t &last_ns = links_of_block().last_flag_ns[threadIdx.x / 32];
    uint64_t now_ns = clock_ns(), latency_ns = emulated_links().latency_ns;
    if (now_ns - last_ns > latency_ns / 4)
        sleep_until(now_ns + latency_ns);
    last_ns = clock_ns();
}

__device__ __forceinline__ void charge_store(uint64_t address, uint32_t bytes, bool is_flag)
{
    links_state &state = emulated_links();
    uint64_t arena = address - (address - reservation) % MAPPING_BYTES;
    uint32_t together = __match_any_sync(__activemask(), arena);
    if (threadIdx.x % 32 == __ffs(together) - 1) {
        uint32_t ticks = (__popc(together) * bytes * 1000 * TICKS_PER_NS - 1) / state.mb_per_s + 1;
        uint64_t now = clock_ns() * TICKS_PER_NS;
        uint64_t sent = take_turn(&state.egress, now, ticks);
        uint64_t received =
            take_turn(reinterpret_cast<uint64_t *>(arena + INGRESS_OFFSET), now, ticks);
        uint64_t passed_ns = max(sent, received) / TICKS_PER_NS;
        if (!is_flag)
            atomicMax(as_atomic(&links_of_block().last_arrival_ns), passed_ns + state.latency_ns);
        sleep_until(passed_ns - state.latency_ns);
    }
    __syncwarp(together);
    if (is_flag)
        delay_flag();
}

/* A fence waits until the peers have acknowledged the block's stores. */
__device__ __forceinline__ void await_acknowledgements()
{
    sleep_until(load_relaxed(&links_of_block().last_arrival_ns) + emulated_links().latency_ns);
}

} // namespace chorale::ptx

#endif
