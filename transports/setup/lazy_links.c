#include "transports/setup/lazy_links.h"

#include <errno.h>
#include <stdlib.h>

#include "bootstrap/control/setup_wait.h"
#include "lib/device/exit_guard.h"
#include "lib/fd.h"
#include "transports/registration/registry.h"
#include "transports/setup/arena.h"

/* These bound the descriptors in flight, since each rank sends one to every mapped peer at once. */
#define MAX_DOMAIN_RANKS 64
#define MAX_FDS_IN_A_PROCESS 256

struct lazy_links {
    struct links *links;
    struct work_queue worker;
    pthread_mutex_t lock; /* held while the arenas are created, and over `late` */
    /* Arenas that came while the process was exiting. A call from an exit handler maps them. */
    struct message_list late;
};

static chorale_status share_arena(struct links *links, struct arena *arena)
{
    const struct job *job = links->job;
    const struct partition *domains = &job->topology.domains;
    uint32_t domain = domains->group_of[job->rank];
    struct arena_handle handle;
    chorale_status status = arena_create(links, arena, &handle);
    for (uint32_t i = 0; i < partition_group_size(domains, domain) && status == CHORALE_OK; i++) {
        uint32_t peer = partition_rank_at(domains, domain, i);
        if (links->peers[peer].transport == arena->transport)
            status = message_post(job, peer,
                                  &(struct outgoing){SERVICE_ARENA, .fds = &handle.fd,
                                                     .fd_count = 1, .flags = MESSAGE_MUST_ARRIVE});
    }
    fd_close(&handle.fd);
    return status;
}

/* A failure fails the job. */
static chorale_status share_arenas(struct lazy_links *lazy)
{
    struct links *links = lazy->links;
    pthread_mutex_lock(&lazy->lock);
    chorale_status status = fault_report(&links->job->fault);
    if (status == CHORALE_OK && !atomic_exchange(&links->has_shared_arenas, true)) {
        status = registry_prepare(links->registry);
        for (size_t i = 0; i < MAX_TRANSPORTS && status == CHORALE_OK; i++)
            if (links->arenas[i].transport)
                status = share_arena(links, &links->arenas[i]);
        if (status != CHORALE_OK)
            status = job_fail(links->job, status);
    }
    pthread_mutex_unlock(&lazy->lock);
    return status;
}

static chorale_status link_peer(struct links *links, const struct message *message)
{
    uint32_t peer = message->header.from;
    errno = EMFILE;
    if (message->lacks_fds)
        return fail_errno("taking a descriptor from rank %u", peer);
    if (!links_is_mapped(links, peer) || links->peers[peer].is_ready || !message->header.fd_count)
        return fail(CHORALE_ERR_PEER, "rank %u sent a broken message", peer);
    const struct arena *arena = links->arenas;
    while (arena->transport != links->peers[peer].transport)
        arena++;
    chorale_status status =
        arena_map_peer(links, arena, peer, &(struct arena_handle){.fd = *message->fds});
    if (status == CHORALE_OK)
        arena_link_peer(links, arena, peer);
    return status;
}

static void take_arena(struct lazy_links *lazy, struct message *message)
{
    chorale_status status = share_arenas(lazy);
    if (status == CHORALE_OK && (status = link_peer(lazy->links, message)))
        job_fail(lazy->links->job, status);
    message_free(message);
}

static void work(void *context, struct work_item *item)
{
    struct lazy_links *lazy = context;
    struct message *message = (struct message *)item;
    if (exit_guard_enter(lazy->links->device)) {
        take_arena(lazy, message);
        exit_guard_leave(lazy->links->device);
        return;
    }
    pthread_mutex_lock(&lazy->lock);
    STAILQ_INSERT_TAIL(&lazy->late, message, link);
    pthread_mutex_unlock(&lazy->lock);
}

static void take_late_arena(struct lazy_links *lazy)
{
    pthread_mutex_lock(&lazy->lock);
    struct message *message = STAILQ_FIRST(&lazy->late);
    if (message)
        STAILQ_REMOVE_HEAD(&lazy->late, link);
    pthread_mutex_unlock(&lazy->lock);
    if (message)
        take_arena(lazy, message);
}

static void pass_to_worker(void *context, struct message *message)
{
    struct lazy_links *lazy = context;
    chorale_status status = work_queue_post(&lazy->worker, &message->item);
    if (status == CHORALE_OK)
        return;
    job_fail(lazy->links->job, status);
    message_free(message);
}

/* Also waits until this rank's arena has been sent, in case the process exits after the call. */
static chorale_status await_link(struct lazy_links *lazy, uint32_t peer)
{
    struct job *job = lazy->links->job;
    struct setup_wait wait = {job, "the set-up of a split's first call",
                              .timeout_ns = job->settings.timeout_ns};
    chorale_status status = share_arenas(lazy);
    while (status == CHORALE_OK && !lazy->links->peers[peer].is_ready) {
        take_late_arena(lazy);
        status = setup_wait_pause(&wait, peer);
    }
    return status == CHORALE_OK ? setup_wait_until_sent(&wait, peer, SERVICE_ARENA) : status;
}

static uint32_t most_ranks_in_a_process(const struct job *job)
{
    const struct partition *domains = &job->topology.domains;
    uint32_t most = 1;
    for (uint32_t rank = 0; rank < job->size; rank++) {
        uint32_t count = 1;
        for (uint32_t i = 0; i < domains->local_rank_of[rank]; i++)
            count += job->ranks[partition_rank_at(domains, domains->group_of[rank], i)].pid ==
                     job->ranks[rank].pid;
        most = count > most ? count : most;
    }
    return most;
}

/* Making a GPU's link waits for the GPU, perhaps behind a kernel of another communicator. That
 * kernel may be waiting for a rank which the same thread has yet to launch. So GPU links are lazy
 * only with one rank in each process. */
bool lazy_links_are_possible(const struct links *links)
{
    uint32_t ranks = links->job->topology.domains.largest;
    return ranks <= MAX_DOMAIN_RANKS &&
           most_ranks_in_a_process(links->job) <=
               (device_is_gpu(links->device) ? 1 : MAX_FDS_IN_A_PROCESS / ranks);
}

chorale_status lazy_links_open(struct links *links)
{
    struct lazy_links *lazy = links->lazy = malloc(sizeof *lazy);
    if (!lazy)
        return fail_memory("the links");
    *lazy = (struct lazy_links){links, .lock = PTHREAD_MUTEX_INITIALIZER};
    links->await_link = await_link;
    STAILQ_INIT(&lazy->late);
    work_queue_init(work, lazy, &lazy->worker);
    message_set_handler(links->job, SERVICE_ARENA, pass_to_worker, lazy);
    return CHORALE_OK;
}

void lazy_links_close(struct lazy_links *lazy)
{
    if (!lazy)
        return;
    message_set_handler(lazy->links->job, SERVICE_ARENA, NULL, NULL);
    work_queue_close(&lazy->worker);
    message_list_free(&lazy->late);
    free(lazy);
}
