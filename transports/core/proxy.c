#include "transports/core/proxy.h"

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "lib/backoff.h"
#include "lib/base.h"
#include "lib/host.h"
#include "lib/status.h"
#include "lib/topology/locality.h"

/* Clients are in tiers by how long they have been idle. Each pass polls all of the busy tier. Each
 * other tier is polled round-robin, one client for each spacing that has passed, so its cost is
 * bounded however many clients it has. The recent tier keeps a client that pauses between bursts
 * from queueing behind all that are never used. */
enum { TIER_BUSY, TIER_RECENT, TIER_IDLE, TIER_COUNT };
#define BUSY_NS (2 * MILLISECOND)
#define RECENT_NS SECOND
static const uint64_t spacing_ns[TIER_COUNT] = {
    [TIER_RECENT] = 20 * MICROSECOND, [TIER_IDLE] = 50 * MICROSECOND};

/* Less than backoff_pause() takes to begin sleeping, from which nothing could wake it. */
#define SPIN_NS MILLISECOND

/* For a proxy that is not spinning. */
#define EXPECTING_SLEEP_NS (40 * MICROSECOND)
#define MIN_SLEEP_NS (50 * MICROSECOND)
#define MAX_SLEEP_NS (10 * MILLISECOND)

struct proxy_tier {
    TAILQ_HEAD(, proxy_client) clients;
    uint64_t count, polled_ns;
};

struct proxy {
    enum proxy_kind kind;
    int ordinal; /* of the device, as is the PCI id */
    char pci_id[PCI_ID_BYTES];
    uint64_t spin_ns; /* after its last work */
    pthread_t thread;

    LIST_ENTRY(proxy) in_proxies; /* `proxies_lock` guards these two */
    uint64_t client_count;

    pthread_mutex_t lock; /* guards the rest, and is never held during a callback */
    pthread_cond_t wake, callback_returned;
    struct proxy_tier tiers[TIER_COUNT];
    struct proxy_client *running;
    bool is_woken, is_expecting, must_stop;
};

static pthread_mutex_t proxies_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, proxy) proxies;

static void forget_parents_proxies(void)
{
    pthread_mutex_init(&proxies_lock, NULL);
    LIST_INIT(&proxies);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parents_proxies);
}

/* Puts the client at the end of a tier, or parks it if that is NULL. */
static void move_to_tier(struct proxy_client *client, struct proxy_tier *tier)
{
    if (client->tier) {
        TAILQ_REMOVE(&client->tier->clients, client, in_tier);
        client->tier->count--;
    }
    client->tier = tier;
    if (tier) {
        TAILQ_INSERT_TAIL(&tier->clients, client, in_tier);
        tier->count++;
    }
}

/* Drops the lock during the callback. Returns whether anything moved. */
static bool poll_client(struct proxy *proxy, struct proxy_client *client, uint64_t now_ns)
{
    proxy->running = client;
    client->is_woken = false;
    pthread_mutex_unlock(&proxy->lock);
    enum proxy_result result = client->progress(client->context);
    pthread_mutex_lock(&proxy->lock);
    proxy->running = NULL;
    if (result == PROXY_MOVED)
        client->active_ns = now_ns;
    proxy->is_expecting |= result == PROXY_EXPECTING;
    bool is_busy = result == PROXY_EXPECTING || now_ns < client->active_ns + BUSY_NS;
    size_t tier = is_busy                                  ? TIER_BUSY
                  : now_ns < client->active_ns + RECENT_NS ? TIER_RECENT
                                                           : TIER_IDLE;
    if (client->is_detached)
        pthread_cond_broadcast(&proxy->callback_returned);
    else
        move_to_tier(client,
                     result == PROXY_PARK && !client->is_woken ? NULL : &proxy->tiers[tier]);
    return result == PROXY_MOVED;
}

/* Returns whether anything moved. */
static bool poll_tiers(struct proxy *proxy)
{
    bool moved = proxy->is_expecting = false;
    uint64_t now_ns = clock_monotonic_ns();
    for (size_t i = 0; i < TIER_COUNT; i++) {
        struct proxy_tier *tier = &proxy->tiers[i];
        uint64_t polls = tier->count;
        if (spacing_ns[i])
            polls = min_u64(polls, (now_ns - tier->polled_ns) / spacing_ns[i]);
        if (polls)
            tier->polled_ns = now_ns;
        for (; polls && tier->count; polls--)
            moved |= poll_client(proxy, TAILQ_FIRST(&tier->clients), now_ns);
    }
    return moved;
}

static bool are_all_parked(const struct proxy *proxy)
{
    for (size_t i = 0; i < TIER_COUNT; i++)
        if (proxy->tiers[i].count)
            return false;
    return true;
}

static void sleep_unless_woken(struct proxy *proxy, uint64_t sleep_ns)
{
    uint64_t end_ns = clock_monotonic_ns() + sleep_ns;
    struct timespec end = {(time_t)(end_ns / SECOND), (long)(end_ns % SECOND)};
    pthread_cond_clockwait(&proxy->wake, &proxy->lock, CLOCK_MONOTONIC, &end);
}

