/* All of Chorale's inline PTX. It needs compute capability 8.0 or later. */
#ifndef CHORALE_DEVICE_PTX_CUH
#define CHORALE_DEVICE_PTX_CUH

#include <stdint.h>

namespace chorale::ptx
{

/* ---- Ordering among all GPUs and the host ---- */

__device__ __forceinline__ uint64_t load_acquire(const uint64_t *from)
{
    uint64_t value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

__device__ __forceinline__ uint64_t load_relaxed(const uint64_t *from)
{
    uint64_t value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

__device__ __forceinline__ void store_relaxed(uint64_t *to, uint64_t value)
{
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

/* Each of the two words is atomic. The pair is not. */
__device__ __forceinline__ ulonglong2 load_relaxed(const ulonglong2 *from)
{
    ulonglong2 value;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(value.x), "=l"(value.y)
                 : "l"(from)
                 : "memory");
    return value;
}

__device__ __forceinline__ void store_relaxed(ulonglong2 *to, ulonglong2 value)
{
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(value.x),
                 "l"(value.y)
                 : "memory");
}

/* Predicated, so that they cost no branch, and their addresses can be made outside any loop. */
__device__ __forceinline__ void load_relaxed_if(bool condition, const ulonglong2 *from,
                                                ulonglong2 &value)
{
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.relaxed.sys.global.v2.u64 {%0, %1}, [%3]; }"
        : "+l"(value.x), "+l"(value.y)
        : "r"(static_cast<uint32_t>(condition)), "l"(from)
        : "memory");
}

__device__ __forceinline__ void store_relaxed_if(bool condition, ulonglong2 *to, ulonglong2 value)
{
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.relaxed.sys.global.v2.u64 [%1], {%2, %3}; }" ::
            "r"(static_cast<uint32_t>(condition)),
        "l"(to), "l"(value.x), "l"(value.y)
        : "memory");
}

__device__ __forceinline__ void fence()
{
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

/* ---- Ordering within a block, on shared memory ---- */

__device__ __forceinline__ uint32_t shared_address(const void *pointer)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ uint64_t shared_load_acquire(const uint64_t *from)
{
    uint64_t value;
    asm volatile("ld.acquire.cta.shared.u64 %0, [%1];"
                 : "=l"(value)
                 : "r"(shared_address(from))
                 : "memory");
    return value;
}

__device__ __forceinline__ uint32_t shared_load_acquire(const uint32_t *from)
{
    uint32_t value;
    asm volatile("ld.acquire.cta.shared.u32 %0, [%1];"
                 : "=r"(value)
                 : "r"(shared_address(from))
                 : "memory");
    return value;
}

__device__ __forceinline__ void shared_store_release(uint64_t *to, uint64_t value)
{
    asm volatile("st.release.cta.shared.u64 [%0], %1;" ::"r"(shared_address(to)), "l"(value)
                 : "memory");
}

__device__ __forceinline__ void shared_add_release(uint32_t *to, uint32_t value)
{
    asm volatile("red.release.cta.shared.add.u32 [%0], %1;" ::"r"(shared_address(to)), "r"(value)
                 : "memory");
}

/* Named barriers for `threads` threads, in whole warps. */
__device__ __forceinline__ void barrier_wait(uint32_t barrier, uint32_t threads)
{
    asm volatile("barrier.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/* Counts as arriving, but does not wait for the others. */
__device__ __forceinline__ void barrier_pass(uint32_t barrier, uint32_t threads)
{
    asm volatile("barrier.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/* Returns whether any of the threads voted true. */
__device__ __forceinline__ bool barrier_any(uint32_t barrier, uint32_t threads, bool vote)
{
    uint32_t any;
    asm volatile("{ .reg .pred p, q; setp.ne.u32 p, %3, 0; barrier.red.or.pred q, %1, %2, p;"
                 " selp.u32 %0, 1, 0, q; }"
                 : "=r"(any)
                 : "r"(barrier), "r"(threads), "r"(static_cast<uint32_t>(vote))
                 : "memory");
    return any;
}

/* ---- Bulk data ---- */

/* What the L2 cache should do with a line. Data that is touched once should leave first, so that
 * staging slots can stay. */
__device__ __forceinline__ uint64_t cache_policy(bool touched_once)
{
    uint64_t first, normal;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
    return touched_once ? first : normal;
}

__device__ __forceinline__ uint4 load(const void *from, uint64_t policy)
{
    uint4 value;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(from), "l"(policy)
                 : "memory");
    return value;
}

__device__ __forceinline__ void store(void *to, uint4 value, uint64_t policy)
{
    asm volatile("st.global.L2::cache_hint.v4.u32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(to),
                 "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "l"(policy)
                 : "memory");
}

/* Predicated, so that they cost no branch. Without the load, the value is zero. */
__device__ __forceinline__ uint2 load_if(bool condition, const void *from)
{
    uint2 value = {0, 0};
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.v2.u32 {%0, %1}, [%3]; }"
                 : "+r"(value.x), "+r"(value.y)
                 : "r"(static_cast<uint32_t>(condition)), "l"(from)
                 : "memory");
    return value;
}

__device__ __forceinline__ void store_if(bool condition, void *to, uint2 value)
{
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.u32 [%1], {%2, %3}; }" ::"r"(
            static_cast<uint32_t>(condition)),
        "l"(to), "r"(value.x), "r"(value.y)
        : "memory");
}

/* ---- Overlapping launches. Before compute capability 9.0 there are none, and these do nothing.
 * ---- */

/* A kernel that may have started early must call this before it touches global memory. */
__device__ __forceinline__ void await_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Has the value computed here. The compiler keeps it for the sake of a profiler's event, which is
 * harmless if it ever fires. */
__device__ __forceinline__ void need_now(uint32_t value)
{
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0x9e3779b9; @p pmevent 0; }" ::"r"(value));
}

__device__ __forceinline__ void let_next_kernel_start()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__device__ __forceinline__ uint64_t clock_ns()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

} // namespace chorale::ptx

#endif
