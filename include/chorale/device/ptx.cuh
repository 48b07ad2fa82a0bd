/* Chorale's inline PTX, except that of multimem.cuh. It needs compute capability 8.0 or later. */
#ifndef CHORALE_DEVICE_PTX_CUH
#define CHORALE_DEVICE_PTX_CUH

#include <stdint.h>
#include <type_traits>

/* A predicated instruction costs no branch, and its address can be made outside any loop. */
#define CHORALE_PTX_IF(operand, instruction) \
    "{ .reg .pred p; setp.ne.u32 p, " operand ", 0; @p " instruction "; }"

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

__device__ __forceinline__ void load_relaxed_if(bool condition, const ulonglong2 *from,
                                                ulonglong2 &value)
{
    asm volatile(CHORALE_PTX_IF("%2", "ld.relaxed.sys.global.v2.u64 {%0, %1}, [%3]")
                 : "+l"(value.x), "+l"(value.y)
                 : "r"(static_cast<uint32_t>(condition)), "l"(from)
                 : "memory");
}

__device__ __forceinline__ void store_relaxed_if(bool condition, ulonglong2 *to, ulonglong2 value)
{
    asm volatile(CHORALE_PTX_IF("%0", "st.relaxed.sys.global.v2.u64 [%1], {%2, %3}")::"r"(
                     static_cast<uint32_t>(condition)),
                 "l"(to), "l"(value.x), "l"(value.y)
                 : "memory");
}

__device__ __forceinline__ void fence()
{
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

__device__ __forceinline__ void fence_in_full()
{
    asm volatile("fence.sc.sys;" ::: "memory");
}

/* Accesses to the same memory by different addresses are ordered only if this lies between them. */
__device__ __forceinline__ void fence_aliases()
{
    asm volatile("fence.proxy.alias;" ::: "memory");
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

__device__ __forceinline__ void shared_store_release(uint32_t *to, uint32_t value)
{
    asm volatile("st.release.cta.shared.u32 [%0], %1;" ::"r"(shared_address(to)), "r"(value)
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

/* The register type for an access of `Bytes`. Fewer than four take a whole register. */
template <int Bytes>
using word =
    std::conditional_t<Bytes == 16, uint4, std::conditional_t<Bytes == 8, uint64_t, uint32_t>>;

/* Asks for the default cache policy, and saves the instructions that make one. */
struct no_policy {
};

template <int Bytes>
using size = std::integral_constant<int, Bytes>;

/* The address must be aligned to the size. Unless the condition holds, the value stays as it is. */
__device__ __forceinline__ void load_if(size<16>, bool condition, const void *from, uint64_t policy,
                                        uint4 &value)
{
    asm volatile(
        CHORALE_PTX_IF("%4",
                       "ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%5], %6")
        : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
        : "r"(uint32_t{condition}), "l"(from), "l"(policy)
        : "memory");
}

__device__ __forceinline__ void store_if(size<16>, bool condition, void *to, uint64_t policy,
                                         uint4 value)
{
    asm volatile(CHORALE_PTX_IF("%0", "st.global.L2::cache_hint.v4.u32 [%1], {%3, %4, %5, %6}, %2")
                 :
                 : "r"(uint32_t{condition}), "l"(to), "l"(policy), "r"(value.x), "r"(value.y),
                   "r"(value.z), "r"(value.w)
                 : "memory");
}

#define CHORALE_PTX_ACCESS(bytes, constraint, Policy, kind, policy_operand, policy_value) \
    __device__ __forceinline__ void load_if(size<bytes>, bool condition, const void *from, \
                                            Policy policy, word<bytes> &value) \
    { \
        asm volatile(CHORALE_PTX_IF("%1", "ld.global" kind " %0, [%2]" policy_operand) \
                     : "+" constraint(value) \
                     : "r"(uint32_t{condition}), "l"(from), "l"(policy_value) \
                     : "memory"); \
    } \
    __device__ __forceinline__ void store_if(size<bytes>, bool condition, void *to, Policy policy, \
                                             word<bytes> value) \
    { \
        asm volatile(CHORALE_PTX_IF("%1", "st.global" kind " [%2], %0" policy_operand) \
                     : \
                     : constraint(value), "r"(uint32_t{condition}), "l"(to), "l"(policy_value) \
                     : "memory"); \
    }

#define CHORALE_PTX_ACCESSES(bytes, type, constraint) \
    CHORALE_PTX_ACCESS(bytes, constraint, uint64_t, ".L2::cache_hint" type, ", %3", policy) \
    CHORALE_PTX_ACCESS(bytes, constraint, no_policy, type, "", uint64_t{0})

CHORALE_PTX_ACCESSES(1, ".u8", "r")
CHORALE_PTX_ACCESSES(2, ".u16", "r")
CHORALE_PTX_ACCESSES(4, ".u32", "r")
CHORALE_PTX_ACCESSES(8, ".u64", "l")

#undef CHORALE_PTX_ACCESSES
#undef CHORALE_PTX_ACCESS
#undef CHORALE_PTX_IF

/* ---- Programmatic dependent launch. These do nothing before compute capability 9.0. ---- */

/* A kernel that may have started early must call this before it touches global memory. */
__device__ __forceinline__ void await_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Forces the value to be computed at this point. The compiler keeps it because it may trigger a
 * profiler event, which is harmless. */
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
