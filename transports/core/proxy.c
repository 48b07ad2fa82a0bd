#include "transports/core/proxy.h"

#include "lib/backoff.h"
#include "lib/topology/locality.h"
#include "transports/core/fifo.h"

/* Standing by, it shares a core with the application, and so never spins. */
#define SHORTEST_NAP_NS (50 * MICROSECOND)
#define LONGEST_NAP_NS (10 * MILLISECOND)

void proxy_init(struct net *net, const struct device *device, struct proxy *proxy)
{
    *proxy = (struct proxy){.net = net, .device = device, .helm = PTHREAD_MUTEX_INITIALIZER};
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

static void post(void *net, const struct chorale_notice *notice, uint64_t ticket)
{
    (void)ticket;
    net_post(net, notice);
}

bool proxy_drain_fifo(struct proxy *proxy)
{
    struct chorale_fifo_host *fifo = proxy->fifo;
    return fifo && fifo_drain(fifo, post, proxy->net);
}

/* Returns whether it was woken. */
static bool nap(struct proxy *proxy, uint64_t span_ns)
{
    uint64_t end_ns = clock_monotonic_ns() + span_ns;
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
    bool moved = !proxy->is_barred && net_progress(proxy->net);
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

chorale_status proxy_open_fifo(struct proxy *proxy, uint64_t first_ticket,
                               struct chorale_fifo *fifo)
{
    chorale_status status = fifo_open(proxy->device, first_ticket, &proxy->fifo_memory);
    if (status != CHORALE_OK)
        return status;
    fifo->tickets = proxy->fifo_memory.tickets;
    proxy->fifo = fifo->host = proxy->fifo_memory.host;
    proxy_wake(proxy);
    return CHORALE_OK;
}

void proxy_close(struct proxy *proxy)
{
    if (atomic_exchange(&proxy->is_running, false)) {
        proxy_wake(proxy);
        pthread_join(proxy->thread, NULL);
    }
    fifo_close(proxy->device, &proxy->fifo_memory);
    sem_destroy(&proxy->alarm);
}
