/* A semaphore is a 64-bit counter that only grows. One rank sets it, and it lies in the memory of
 * the rank that reads it.
 *
 * The .h files of this folder compile as C11 for CPU ranks and as CUDA device code for GPU ranks,
 * so that each protocol is written once. Users' kernels reach them through chorale_device.cuh,
 * which says what is stable. */
#ifndef CHORALE_DEVICE_DETAIL_SEMAPHORE_H
#define CHORALE_DEVICE_DETAIL_SEMAPHORE_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#include "../ptx.cuh"
#define CHORALE_INLINE static __device__ __forceinline__
#else
#define CHORALE_INLINE static inline
#endif

/* Acquires: what was written before the value was set can now be read. */
CHORALE_INLINE uint64_t chorale_semaphore_read(const uint64_t *semaphore)
{
#ifdef __CUDACC__
    return chorale::ptx::load_acquire(semaphore);
#else
    return __atomic_load_n(semaphore, __ATOMIC_ACQUIRE);
#endif
}

/* Orders nothing, so later loads need not wait for it. */
CHORALE_INLINE uint64_t chorale_semaphore_peek(const uint64_t *semaphore)
{
#ifdef __CUDACC__
    return chorale::ptx::load_relaxed(semaphore);
#else
    return __atomic_load_n(semaphore, __ATOMIC_RELAXED);
#endif
}

/* Releases what came before to whoever reads a semaphore that this thread sets afterwards. It is
 * separate from setting because a GPU's fence is slow, and one fence can serve many semaphores. */
CHORALE_INLINE void chorale_semaphore_fence(void)
{
#ifdef __CUDACC__
    chorale::ptx::fence();
#elif !defined(__SANITIZE_THREAD__)
    __atomic_thread_fence(__ATOMIC_ACQ_REL);
#endif
}

/* A sequentially consistent fence. It also keeps a store ahead of a later load, for two ends of
 * which at least one must see the other. */
CHORALE_INLINE void chorale_semaphore_fence_in_full(void)
{
#ifdef __CUDACC__
    chorale::ptx::fence_in_full();
#elif defined(__SANITIZE_THREAD__)
    static int word;
    __atomic_fetch_add(&word, 0, __ATOMIC_SEQ_CST);
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

// NOLINTNEXTLINE(readability-non-const-parameter): the check does not see the atomic store
CHORALE_INLINE void chorale_semaphore_set(uint64_t *semaphore, uint64_t value)
{
#ifdef __CUDACC__
    chorale::ptx::store_relaxed(semaphore, value);
#elif defined(__SANITIZE_THREAD__) /* which does not follow fences */
    __atomic_store_n(semaphore, value, __ATOMIC_RELEASE);
#else
    __atomic_store_n(semaphore, value, __ATOMIC_RELAXED);
#endif
}

#endif
