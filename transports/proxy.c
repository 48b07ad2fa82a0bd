#include "transports/proxy.h"

#include <stdlib.h>

#include "lib/backoff.h"

struct proxy {
    const struct device *device;
    const struct posted_ops *ops;
    void *transport;
    struct chorale_fifo_host *fifo;
    void *tickets;
    pthread_t thread;
    atomic_bool running;
};

static bool drain_fifo(const struct proxy *proxy)
{
    struct chorale_fifo_host *fifo = proxy->fifo;
    uint64_t ticket = fifo->popped;
    for (;; ticket++) {
        size_t entry = ticket % CHORALE_FIFO_ENTRIES;
        if (chorale_semaphore_read(&fifo->entries[entry].turn) != ticket + 1) /* Q1 */
            break;
        proxy->ops->post(proxy->transport, &fifo->entries[entry].notice);
    }
    if (ticket == fifo->popped)
        return false;
    chorale_semaphore_fence(); /* Q2 */
    chorale_semaphore_set(&fifo->popped, ticket);
    return true;
}

/* A graph replay makes no host call that could wake this thread, so it polls for ever. */
static void *run(void *argument)
{
    struct proxy *proxy = argument;
    struct backoff backoff = {0};
    while (proxy->running) {
        bool posted = drain_fifo(proxy);
        if (proxy->ops->progress(proxy->transport) || posted)
            backoff = (struct backoff){0};
        else
            backoff_pause(&backoff);
    }
    drain_fifo(proxy);
    return NULL;
}

static chorale_status start_counters(const struct proxy *proxy, uint64_t first_ticket)
{
    proxy->fifo->popped = first_ticket;
    for (size_t i = 0; i < CHORALE_FIFO_ENTRIES; i++)
        proxy->fifo->entries[i].turn = first_ticket;
    struct chorale_fifo_tickets tickets = {first_ticket, first_ticket};
    return proxy->device->ops->copy(proxy->device, &tickets, sizeof tickets, proxy->tickets);
}

chorale_status proxy_start(const struct device *device, const struct posted_ops *ops,
                           void *transport, uint64_t first_ticket, struct chorale_fifo *fifo,
                           struct proxy **out)
{
    struct proxy *proxy = malloc(sizeof *proxy);
    if (!proxy)
        return fail_memory("the proxy");
    *proxy = (struct proxy){.device = device, .ops = ops, .transport = transport};
    *out = proxy;
    void *host = NULL;
    chorale_status status = device->ops->allocate(device, MEMORY_HOST, sizeof *fifo->host, &host);
    fifo->host = proxy->fifo = host;
    if (status == CHORALE_OK)
        status =
            device->ops->allocate(device, MEMORY_LOCAL, sizeof *fifo->tickets, &proxy->tickets);
    fifo->tickets = proxy->tickets;
    if (status == CHORALE_OK)
        status = start_counters(proxy, first_ticket);
    proxy->running = true;
    if (status == CHORALE_OK)
        status = host_start_thread("chorale-proxy", run, proxy, &proxy->thread);
    if (status != CHORALE_OK)
        proxy->running = false;
    return status;
}

void proxy_stop(struct proxy *proxy)
{
    if (proxy && atomic_exchange(&proxy->running, false))
        pthread_join(proxy->thread, NULL);
}

void proxy_free(struct proxy *proxy)
{
    if (!proxy)
        return;
    proxy_stop(proxy);
    const struct device *device = proxy->device;
    device->ops->release(device, MEMORY_HOST, sizeof *proxy->fifo, proxy->fifo);
    device->ops->release(device, MEMORY_LOCAL, sizeof(struct chorale_fifo_tickets), proxy->tickets);
    free(proxy);
}
