/* How notices for network links reach their transport. A CPU rank calls the transport. A kernel
 * goes through a FIFO that a proxy thread drains, or else posts to the NIC itself. */
#ifndef CHORALE_DEVICE_DETAIL_FIFO_H
#define CHORALE_DEVICE_DETAIL_FIFO_H

#include "link.h"

#ifdef __CUDACC__
#include "nic_post.cuh"
#endif

#define CHORALE_FIFO_ENTRIES 4096

/* FIFO: many GPU threads push, one host thread pops. Ticket t uses entry t % CHORALE_FIFO_ENTRIES.
 * Pusher:  P1 take a ticket; P2 acquire popped > t - entries; fill; P3 release turn = t + 1.
 * Proxy:   Q1 acquire turn = t + 1; post the notice; Q2 release popped = t + 1.
 * P3 -> Q1 publishes the notice and its data. Q2 -> P2 frees the entry. */
struct chorale_fifo_host {
    struct {
        struct chorale_notice notice;
        uint64_t turn;
    } entries[CHORALE_FIFO_ENTRIES];
    uint64_t popped;
};

/* The pushers' counters. They are in GPU memory, so that a push seldom reads across the bus. */
struct chorale_fifo_tickets {
    unsigned long long next;
    uint64_t popped_seen;
};

struct chorale_fifo {
    struct chorale_fifo_host *host;
    struct chorale_fifo_tickets *tickets;
    const uint64_t *abort; /* ends a wait for room */
};

/* Where a kernel's notices go. */
struct chorale_device_sink {
    struct chorale_fifo fifo;
    const struct chorale_nic_route *nic_routes; /* by `posted_to`; NULL if they go to the FIFO */
    uint64_t *stall;                            /* as in a nic_watch */
};

/* Asks the transport to move the next piece of a slot straight from or to `address`, with no copy
 * through the slot. */
struct chorale_zero_copy_range {
    const char *slot; /* in the outbox or the inbox */
    char *address;
    uint32_t bytes;
    uint32_t posted_to; /* as in the link */
};

/* A transport's entry points, for a CPU rank. */
struct chorale_host_sink {
    void (*post)(void *transport, const struct chorale_notice *notice);
    void *transport;
    void (*add_zero_copy_range)(void *transport,
                                const struct chorale_zero_copy_range *range); /* may be NULL */
};

#ifdef __CUDACC__
typedef struct chorale_device_sink chorale_notice_sink;

/* Returns the ticket. */
CHORALE_INLINE uint64_t chorale_fifo_push(const chorale_fifo *fifo, struct chorale_notice notice)
{
    uint64_t ticket = atomicAdd(&fifo->tickets->next, 1ull); /* P1 */
    uint64_t popped = chorale_semaphore_read(&fifo->tickets->popped_seen);
    while (ticket - popped >= CHORALE_FIFO_ENTRIES) { /* P2 */
        if (chorale_semaphore_read(fifo->abort))
            return ticket;
        popped = chorale_semaphore_read(&fifo->host->popped);
        chorale_semaphore_fence();
        chorale_semaphore_set(&fifo->tickets->popped_seen, popped);
    }
    auto *entry = &fifo->host->entries[ticket % CHORALE_FIFO_ENTRIES];
    entry->notice = notice;
    chorale_semaphore_fence(); /* P3 */
    chorale_semaphore_set(&entry->turn, ticket + 1);
    return ticket;
}

static __device__ __noinline__ void chorale_notice_post(const chorale_notice_sink *sink,
                                                        struct chorale_notice notice)
{
    if (!sink->nic_routes) {
        chorale_fifo_push(&sink->fifo, notice);
        return;
    }
    chorale_nic_route route = sink->nic_routes[notice.posted_to];
    uint64_t semaphore = reinterpret_cast<uintptr_t>(notice.semaphore),
             offset = semaphore - route.start;
    chorale::detail::nic_post(route, {sink->fifo.abort, sink->stall},
                              {CHORALE_NIC_WRITE, notice.bytes, semaphore + sizeof notice.value,
                               offset + sizeof notice.value, true, offset, notice.value});
}
#else
typedef struct chorale_host_sink chorale_notice_sink;

static inline void chorale_notice_post(const chorale_notice_sink *sink,
                                       struct chorale_notice notice)
{
    sink->post(sink->transport, &notice);
}
#endif

/* Delivers a notice. Call chorale_semaphore_fence() first. */
CHORALE_INLINE void chorale_notice_send(const chorale_notice_sink *sink,
                                        struct chorale_notice notice)
{
    if (notice.posted_to == CHORALE_MAPPED)
        chorale_semaphore_set(notice.semaphore, notice.value);
    else
        chorale_notice_post(sink, notice);
}

#endif
