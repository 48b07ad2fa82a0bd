#include "transports/proxy.h"

#include "lib/backoff.h"
#include "lib/locality.h"

/* Standing by, it shares a core with the application, and so never spins. */
#define SHORTEST_NAP_NS (50 * MICROSECOND)
#define LONGEST_NAP_NS (10 * MILLISECOND)

void proxy_init(struct network *network, const struct device *device, struct proxy *proxy)
{
    *proxy =
        (struct proxy){.network = network, .device = device, .helm = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&proxy->alarm, 0, 0);
}

void proxy_wake(struct proxy *proxy)
{
    sem_post(&proxy->alarm);
}

void proxy_relieve(struct proxy *proxy)
{
    atomic_store_explicit(&proxy->is_wanted, true, memory_order_relaxed);
    pthread_mutex_lock(&proxy->helm);
}

void proxy_resume(struct proxy *proxy, bool may_drive)
{
    proxy->is_barred = !may_drive;
    pthread_mutex_unlock(&proxy->helm);
}

bool proxy_drain_fifo(struct proxy *proxy)
{
    struct chorale_fifo_host *fifo = proxy->fifo;
    if (!fifo)
        return false;
    uint64_t ticket = fifo->popped;
    for (;; ticket++) {
        size_t entry = ticket % CHORALE_FIFO_ENTRIES;
        if (chorale_semaphore_read(&fifo->entries[entry].turn) != ticket + 1) /* Q1 */
            break;
        network_post(proxy->network, &fifo->entries[entry].notice);
    }
    if (ticket == fifo->popped)
        return false;
    chorale_semaphore_fence(); /* Q2 */
    chorale_semaphore_set(&fifo->popped, ticket);
    return true;
}

/* Returns whether it was woken. */
static bool nap(struct proxy *proxy, uint64_t span_ns)
{
    uint64_t end_ns = deadline_after(span_ns);
    struct timespec end = {(time_t)(end_ns / SECOND), (long)(end_ns % SECOND)};
    return sem_clockwait(&proxy->alarm, CLOCK_MONOTONIC, &end) == 0;
}

/* Returns whether anything moved. */
static bool take_turn(struct proxy *proxy)
{
    if (atomic_load_explicit(&proxy->is_wanted, memory_order_relaxed)) {
        proxy->is_wanted = false;
        return false;
    }
    if (pthread_mutex_trylock(&proxy->helm) != 0)
        return false;
    bool moved = !proxy->is_barred && network_progress(proxy->network);
    pthread_mutex_unlock(&proxy->helm);
    return moved;
}

static void stand_by(struct proxy *proxy)
{
    for (uint64_t nap_ns = SHORTEST_NAP_NS; proxy->is_running && !proxy->fifo;) {
        bool moved = take_turn(proxy);
        nap_ns =
            moved || nap(proxy, nap_ns) ? SHORTEST_NAP_NS : min_u64(2 * nap_ns, LONGEST_NAP_NS);
    }
}

static void *run(void *argument)
{
    struct proxy *proxy = argument;
    locality_bind_thread(proxy->device->pci_id);
    stand_by(proxy);
    /* A graph replay makes no host call that could wake this thread, so it polls for ever. */
    for (struct backoff backoff = {0}; proxy->is_running;) {
        if (take_turn(proxy))
            backoff = (struct backoff){0};
        else
            backoff_pause(&backoff);
    }
    return NULL;
}

chorale_status proxy_start(struct proxy *proxy)
{
    proxy->is_running = true;
    chorale_status status = host_start_thread("chorale-proxy", run, proxy, &proxy->thread);
    if (status != CHORALE_OK)
        proxy->is_running = false;
    return status;
}

static chorale_status allocate_fifo(struct proxy *proxy)
{
    const struct device *device = proxy->device;
    void *host = NULL;
    struct memory_visit visit = locality_enter_memory(device->pci_id);
    chorale_status status =
        device->ops->allocate(device, MEMORY_HOST, sizeof *proxy->fifo_memory, &host);
    locality_leave_memory(visit);
    proxy->fifo_memory = host;
    return status == CHORALE_OK
               ? device->ops->allocate(device, MEMORY_LOCAL, sizeof(struct chorale_fifo_tickets),
                                       &proxy->tickets)
               : status;
}

chorale_status proxy_open_fifo(struct proxy *proxy, uint64_t first_ticket,
                               struct chorale_fifo *fifo)
{
    chorale_status status = allocate_fifo(proxy);
    if (status != CHORALE_OK)
        return status;
    fifo->host = proxy->fifo_memory;
    fifo->tickets = proxy->tickets;
    fifo->host->popped = first_ticket;
    for (size_t i = 0; i < CHORALE_FIFO_ENTRIES; i++)
        fifo->host->entries[i].turn = first_ticket;
    proxy->fifo = fifo->host;
    proxy_wake(proxy);
    struct chorale_fifo_tickets tickets = {first_ticket, first_ticket};
    return proxy->device->ops->copy(proxy->device, &tickets, sizeof tickets, proxy->tickets);
}

void proxy_close(struct proxy *proxy)
{
    if (atomic_exchange(&proxy->is_running, false)) {
        proxy_wake(proxy);
        pthread_join(proxy->thread, NULL);
    }
    const struct device *device = proxy->device;
    device->ops->release(device, MEMORY_HOST, sizeof *proxy->fifo_memory, proxy->fifo_memory);
    device->ops->release(device, MEMORY_LOCAL, sizeof(struct chorale_fifo_tickets), proxy->tickets);
    sem_destroy(&proxy->alarm);
}
