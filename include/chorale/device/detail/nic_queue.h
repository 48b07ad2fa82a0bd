/* The send and completion queues of a reliable queue pair on an mlx5 NIC, in the NIC's own formats.
 * Kernels and host threads post with these functions; see transports/ibgda. Users' kernels are
 * compiled against the structs, so they must not change.
 *
 * Every work request (WQE) takes one entry and asks for a completion (CQE), so request i completes
 * in entry i. The NIC ignores overruns, and nobody consumes completions: any thread can look one
 * up. A failed request never frees its entry, which keeps the first error there for the host. */
#ifndef CHORALE_DEVICE_DETAIL_NIC_QUEUE_H
#define CHORALE_DEVICE_DETAIL_NIC_QUEUE_H

#include "semaphore.h"

/* transports/ibgda/mlx5.c checks these against rdma-core's. */
enum {
    CHORALE_NIC_ENTRY_WORDS = 8, /* of either queue */
    CHORALE_NIC_WRITE = 0x08,
    CHORALE_NIC_READ = 0x10,
    CHORALE_NIC_SIGNALED = 0x08,
    CHORALE_NIC_FENCE = 0x80, /* the request waits for earlier reads */
    CHORALE_NIC_CQE_DONE = 0,
    CHORALE_NIC_CQE_INVALID = 15
};
#define CHORALE_NIC_INLINE 0x80000000u

/* What the host and a queue's posters tell each other, in pinned host memory. */
struct chorale_nic_status {
    uint64_t is_connected; /* releases the next two */
    uint64_t peer_inbox, peer_key;
    uint64_t
        posted; /* requests; without a doorbell of its own, a kernel has the host ring for them */
};

/* It lies in its posters' memory. The queues themselves are in pinned host memory. */
struct chorale_nic_queue {
    uint64_t *requests;
    const uint64_t *completions;
    uint64_t *record;   /* the doorbell record */
    uint64_t *doorbell; /* NULL if the posters cannot reach it */
    struct chorale_nic_status *status;
    uint32_t request_mask, completion_mask;
    uint32_t window; /* how many requests may be in flight */
    uint32_t qp_number, peer, unused;

    /* For kernels; see nic_post.cuh. */
    unsigned long long reserved, written, rung, completed;
    uint64_t is_connected, peer_inbox, peer_key; /* copies of the status */
};

/* Memory that a queue's requests copy between, at equal offsets. */
struct chorale_nic_route {
    struct chorale_nic_queue *queue;
    uint64_t start, peer_start; /* the second is 0 for the inbox of the queue's own link */
    uint32_t key, peer_key;
};

/* A write or a read. If it has no bytes, it writes `local` itself, as a semaphore's value. */
struct chorale_nic_request {
    uint64_t local, remote;
    uint32_t bytes, key, peer_key;
    uint8_t opcode, flags;
};

enum chorale_nic_state { CHORALE_NIC_PENDING, CHORALE_NIC_DONE, CHORALE_NIC_FAILED };

/* The NIC is big-endian, and GPUs and their hosts are not. */
CHORALE_INLINE uint64_t chorale_nic_word(uint32_t first, uint32_t second)
{
#ifdef __CUDA_ARCH__
    return (uint64_t)__byte_perm(second, 0, 0x0123) << 32 | __byte_perm(first, 0, 0x0123);
#else
    return __builtin_bswap64((uint64_t)first << 32 | second);
#endif
}

CHORALE_INLINE uint64_t chorale_nic_address(uint64_t address)
{
    return chorale_nic_word((uint32_t)(address >> 32), (uint32_t)address);
}

/* Orders stores for the NIC. A CPU's ordinary fence does not cover the doorbell's mapping. */
CHORALE_INLINE void chorale_nic_fence(void)
{
#if defined(__CUDACC__) || defined(__SANITIZE_THREAD__)
    chorale_semaphore_fence();
#elif defined(__x86_64__)
    __asm__ volatile("sfence" ::: "memory");
#elif defined(__aarch64__)
    __asm__ volatile("dsb st" ::: "memory");
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

CHORALE_INLINE uint64_t *chorale_nic_entry(const struct chorale_nic_queue *queue, uint64_t index)
{
    return queue->requests + (index & queue->request_mask) * CHORALE_NIC_ENTRY_WORDS;
}

CHORALE_INLINE void chorale_nic_write_segment(uint64_t *segment, uint64_t first, uint64_t second)
{
#ifdef __CUDACC__
    chorale::ptx::store_relaxed((ulonglong2 *)segment, make_ulonglong2(first, second));
#else
    segment[0] = first;
    segment[1] = second;
#endif
}

/* Writes a control segment, a remote address, and a pointer or inline data. Returns the first word,
 * for the doorbell. */
CHORALE_INLINE uint64_t chorale_nic_write_request(const struct chorale_nic_queue *queue,
                                                  uint64_t index,
                                                  struct chorale_nic_request request)
{
    uint64_t *entry = chorale_nic_entry(queue, index);
    uint64_t first = chorale_nic_word((uint32_t)(index & 0xffff) << 8 | request.opcode,
                                      queue->qp_number << 8 | 3 /* segments */);
    chorale_nic_write_segment(entry, first,
                              chorale_nic_word(CHORALE_NIC_SIGNALED | request.flags, 0));
    chorale_nic_write_segment(entry + 2, chorale_nic_address(request.remote),
                              chorale_nic_word(request.peer_key, 0));
    if (request.bytes)
        chorale_nic_write_segment(entry + 4, chorale_nic_word(request.bytes, request.key),
                                  chorale_nic_address(request.local));
    else
        chorale_nic_write_segment(entry + 4,
                                  chorale_nic_word(CHORALE_NIC_INLINE | 8, 0) | request.local << 32,
                                  request.local >> 32);
    return first;
}

/* Hands the NIC the first `count` requests, which must be fenced. `last` is from the last one. */
CHORALE_INLINE void chorale_nic_ring(const struct chorale_nic_queue *queue, uint64_t *doorbell,
                                     uint64_t count, uint64_t last)
{
    chorale_semaphore_set(queue->record, chorale_nic_word(0, (uint32_t)(count & 0xffff)));
    chorale_nic_fence();
    chorale_semaphore_set(doorbell, last);
}

CHORALE_INLINE const uint64_t *chorale_nic_completion(const struct chorale_nic_queue *queue,
                                                      uint64_t index)
{
    return queue->completions + (index & queue->completion_mask) * CHORALE_NIC_ENTRY_WORDS;
}

/* For one of the last 2^15 requests. Requests complete in order, and fail from the first error on.
 * A completion's last word has its opcode and its request's index, so one load cannot tear. */
CHORALE_INLINE enum chorale_nic_state chorale_nic_poll(const struct chorale_nic_queue *queue,
                                                       uint64_t index)
{
    uint64_t word = chorale_semaphore_read(chorale_nic_completion(queue, index) + 7);
    uint32_t opcode = (uint32_t)(word >> 60);
    int16_t ahead = (int16_t)((word >> 24 & 0xff00) + (word >> 40 & 0xff) - index);
    if (opcode == CHORALE_NIC_CQE_INVALID || ahead < 0)
        return CHORALE_NIC_PENDING;
    return ahead || opcode == CHORALE_NIC_CQE_DONE ? CHORALE_NIC_DONE : CHORALE_NIC_FAILED;
}

#endif
