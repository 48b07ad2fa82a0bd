/* Delays and reorders a block's remote stores. A held store becomes visible when the block fences,
 * when a later store takes its place, in a wait once it is due, or after the kernel. Stores
 * to one address share a place, and so keep their order, which is all that PTX promises between
 * fences. Part of hooks.cuh. */
#ifndef TEST_LINKS_HELD_STORES_CUH
#define TEST_LINKS_HELD_STORES_CUH

#include <string.h>

#include "test/links/state.h"

extern "C" {
__constant__ uint64_t reservation;
}

namespace chorale::ptx
{

/* Holding all data would be too slow. A slot still has many stores held. */
constexpr uint32_t held_data_share = 16;

__device__ __forceinline__ links_state &emulated_links()
{
    return *reinterpret_cast<links_state *>(reservation);
}

__device__ __forceinline__ block_links &links_of_block()
{
    return emulated_links().blocks[blockIdx.x % STATE_BLOCKS];
}

__device__ __forceinline__ uint32_t scramble(uint64_t bits)
{
    bits *= 0x9e3779b97f4a7c15;
    return static_cast<uint32_t>((bits ^ bits >> 29) * 0xbf58476d1ce4e5b9 >> 32);
}

__device__ __forceinline__ void commit(const volatile held_store &store)
{
    void *to = reinterpret_cast<void *>(store.address);
    if (store.bytes == 16)
        real_store_relaxed(static_cast<ulonglong2 *>(to), {store.value[0], store.value[1]});
    else if (store.bytes == 8)
        real_store_relaxed(static_cast<uint64_t *>(to), store.value[0]);
    else
#pragma unroll 1
        for (uint32_t i = 0; i < store.bytes; i++)
            static_cast<volatile uint8_t *>(to)[i] = static_cast<uint8_t>(store.value[0] >> 8 * i);
}

/* Commits the store that has the place, if any, and puts another there unless `address` is 0. The
 * place's address changes only once that commit is visible. Fails if another thread is doing so. */
__device__ __forceinline__ bool try_replace_inline(held_store &place, uint64_t address,
                                                   ulonglong2 value, uint32_t bytes)
{
    volatile held_store &store = place;
    if (store.lock || atomicCAS(&place.lock, 0, 1))
        return false;
    __threadfence();
    if (store.address)
        commit(store);
    __threadfence();
    uint64_t now_ns = clock_ns();
    /* Most delays are short, so that flags overtake data. */
    uint32_t random = scramble(address + now_ns);
    store.due_ns = now_ns + ((random >> 3) % emulated_links().max_delay_ns >> random % 8);
    store.bytes = bytes;
    store.value[0] = value.x;
    store.value[1] = value.y;
    store.address = address;
    __threadfence();
    atomicExch(&place.lock, 0);
    return true;
}

static __device__ __noinline__ bool try_replace(held_store &place, uint64_t address,
                                                ulonglong2 value, uint32_t bytes)
{
    return try_replace_inline(place, address, value, bytes);
}

/* Returns once some thread has committed the store to `address`. Were each to take the lock in
 * turn, one fence of a warp would last milliseconds. */
__device__ __forceinline__ void release(held_store &place, uint64_t address)
{
    while (load_acquire(&place.address) == address && !try_replace(place, 0, {}, 0))
        ;
}

__device__ __forceinline__ bool hold_store(uint64_t address, ulonglong2 value, uint32_t bytes,
                                           bool is_flag)
{
    uint32_t hash = scramble(address / sizeof value);
    bool is_semaphore = is_flag && bytes == sizeof(uint64_t);
    if (!is_semaphore && hash / HELD_STORES % held_data_share)
        return false;
    held_store &place = links_of_block().held[hash % HELD_STORES];
    if (uint64_t held = load_acquire(&place.address); (held ^ address) < sizeof value)
        release(place, held);
    return try_replace(place, address, value, bytes);
}

__device__ __forceinline__ void release_if_held(held_store &place)
{
    if (uint64_t held = load_acquire(&place.address))
        release(place, held);
}

__device__ __forceinline__ void release_stores_of_block()
{
#pragma unroll 1
    for (held_store &place : links_of_block().held)
        release_if_held(place);
}

/* The store may be of another block, because that may have ended. This makes no call: kernels hung
 * where threads that had left one early met the rest at a barrier. */
__device__ __forceinline__ void release_a_due_store()
{
    uint32_t random = scramble(clock64() + (threadIdx.x << 20));
    uint32_t block = random >> 31 ? blockIdx.x : random / HELD_STORES % gridDim.x;
    held_store &place = emulated_links().blocks[block % STATE_BLOCKS].held[random % HELD_STORES];
    if (load_relaxed(&place.address) && load_relaxed(&place.due_ns) <= clock_ns())
        try_replace_inline(place, 0, {}, 0);
}

} // namespace chorale::ptx

#endif
