/* Included ahead of each kernel of the build with emulated links. It passes the stores of ptx.cuh
 * that may reach a peer, its fences and failed polls through held_stores.cuh and link_clocks.cuh.
 */
#ifndef TEST_LINKS_HOOKS_CUH
#define TEST_LINKS_HOOKS_CUH

#define store_relaxed real_store_relaxed
#define store_relaxed_if real_store_relaxed_if
#define store_if real_store_if
#define fence real_fence
#define fence_in_full real_fence_in_full
#include <chorale/device/ptx.cuh>
#undef store_relaxed
#undef store_relaxed_if
#undef store_if
#undef fence
#undef fence_in_full

#include "test/links/held_stores.cuh"
#include "test/links/link_clocks.cuh"

namespace chorale::ptx
{

/* Returns whether the store has been held back. */
static __device__ __noinline__ bool store_remotely(uint64_t address, ulonglong2 value,
                                                   uint32_t bytes, bool is_flag)
{
    if (emulated_links().mb_per_s && address - reservation < BUFFERS_OFFSET)
        charge_store(address, bytes, is_flag);
    return emulated_links().max_delay_ns && hold_store(address, value, bytes, is_flag);
}

template <int Bytes, typename Value>
__device__ __forceinline__ bool is_held(void *to, Value value, bool is_flag)
{
    uint64_t address = reinterpret_cast<uintptr_t>(to);
    ulonglong2 words = {};
    memcpy(&words, &value, sizeof value);
    return address - reservation < RESERVED_BYTES && store_remotely(address, words, Bytes, is_flag);
}

static __device__ __noinline__ void before_fence(uint32_t file)
{
    if (emulated_links().mb_per_s)
        await_acknowledgements();
    if (emulated_links().max_delay_ns && file != emulated_links().file_without_fences)
        release_stores_of_block();
}

__device__ __forceinline__ void store_relaxed(uint64_t *to, uint64_t value)
{
    if (!is_held<sizeof value>(to, value, true))
        real_store_relaxed(to, value);
}

__device__ __forceinline__ void store_relaxed(ulonglong2 *to, ulonglong2 value)
{
    if (!is_held<sizeof value>(to, value, true))
        real_store_relaxed(to, value);
}

__device__ __forceinline__ void store_relaxed_if(bool condition, ulonglong2 *to, ulonglong2 value)
{
    if (condition)
        store_relaxed(to, value);
}

template <int Bytes, typename Policy>
__device__ __forceinline__ void store_if(size<Bytes> bytes, bool condition, void *to, Policy policy,
                                         word<Bytes> value)
{
    real_store_if(bytes, condition && !is_held<Bytes>(to, value, false), to, policy, value);
}

__device__ __forceinline__ void fence(uint32_t file = 1)
{
    before_fence(file);
    real_fence();
}

__device__ __forceinline__ void fence_in_full()
{
    before_fence(1);
    real_fence_in_full();
}

} // namespace chorale::ptx

#define spin_timer real_spin_timer
#include <chorale/device/detail/spin_timer.cuh>
#undef spin_timer

namespace chorale::detail
{

struct spin_timer : real_spin_timer {
    __device__ __forceinline__ bool count_poll()
    {
        if (ptx::emulated_links().max_delay_ns)
            ptx::release_a_due_store();
        return real_spin_timer::count_poll();
    }
};

} // namespace chorale::detail

#include <chorale/device/detail/semaphore.h>

#define chorale_semaphore_fence() \
    chorale::ptx::fence(std::integral_constant<uint32_t, file_name_hash(__FILE__)>::value)

#endif
