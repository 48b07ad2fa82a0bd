#include "transports/registry.h"

#include <stdlib.h>

#include "lib/backoff.h"
#include "lib/log.h"
#include "lib/memory.h"
#include "transports/share.h"

struct chorale_registration {
    struct registry *registry;
    uintptr_t address;
    size_t bytes;
    bool is_automatic;        /* the user has no handle */
    uint32_t key;             /* CHORALE_NO_KEY if it is not shared */
    uint32_t awaited, mapped; /* peers */
    char obstacle[SHARE_REASON_BYTES + 128];
    char export_obstacle[SHARE_REASON_BYTES];
    struct chorale_registration *next;
};

struct registry {
    struct circle circle;
    const char *outsiders; /* the transport of any ranks on this node that are not in the circle */
    struct chorale_window *windows; /* a table for each member of the circle */
    struct multicast *multicast;
    struct sharer *sharer;
    struct mapper *mapper;
    uint32_t last_key;
    chorale_registration *registrations;
    chorale_registration *by_window[CHORALE_WINDOWS];
    struct registry *next;
};

/* These serve all registries, because freeing memory concerns all. Whoever opens or closes windows
 * takes the first throughout, and may then take the second, which is over the lists. That one is
 * never held during a copy to a GPU, which can stall: large calls need it. */
static pthread_mutex_t window_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct registry *registries;

static struct chorale_window *window_of(const struct registry *registry, uint32_t member,
                                        uint32_t key)
{
    return &registry->windows[(size_t)member * CHORALE_WINDOWS + key % CHORALE_WINDOWS];
}

static size_t windows_bytes(const struct registry *registry)
{
    return (size_t)registry->circle.count * CHORALE_WINDOWS * sizeof *registry->windows;
}

/* The first one is kept. */
static void note_obstacle(chorale_registration *registration, const char *who, const char *why)
{
    if (*registration->obstacle)
        return;
    text_append(registration->obstacle, sizeof registration->obstacle, "%s%s%s", who,
                *who ? " cannot map it: " : "", why);
    log_line(LOG_INFO, "%s: calls on %zu registered bytes will be staged, because %s",
             registration->registry->circle.job->fault.label, registration->bytes,
             registration->obstacle);
}

/* It has happened when this returns. A GPU that fails to do it fails the job. */
static void write_word(const struct registry *registry, uint64_t *word, uint64_t value)
{
    const struct circle *circle = &registry->circle;
    chorale_status status = device_store_semaphore(circle->device, word, value);
    if (status != CHORALE_OK)
        job_fail(circle->job, status);
}

static void hear_reply(void *context, uint32_t key, uint32_t member,
                       const struct share_reply *reply)
{
    struct registry *registry = context;
    pthread_mutex_lock(&window_lock);
    pthread_mutex_lock(&lock);
    chorale_registration *registration = registry->by_window[key % CHORALE_WINDOWS];
    bool is_current = registration && registration->key == key, is_mapped = !*reply->obstacle;
    pthread_mutex_unlock(&lock);
    if (is_current && is_mapped) {
        write_word(registry, &window_of(registry, member, key)->shift, reply->shift); /* W1 */
        write_word(registry, &window_of(registry, member, key)->key, key);            /* W2 */
    }
    pthread_mutex_lock(&lock);
    if (is_current) {
        const char *why =
            *registration->export_obstacle ? registration->export_obstacle : reply->obstacle;
        if (!is_mapped)
            note_obstacle(registration,
                          job_name(registry->circle.job, registry->circle.peers[member]).text, why);
        registration->mapped += is_mapped;
        registration->awaited--;
    }
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&window_lock);
}

static uint32_t take_key(struct registry *registry)
{
    uint32_t key = registry->last_key;
    for (uint32_t tried = 0; tried < CHORALE_WINDOWS && key < UINT32_MAX; tried++)
        if (!registry->by_window[++key % CHORALE_WINDOWS])
            return registry->last_key = key;
    return CHORALE_NO_KEY;
}