static void *run(void *argument)
{
    struct proxy *proxy = argument;
    locality_bind_thread(proxy->pci_id);
    prctl(PR_SET_TIMERSLACK, 1); /* the default would double the shortest sleep */
    struct backoff backoff = {0};
    uint64_t spun_ns = 0, sleep_ns = MIN_SLEEP_NS;
    pthread_mutex_lock(&proxy->lock);
    while (!proxy->must_stop) {
        if (are_all_parked(proxy)) {
            pthread_cond_wait(&proxy->wake, &proxy->lock);
        } else if (poll_tiers(proxy) || proxy->is_woken) {
            proxy->is_woken = false;
            backoff = (struct backoff){0};
            spun_ns = 0;
            sleep_ns = MIN_SLEEP_NS;
        } else if (spun_ns < proxy->spin_ns) {
            pthread_mutex_unlock(&proxy->lock);
            spun_ns = backoff_pause(&backoff);
            pthread_mutex_lock(&proxy->lock);
        } else if (proxy->is_expecting) {
            sleep_unless_woken(proxy, EXPECTING_SLEEP_NS);
        } else {
            sleep_unless_woken(proxy, sleep_ns);
            sleep_ns = min_u64(2 * sleep_ns, MAX_SLEEP_NS);
        }
    }
    pthread_mutex_unlock(&proxy->lock);
    return NULL;
}

/* Users' kernels and channel peers give a proxy work unannounced, so it only ever backs off. A CPU
 * rank's network proxy serves peers between calls, and shares a core with the application, so it
 * always sleeps between passes. */
static uint64_t spin_ns_of(enum proxy_kind kind, const struct device *device)
{
    return kind == PROXY_CHANNELS                           ? NEVER
           : kind == PROXY_NETWORK && device_is_gpu(device) ? SPIN_NS
                                                            : 0;
}

static chorale_status find_or_start(enum proxy_kind kind, const struct device *device,
                                    struct proxy **out)
{
    static const char *const names[] = {[PROXY_NETWORK] = "chorale-proxy",
                                        [PROXY_CHANNELS] = "chorale-channel",
                                        [PROXY_SETUP] = "chorale-setup"};
    LIST_FOREACH (*out, &proxies, in_proxies)
        if ((*out)->kind == kind && (*out)->ordinal == device->ordinal)
            return CHORALE_OK;
    struct proxy *proxy = malloc(sizeof *proxy);
    if (!proxy)
        return fail_memory("a proxy thread");
    *proxy = (struct proxy){.kind = kind,
                            .ordinal = device->ordinal,
                            .spin_ns = spin_ns_of(kind, device),
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .wake = PTHREAD_COND_INITIALIZER,
                            .callback_returned = PTHREAD_COND_INITIALIZER};
    memcpy(proxy->pci_id, device->pci_id, sizeof proxy->pci_id);
    for (size_t i = 0; i < TIER_COUNT; i++)
        TAILQ_INIT(&proxy->tiers[i].clients);
    chorale_status status = host_start_thread(names[kind], run, proxy, &proxy->thread);
    if (status != CHORALE_OK) {
        free(proxy);
        return status;
    }
    LIST_INSERT_HEAD(&proxies, proxy, in_proxies);
    *out = proxy;
    return CHORALE_OK;
}

chorale_status proxy_attach(enum proxy_kind kind, const struct device *device,
                            proxy_callback *progress, void *context, struct proxy_client *client)
{
    if (client->proxy)
        return CHORALE_OK;
    struct proxy *proxy;
    pthread_mutex_lock(&proxies_lock);
    chorale_status status = find_or_start(kind, device, &proxy);
    if (proxy) {
        proxy->client_count++;
        *client = (struct proxy_client){.proxy = proxy, .progress = progress, .context = context};
    }
    pthread_mutex_unlock(&proxies_lock);
    return status;
}

static void stop(struct proxy *proxy)
{
    pthread_mutex_lock(&proxy->lock);
    proxy->must_stop = true;
    pthread_cond_signal(&proxy->wake);
    pthread_mutex_unlock(&proxy->lock);
    pthread_join(proxy->thread, NULL);
    free(proxy);
}

void proxy_detach(struct proxy_client *client)
{
    struct proxy *proxy = client->proxy;
    if (!proxy)
        return;
    pthread_mutex_lock(&proxy->lock);
    client->is_detached = true;
    move_to_tier(client, NULL);
    while (proxy->running == client)
        pthread_cond_wait(&proxy->callback_returned, &proxy->lock);
    pthread_mutex_unlock(&proxy->lock);
    client->proxy = NULL;

    pthread_mutex_lock(&proxies_lock);
    bool was_last = !--proxy->client_count;
    if (was_last)
        LIST_REMOVE(proxy, in_proxies);
    pthread_mutex_unlock(&proxies_lock);
    if (was_last)
        stop(proxy);
}

void proxy_wake(struct proxy_client *client)
{
    struct proxy *proxy = client->proxy;
    if (!proxy)
        return;
    pthread_mutex_lock(&proxy->lock);
    client->is_woken = proxy->is_woken = true;
    client->active_ns = clock_monotonic_ns();
    if (!client->is_detached)
        move_to_tier(client, &proxy->tiers[TIER_BUSY]);
    pthread_mutex_unlock(&proxy->lock);
    pthread_cond_signal(&proxy->wake);
}
