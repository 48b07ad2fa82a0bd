/* As much of CUDA C++ and of ptx.cuh as the multicast kernels need, for the host's compiler. */
#ifndef CHORALE_DEVICE_PTX_CUH
#define CHORALE_DEVICE_PTX_CUH

#include <stdint.h>
#include <string.h>
#include <time.h>
#include <type_traits>

#include "collectives/plan/arith.h" /* as the host sees it */

extern "C" {
#include "test/driver/switch.h"
}

#define __CUDACC__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__
#define __shared__ static thread_local /* a block is one host thread */

struct uint2 {
    uint32_t x, y;
};

struct uint4 {
    uint32_t x, y, z, w;
};

struct ulonglong2 {
    uint64_t x, y;
};

inline uint2 make_uint2(uint32_t x, uint32_t y)
{
    return {x, y};
}

inline ulonglong2 make_ulonglong2(uint64_t x, uint64_t y)
{
    return {x, y};
}

static thread_local struct {
    uint32_t x, y, z;
} threadIdx, blockIdx, blockDim;

/* These let the block's other threads run. */
static bool __syncthreads_or(bool vote);
static bool __any_sync(uint32_t mask, bool vote);
static void __nanosleep(uint32_t ns);

inline void __syncthreads()
{
    __syncthreads_or(false);
}

inline void __syncwarp()
{
    __any_sync(~0u, false);
}

inline bool __all_sync(uint32_t mask, bool vote)
{
    return !__any_sync(mask, !vote);
}

template <typename Word>
Word atomicAdd(Word *to, int value)
{
    return __atomic_fetch_add(to, value, __ATOMIC_SEQ_CST);
}

namespace chorale::ptx
{

inline void copy_aligned(void *to, const void *from, size_t bytes, const void *in_memory)
{
    if (reinterpret_cast<uintptr_t>(in_memory) % bytes)
        mock_error("a kernel", "an address is misaligned");
    memcpy(to, from, bytes);
}

inline uint64_t load_acquire(const uint64_t *from)
{
    return __atomic_load_n(from, __ATOMIC_ACQUIRE);
}

inline uint64_t load_relaxed(const uint64_t *from)
{
    return __atomic_load_n(from, __ATOMIC_RELAXED);
}

inline void store_relaxed(uint64_t *to, uint64_t value)
{
    __atomic_store_n(to, value, __ATOMIC_RELAXED);
}

inline ulonglong2 load_relaxed(const ulonglong2 *from)
{
    ulonglong2 value;
    copy_aligned(&value, from, sizeof value, from);
    return value;
}

inline void store_relaxed(ulonglong2 *to, ulonglong2 value)
{
    copy_aligned(to, &value, sizeof value, to);
}

inline void fence()
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

inline void fence_in_full()
{
    fence();
}

template <int Bytes>
using word = std::conditional_t<Bytes == 16, uint4, uint64_t>;

template <int Bytes>
using size = std::integral_constant<int, Bytes>;

struct no_policy {
};

template <int Bytes, typename Policy>
void load_if(size<Bytes>, bool condition, const void *from, Policy, word<Bytes> &value)
{
    if (condition)
        copy_aligned(&value, from, Bytes, from);
}

template <int Bytes, typename Policy>
void store_if(size<Bytes>, bool condition, void *to, Policy, word<Bytes> value)
{
    if (condition)
        copy_aligned(to, &value, Bytes, to);
}

inline uint64_t clock_ns()
{
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * uint64_t{1000000000} + now.tv_nsec;
}

/* The host has no use for these. */
inline void fence_aliases()
{
}
inline void await_previous_kernel()
{
}

inline uint64_t cache_policy(bool)
{
    return 0;
}

/* Only the other kernels' headers name these. */
void load_relaxed_if(bool condition, const ulonglong2 *from, ulonglong2 &value);
void store_relaxed_if(bool condition, ulonglong2 *to, ulonglong2 value);
bool barrier_any(uint32_t barrier, uint32_t threads, bool vote);

} // namespace chorale::ptx

#endif
