/* The host's version of <chorale/device/ptx.cuh>, whose include guard it takes. Part
 * of cuda.cuh. */
#ifndef CHORALE_DEVICE_PTX_CUH
#define CHORALE_DEVICE_PTX_CUH

#include <string.h>
#include <time.h>

namespace chorale::ptx
{

template <size_t Bytes>
void begin_access(const void *address)
{
    if (reinterpret_cast<uintptr_t>(address) % Bytes)
        thread_trap("an address is misaligned");
    thread_count_access();
}

/* ---- Ordering among all GPUs and the host ---- */

inline uint64_t load_acquire(const uint64_t *from)
{
    begin_access<sizeof *from>(from);
    return __atomic_load_n(from, __ATOMIC_ACQUIRE);
}

inline uint64_t load_relaxed(const uint64_t *from)
{
    return load_acquire(from);
}

inline void store_relaxed(uint64_t *to, uint64_t value)
{
    begin_access<sizeof *to>(to);
    __atomic_store_n(to, value, __ATOMIC_RELAXED);
}

/* Other threads may run between the two words, so a pair can be seen torn. */
inline ulonglong2 load_relaxed(const ulonglong2 *from)
{
    begin_access<sizeof *from>(from);
    return {load_relaxed(&from->x), load_relaxed(&from->y)};
}

inline void store_relaxed(ulonglong2 *to, ulonglong2 value)
{
    begin_access<sizeof *to>(to);
    store_relaxed(&to->x, value.x);
    store_relaxed(&to->y, value.y);
}

inline void load_relaxed_if(bool condition, const ulonglong2 *from, ulonglong2 &value)
{
    if (condition)
        value = load_relaxed(from);
}

inline void store_relaxed_if(bool condition, ulonglong2 *to, ulonglong2 value)
{
    if (condition)
        store_relaxed(to, value);
}

/* These matter only to the library's host threads. */
inline void fence()
{
    __atomic_thread_fence(__ATOMIC_ACQ_REL);
}

inline void fence_in_full()
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

inline void fence_aliases()
{
}

/* ---- Ordering within a block, on shared memory ---- */

template <typename Word>
Word &shared_word(Word *address)
{
    if (!block_shares(address))
        thread_trap("an address is not in shared memory");
    begin_access<sizeof *address>(address);
    return *address;
}

template <typename Word>
Word shared_load_acquire(const Word *from)
{
    return shared_word(from);
}

template <typename Word>
void shared_store_release(Word *to, std::common_type_t<Word> value)
{
    shared_word(to) = value;
}

inline void shared_add_release(uint32_t *to, uint32_t value)
{
    shared_word(to) += value;
}

inline void barrier_wait(uint32_t barrier, uint32_t threads)
{
    block_barrier(barrier, threads, true, false);
}

inline void barrier_pass(uint32_t barrier, uint32_t threads)
{
    block_barrier(barrier, threads, false, false);
}

inline bool barrier_any(uint32_t barrier, uint32_t threads, bool vote)
{
    return block_barrier(barrier, threads, true, vote);
}

/* ---- Bulk data ---- */

inline uint64_t cache_policy(bool)
{
    return 0;
}

template <int Bytes>
using word =
    std::conditional_t<Bytes == 16, uint4, std::conditional_t<Bytes == 8, uint64_t, uint32_t>>;

struct no_policy {
};

template <int Bytes>
using size = std::integral_constant<int, Bytes>;

template <int Bytes, typename Policy>
void load_if(size<Bytes>, bool condition, const void *from, Policy, word<Bytes> &value)
{
    if (!condition)
        return;
    begin_access<Bytes>(from);
    value = {};
    memcpy(&value, from, Bytes);
}

template <int Bytes, typename Policy>
void store_if(size<Bytes>, bool condition, void *to, Policy, word<Bytes> value)
{
    if (!condition)
        return;
    begin_access<Bytes>(to);
    memcpy(to, &value, Bytes);
}

/* ---- Overlapping launches ---- */

inline void await_previous_kernel()
{
    thread_await_previous_kernel();
}

inline void need_now(uint32_t)
{
}

inline void let_next_kernel_start()
{
    block_let_next_kernel_start();
}

inline uint64_t clock_ns()
{
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * uint64_t{1000000000} + now.tv_nsec;
}

} // namespace chorale::ptx

#endif
