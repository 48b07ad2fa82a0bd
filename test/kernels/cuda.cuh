/* As much of CUDA C++ as Chorale's kernels use, for the host's compiler. A file of modules/
 * includes this, then a kernel's source, and lists the entry points with HOST_KERNEL. */
#ifndef TEST_KERNELS_CUDA_CUH
#define TEST_KERNELS_CUDA_CUH

#include <type_traits>
#include <utility>

#include "collectives/plan/arith.h" /* before __CUDACC__, to get its portable conversions */
#include "test/kernels/emulator.h"

#define __CUDACC__
#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) alignas(bytes)
#define __shared__ static /* kernels.mk and the emulator give each block its own */

struct alignas(8) uint2 {
    uint32_t x, y;
};

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

struct alignas(16) ulonglong2 {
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

inline uint32_t min(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

inline uint64_t min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

template <typename Value>
Value __ldg(const Value *from)
{
    return *from;
}

inline int __ffs(uint32_t bits)
{
    return __builtin_ffs(bits);
}

inline int __clz(uint32_t bits)
{
    return bits ? __builtin_clz(bits) : 32;
}

inline int __popc(uint32_t bits)
{
    return __builtin_popcount(bits);
}

template <typename Word>
Word atomicAdd(Word *to, std::common_type_t<Word> value)
{
    thread_count_access();
    return __atomic_fetch_add(to, value, __ATOMIC_RELAXED);
}

inline void atomicMax(unsigned long long *to, unsigned long long value)
{
    thread_count_access();
    *to = *to < value ? value : *to;
}

inline uint32_t atomicInc(uint32_t *to, uint32_t most)
{
    thread_count_access();
    uint32_t before = *to; /* threads take turns only where an access is counted */
    *to = before >= most ? 0 : before + 1;
    return before;
}

inline void __threadfence()
{
}

inline void __nanosleep(uint32_t)
{
    thread_sleep();
}

inline bool __syncthreads_or(bool vote)
{
    return block_barrier(0, blockDim.x, true, vote);
}

inline void __syncthreads()
{
    __syncthreads_or(false);
}

inline void __syncwarp()
{
    warp_reduce(WARP_SYNC, 0);
}

inline void require_whole_warp(uint32_t mask)
{
    if (~mask)
        thread_trap("only operations of whole warps are emulated");
}

inline uint32_t __ballot_sync(uint32_t mask, bool vote)
{
    require_whole_warp(mask);
    return warp_reduce(WARP_VOTE, uint32_t{vote} << threadIdx.x % 32);
}

inline bool __any_sync(uint32_t mask, bool vote)
{
    return __ballot_sync(mask, vote);
}

inline bool __all_sync(uint32_t mask, bool vote)
{
    return !__ballot_sync(mask, !vote);
}

inline uint32_t __reduce_or_sync(uint32_t mask, uint32_t value)
{
    require_whole_warp(mask);
    return warp_reduce(WARP_OR, value);
}

inline uint32_t __reduce_min_sync(uint32_t mask, uint32_t value)
{
    require_whole_warp(mask);
    return warp_reduce(WARP_MIN, value);
}

inline uint32_t __reduce_max_sync(uint32_t mask, uint32_t value)
{
    require_whole_warp(mask);
    return warp_reduce(WARP_MAX, value);
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t bits)
{
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> bits % 32);
}

template <typename Word>
Word __shfl_sync(uint32_t mask, Word value, uint32_t source_lane)
{
    static_assert(std::is_integral_v<Word>);
    require_whole_warp(mask);
    return static_cast<Word>(warp_shuffle(value, source_lane));
}

template <typename Word>
Word __shfl_xor_sync(uint32_t mask, Word value, uint32_t distance)
{
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}

template <typename... Args, size_t... Index>
void call_kernel(void (*kernel)(Args...), void *const *arguments, std::index_sequence<Index...>)
{
    kernel(*static_cast<const Args *>(arguments[Index])...);
}

template <auto Kernel, typename... Args>
constexpr host_kernel describe_kernel(const char *name, void (*)(Args...))
{
    return {name, {sizeof(Args)...}, [](void *const *arguments) {
                call_kernel(Kernel, arguments, std::index_sequence_for<Args...>());
            }};
}

/* The alignment keeps the compiler from padding the entries, which the emulator reads as
 * an array. */
#define HOST_KERNEL(name) \
    __attribute__((used, section("host_kernels"), \
                   aligned(alignof(host_kernel)))) static constexpr host_kernel host_##name = \
        describe_kernel<name>(#name, name)

#include "test/kernels/ptx.cuh"

#endif