static void share(chorale_registration *registration, struct share_request *request, int *fds)
{
    struct registry *registry = registration->registry;
    request->key = take_key(registry);
    if (request->key == CHORALE_NO_KEY) {
        note_obstacle(registration, "", "the communicator has no more room for registrations");
        fds_close(fds, request->deed.fd_count);
    } else if (sharer_post(registry->sharer, request, fds) != CHORALE_OK) {
        note_obstacle(registration, "", chorale_last_error());
    } else {
        registration->key = request->key;
        registration->awaited = registry->circle.count;
        registry->by_window[request->key % CHORALE_WINDOWS] = registration;
    }
}

/* These two are called with both locks, and let go of the second for a while. Meanwhile the lists
 * can only grow, at their heads. */

static void withdraw(chorale_registration *registration)
{
    struct registry *registry = registration->registry;
    uint32_t key = registration->key;
    if (key == CHORALE_NO_KEY)
        return;
    bool has_windows = registration->mapped;
    registry->by_window[key % CHORALE_WINDOWS] = NULL;
    registration->key = CHORALE_NO_KEY;
    registration->awaited = registration->mapped = 0;
    pthread_mutex_unlock(&lock);
    for (uint32_t member = 0; has_windows && member < registry->circle.count; member++)
        write_word(registry, &window_of(registry, member, key)->key, CHORALE_NO_KEY);
    multicast_evict(registry->multicast, key);
    /* If this fails, the peers keep their mappings until the communicator ends. */
    sharer_post(registry->sharer, &(struct share_request){.key = key}, NULL);
    pthread_mutex_lock(&lock);
}

static void unlist(chorale_registration *registration)
{
    withdraw(registration);
    chorale_registration **link = &registration->registry->registrations;
    while (*link != registration)
        link = &(*link)->next;
    *link = registration->next;
    free(registration);
}

/* Gives the key too, because an automatic registration may be gone once the lock is. */
static chorale_registration *add(struct registry *registry, void *address, size_t bytes,
                                 bool is_automatic, uint32_t *key)
{
    chorale_registration *registration = malloc(sizeof *registration);
    if (!registration)
        return NULL;
    *registration = (chorale_registration){.registry = registry,
                                           .address = (uintptr_t)address,
                                           .bytes = bytes,
                                           .is_automatic = is_automatic};
    const struct circle *circle = &registry->circle;
    struct share_request request = {
        .maps = true, .deed = {.base = (uintptr_t)address, .process = host_process_token()}};
    int fds[MAX_SEGMENTS];
    if (circle->count &&
        circle->ops->export(circle->device, address, bytes, &request.deed, fds) != CHORALE_OK)
        text_append(registration->export_obstacle, sizeof registration->export_obstacle, "%s",
                    chorale_last_error());
    pthread_mutex_lock(&lock);
    if (registry->outsiders)
        note_obstacle(registration, "a rank on this node", registry->outsiders);
    if (circle->count)
        share(registration, &request, fds);
    *key = registration->key;
    registration->next = registry->registrations;
    registry->registrations = registration;
    pthread_mutex_unlock(&lock);
    if (*key != CHORALE_NO_KEY)
        multicast_admit(registry->multicast, *key, address, bytes);
    return registration;
}

chorale_status registry_add(struct registry *registry, void *address, size_t bytes,
                            chorale_registration **out)
{
    *out = add(registry, address, bytes, false, &(uint32_t){0});
    return *out ? CHORALE_OK : fail_memory("a registration");
}

void registration_remove(chorale_registration *registration)
{
    pthread_mutex_lock(&window_lock);
    pthread_mutex_lock(&lock);
    unlist(registration);
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&window_lock);
}

struct job *registration_job(const chorale_registration *registration)
{
    return registration->registry->circle.job;
}

chorale_status registration_wait(chorale_registration *registration)
{
    const struct job *job = registration_job(registration);
    chorale_status status = CHORALE_IN_PROGRESS;
    for (struct backoff backoff = {0}; status == CHORALE_IN_PROGRESS;) {
        bool is_late = backoff_pause(&backoff) >= job->settings.timeout_ns;
        pthread_mutex_lock(&lock);
        if (fault_status(&job->fault) != CHORALE_OK)
            status = fault_report(&job->fault);
        else if (!registration->awaited && !*registration->obstacle)
            status = CHORALE_OK;
        else if (!registration->awaited || is_late)
            status = fail(CHORALE_ERR_UNAVAILABLE, "calls on this memory are staged, because %s",
                          registration->awaited ? "some ranks have not answered yet"
                                                : registration->obstacle);
        pthread_mutex_unlock(&lock);
    }
    return status;
}

uint32_t registry_find_key(struct registry *registry, const void *address, size_t bytes)
{
    if (!registry->circle.count)
        return CHORALE_NO_KEY;
    uint32_t key = CHORALE_NO_KEY, most_mapped = 0;
    bool is_registered = false;
    pthread_mutex_lock(&lock);
    for (const chorale_registration *each = registry->registrations; each; each = each->next) {
        if (!range_holds(each->address, each->bytes, (uintptr_t)address, bytes))
            continue;
        is_registered = true;
        /* One that is still being mapped counts too, as a graph may run much later. */
        if (each->mapped > most_mapped || (each->awaited && key == CHORALE_NO_KEY)) {
            key = each->key;
            most_mapped = each->mapped;
        }
    }
    pthread_mutex_unlock(&lock);
    struct allocation allocation;
    const struct device *device = registry->circle.device;
    if (!is_registered && memory_find(address, bytes, &allocation) && allocation.is_mapped &&
        allocation.device.ordinal == device->ordinal)
        add(registry, allocation.base, allocation.bytes, true, &key);
    return key;
}

void registries_forget(const void *address, size_t bytes)
{
    pthread_mutex_lock(&window_lock);
    pthread_mutex_lock(&lock);
    for (struct registry *registry = registries; registry; registry = registry->next) {
        for (chorale_registration *each = registry->registrations, *next; each; each = next) {
            next = each->next;
            if (each->address - (uintptr_t)address >= bytes)
                continue;
            if (each->is_automatic) {
                unlist(each);
            } else {
                withdraw(each);
                each->bytes = 0;
                note_obstacle(each, "", "it has been freed");
            }
        }
    }
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&window_lock);
}

static void form_circle(const struct links *links, struct registry *registry)
{
    struct circle *circle = &registry->circle;
    const struct topology *topology = &links->job->topology;
    uint32_t node = topology->node_of[links->job->rank];
    for (uint32_t place = 0; place < topology_node_size(topology, node); place++) {
        uint32_t peer = topology_rank_at(topology, node, place);
        const struct transport *transport = links->peers[peer].transport;
        if (transport && transport->share) {
            circle->ops = transport->share;
            circle->peers[circle->count++] = peer;
        } else if (transport) {
            registry->outsiders = "its transport does not reach this rank's memory";
        }
    }
}

chorale_status registry_open(struct links *links)
{
    struct registry *registry = links->registry = calloc(1, sizeof *registry);
    if (!registry)
        return fail_memory("the registry");
    pthread_mutex_lock(&lock);
    registry->next = registries;
    registries = registry;
    pthread_mutex_unlock(&lock);
    registry->multicast = &links->multicast;
    struct circle *circle = &registry->circle;
    *circle =
        (struct circle){.job = links->job,
                        .device = links->device,
                        .peers = calloc(links->job->topology.largest_node, sizeof *circle->peers)};
    if (!circle->peers)
        return fail_memory("the registry");
    form_circle(links, registry);
    if (!circle->count)
        return CHORALE_OK;
    void *windows = NULL;
    chorale_status status = links->device->ops->allocate(links->device, MEMORY_LOCAL,
                                                         windows_bytes(registry), &windows);
    registry->windows = windows;
    for (uint32_t member = 0; windows && member < circle->count; member++)
        links->peers[circle->peers[member]].link.windows = window_of(registry, member, 0);
    if (status == CHORALE_OK)
        status = sharer_open(circle, hear_reply, registry, &registry->sharer);
    return status == CHORALE_OK ? mapper_open(circle, &registry->mapper) : status;
}

void registry_close(struct registry *registry)
{
    if (!registry)
        return;
    pthread_mutex_lock(&window_lock);
    pthread_mutex_lock(&lock);
    struct registry **link = &registries;
    while (*link != registry)
        link = &(*link)->next;
    *link = registry->next;
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&window_lock);
    sharer_close(registry->sharer);
    mapper_close(registry->mapper);
    for (chorale_registration *each = registry->registrations, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    const struct device *device = registry->circle.device;
    if (registry->windows)
        device->ops->release(device, MEMORY_LOCAL, windows_bytes(registry), registry->windows);
    free(registry->circle.peers);
    free(registry);
}
