#include "transports/channel/channel_proxy.h"

#include <stdlib.h>

#include "lib/backoff.h"
#include "lib/topology/locality.h"
#include "transports/channel/connect.h"
#include "transports/channel/decode.h"
#include "transports/channel/exposure.h"
#include "transports/channel/queues.h"
#include "transports/channel/relay.h"
#include "transports/core/fifo.h"

/* Beyond this, kernels wait for room in their FIFO. */
#define MOST_QUEUED_TASKS 65536

_Static_assert(sizeof(chorale_channel_handle) == 128 && sizeof(struct chorale_hub) == 32 &&
                   sizeof(struct chorale_fifo_host) == 4096 * 32 + 8,
               "users' kernels are compiled against these");

struct hub {
    const struct links *links;
    struct job *job;
    hub_complaint *complain;
    pthread_t thread;
    atomic_bool is_running;

    pthread_mutex_t lock;    /* over the rest */
    atomic_uint claimants;   /* of the lock, for whom the hub's thread stands back */
    struct network *network; /* NULL until there is a far peer */
    struct tie *ties;
    struct dock dock;
    bool awaits_copies;
    bool is_withdrawn;
    struct clock_discount discount; /* of the waits that kernels report */
    uint64_t queued, warned_ns;
    uint32_t index_end, first_index;
    chorale_channel *channels[CHORALE_MAX_CHANNELS];
};

static void claim(struct hub *hub)
{
    hub->claimants++;
    pthread_mutex_lock(&hub->lock);
    hub->claimants--;
}

static bool succeeds(const struct hub *hub, chorale_status status)
{
    if (status != CHORALE_OK)
        job_fail(hub->job, status);
    return status == CHORALE_OK;
}

static bool has_failed(const struct hub *hub)
{
    return fault_status(&hub->job->fault) != CHORALE_OK;
}

static chorale_status enqueue(chorale_channel *channel, struct task task)
{
    bool copies = task.kind == CHORALE_ORDER_PUT || task.kind == CHORALE_ORDER_GET;
    if (copies && !task.bytes)
        return CHORALE_OK;
    task.channel = channel;
    chorale_status status = tasks_add(&channel->tasks, task);
    channel->posted += status == CHORALE_OK;
    channel->hub->queued += status == CHORALE_OK;
    return status;
}

static void take_order(void *argument, const struct chorale_notice *notice, uint64_t ticket)
{
    struct hub *hub = argument;
    struct errand errand;
    chorale_status status = errand_read(notice, ticket, hub->channels, hub->index_end, &errand);
    for (uint32_t i = 0; status == CHORALE_OK && i < errand.count; i++)
        status = enqueue(errand.channel, errand.tasks[i]);
    if (status == CHORALE_ERR_ARGUMENT) /* which would say that the communicator is still usable */
        status = CHORALE_ERR_MISMATCH;
    if (status != CHORALE_OK)
        succeeds(hub, fail(status, "a kernel has used a channel, but %s", chorale_last_error()));
}

static bool hear_kernels(struct hub *hub)
{
    uint64_t *stall = &hub->dock.view.status->stall, heard = chorale_semaphore_peek(stall);
    uint64_t waited_ns = clock_discount(&hub->discount, (heard >> 32) * MILLISECOND);
    if (heard && (uint32_t)heard < hub->job->size) {
        chorale_semaphore_set(stall, 0);
        hub->complain(hub->job, (uint32_t)heard, waited_ns, &hub->warned_ns);
    }
    return hub->queued < MOST_QUEUED_TASKS && fifo_drain(hub->dock.view.fifo.host, take_order, hub);
}

/* Whether the tasks that have left the queue have all taken effect. */
static bool has_delivered(chorale_channel *channel)
{
    struct hub *hub = channel->hub;
    if (channel->handle.path == CHORALE_PATH_RELAYED)
        return tie_has_delivered(channel);
    hub->awaits_copies |= channel->is_copying;
    return !channel->is_copying;
}

static void finish_copies(struct hub *hub)
{
    succeeds(hub, hub->dock.ops->finish_copies(&hub->dock));
    for (uint32_t i = 0; i < hub->index_end; i++)
        if (hub->channels[i] && hub->channels[i]->is_copying)
            access_finish_in_flight(hub->channels[i]);
}

static bool advance_task(struct hub *hub, chorale_channel *channel)
{
    const struct task *task = channel->tasks.first;
    bool flushes = task->kind == CHORALE_ORDER_FLUSH;
    if (!flushes && access_is_closed(channel))
        return succeeds(hub, access_fail(channel, "has used it"));
    if (!flushes && channel->handle.path == CHORALE_PATH_RELAYED)
        return tie_carry(channel);
    if ((flushes || task->kind == CHORALE_ORDER_SIGNAL) && !has_delivered(channel))
        return false;
    if (!flushes && !succeeds(hub, dock_start_task(&hub->dock, channel, task)))
        return false;
    if (flushes && task->value) {
        chorale_semaphore_fence();
        chorale_semaphore_set(&hub->dock.view.status->flushed[channel->handle.index], task->value);
    }
    free(tasks_pop(&channel->tasks));
    return true;
}

static bool advance_channel(struct hub *hub, chorale_channel *channel)
{
    bool moved = false;
    while (!channel->is_open && opening_advance(hub->links, hub->network, channel))
        moved = true;
    if (moved && channel->is_open)
        exposure_settle(channel);
    for (uint32_t steps = 0; channel->tasks.first && steps < 4 * TIE_DEPTH; steps++) {
        const struct task *second = channel->tasks.first->next;
        if (has_failed(hub) || !advance_task(hub, channel))
            break;
        moved = true;
        if (channel->tasks.first == second) {
            hub->queued--;
            channel->finished++;
        }
    }
    /* Replies come in order, so any of them brings this channel's gets nearer. */
    if (channel->tie && channel->replies_seen != channel->tie->replies_taken) {
        channel->replies_seen = channel->tie->replies_taken;
        channel->activity += channel->gets_awaited != 0;
    }
    if (hub->dock.ops && channel->is_open && access_is_closed(channel)) {
        hub->awaits_copies |= channel->is_copying; /* as the peer does */
        dock_report_closing(&hub->dock, channel);
    }
    return moved;
}

void hub_release_kernels(const struct hub *hub)
{
    if (hub->dock.view.status)
        chorale_semaphore_set(&hub->dock.view.status->has_failed, 1);
}

static bool turn(struct hub *hub)
{
    if (has_failed(hub) || hub->is_withdrawn) {
        hub_release_kernels(hub);
        return false;
    }
    bool moved = hub->dock.ops && hear_kernels(hub);
    for (struct tie *tie = hub->ties; tie; tie = tie->next) {
        moved |= tie_serve(tie);
        opening_take_closings(tie);
    }
    /* Channels take turns at going first, since those of a tie compete for its slots. */
    hub->first_index = hub->first_index + 1 < hub->index_end ? hub->first_index + 1 : 0;
    for (uint32_t i = 0; i < hub->index_end; i++) {
        chorale_channel *channel = hub->channels[(hub->first_index + i) % hub->index_end];
        moved |= channel && advance_channel(hub, channel);
    }
    if (hub->network)
        moved |= network_progress(hub->network);
    /* Last, so that the copies of all channels overlap. */
    if (hub->dock.ops && hub->awaits_copies)
        finish_copies(hub);
    moved |= hub->awaits_copies;
    hub->awaits_copies = false;
    return moved;
}

bool hub_turn(struct hub *hub)
{
    if (hub->claimants || pthread_mutex_trylock(&hub->lock) != 0)
        return false;
    bool moved = turn(hub);
    pthread_mutex_unlock(&hub->lock);
    return moved;
}

static void *run(void *argument)
{
    struct hub *hub = argument;
    locality_bind_thread(hub->links->device->pci_id);
    for (struct backoff backoff = {0}; hub->is_running;) {
        if (hub_turn(hub))
            backoff = (struct backoff){0};
        else
            backoff_pause(&backoff);
    }
    return NULL;
}

chorale_status hub_open(const struct links *links, hub_complaint *complain, struct hub **out)
{
    struct hub *hub = *out = calloc(1, sizeof *hub);
    if (!hub)
        return fail_memory("channels");
    hub->links = links;
    hub->job = links->job;
    hub->complain = complain;
    pthread_mutex_init(&hub->lock, NULL);
#ifdef CHORALE_WITH_CUDA
    hub->dock.ops = device_is_gpu(links->device) ? &cuda_dock_ops : NULL;
#endif
    chorale_status status =
        hub->dock.ops ? hub->dock.ops->open(links->device, &hub->dock) : CHORALE_OK;
    hub->is_running = true;
    if (status == CHORALE_OK)
        status = host_start_thread("chorale-hub", run, hub, &hub->thread);
    if (status != CHORALE_OK)
        hub->is_running = false;
    return status;
}

static void free_channel(chorale_channel *channel)
{
    exposure_end(channel);
    opening_undo(channel->hub->links, channel);
    tasks_free(&channel->tasks);
    free(channel);
}

static void end_exposures(struct hub *hub)
{
    for (uint32_t i = 0; i < hub->index_end; i++) {
        if (hub->channels[i]) {
            exposure_end(hub->channels[i]);
            opening_mail_closing(hub->channels[i]);
        }
    }
}

void hub_say_goodbye(struct hub *hub)
{
    claim(hub);
    end_exposures(hub);
    pthread_mutex_unlock(&hub->lock);
}

static void withdraw(struct hub *hub)
{
    end_exposures(hub);
    uint64_t since_ns = clock_ns();
    if (hub->dock.ops && hub->index_end) /* first, since the peers may be waiting likewise */
        finish_copies(hub);
    for (uint32_t i = 0; i < hub->index_end; i++)
        if (hub->channels[i])
            exposure_drain(hub->channels[i], since_ns);
}

void hub_withdraw(struct hub *hub)
{
    if (!hub)
        return;
    claim(hub);
    if (!hub->is_withdrawn)
        withdraw(hub);
    hub->is_withdrawn = true;
    pthread_mutex_unlock(&hub->lock);
}

void hub_close(struct hub *hub)
{
    if (!hub)
        return;
    hub_release_kernels(hub);
    if (atomic_exchange(&hub->is_running, false))
        pthread_join(hub->thread, NULL);
    hub_withdraw(hub);
    if (hub->dock.ops)
        hub->dock.ops->close(&hub->dock);
    network_close(hub->network);
    for (uint32_t i = 0; i < hub->index_end; i++)
        if (hub->channels[i])
            free_channel(hub->channels[i]);
    for (struct tie *tie = hub->ties, *next; tie; tie = next) {
        next = tie->next;
        opening_undo_tie(tie);
        tasks_free(&tie->gets);
        tasks_free(&tie->replies);
        free(tie);
    }
    free(hub);
}

/* NULL if there is no memory. */
static struct tie *tie_to(struct hub *hub, uint32_t peer)
{
    struct tie *tie = hub->ties;
    while (tie && tie->peer != peer)
        tie = tie->next;
    if (!tie && (tie = malloc(sizeof *tie))) {
        *tie = (struct tie){hub->job, hub->links->device, peer, .next = hub->ties};
        hub->ties = tie;
    }
    return tie;
}

void hub_refuse_channel(struct hub *hub, uint32_t peer)
{
    claim(hub);
    struct tie *tie = tie_to(hub, peer);
    uint64_t place = tie ? tie->opened + tie->refused++ : 0;
    pthread_mutex_unlock(&hub->lock);
    if (tie)
        opening_refuse(tie, place);
    else
        job_fail(hub->job, fail_memory("a channel"));
}

static chorale_status join_tie(struct hub *hub, chorale_channel *channel, int *inbox_fd)
{
    struct tie *tie = tie_to(hub, (uint32_t)channel->handle.peer);
    if (!tie)
        return fail_memory("a channel");
    chorale_status status =
        tie->opened ? CHORALE_OK : opening_prepare(hub->links, tie, &hub->network, inbox_fd);
    if (status != CHORALE_OK)
        return status;
    channel->tie = tie;
    channel->place = tie->opened + tie->refused;
    channel->number = tie->opened++;
    channel->next = tie->channels;
    tie->channels = channel;
    return CHORALE_OK;
}

static chorale_status enlist(struct hub *hub, chorale_channel *channel, int *inbox_fd)
{
    uint32_t index = 0;
    while (index < hub->index_end && hub->channels[index])
        index++;
    if (index == CHORALE_MAX_CHANNELS)
        return fail(CHORALE_ERR_USAGE, "%d channels are open, which is the most",
                    CHORALE_MAX_CHANNELS);
    if (channel->handle.peer != channel->handle.rank &&
        !succeeds(hub, join_tie(hub, channel, inbox_fd)))
        return fault_report(&hub->job->fault);
    channel->handle.index = index;
    if (hub->dock.ops)
        dock_admit(&hub->dock, channel);
    exposure_begin(channel);
    hub->channels[index] = channel;
    hub->index_end += index == hub->index_end;
    return CHORALE_OK;
}

chorale_status hub_add_channel(struct hub *hub, void *memory, size_t bytes, uint32_t peer,
                               unsigned flags, chorale_channel **out)
{
    chorale_channel *channel = malloc(sizeof *channel);
    if (!channel)
        return job_fail(hub->job, fail_memory("a channel"));
    *channel = (chorale_channel){.hub = hub,
                                 .flags = flags,
                                 .handle = {.memory = memory,
                                            .bytes = bytes,
                                            .rank = (int)hub->job->rank,
                                            .peer = (int)peer,
                                            .hub = hub->dock.view_on_gpu}};
    int inbox_fd = -1;
    claim(hub);
    chorale_status status = enlist(hub, channel, &inbox_fd);
    pthread_mutex_unlock(&hub->lock);
    if (status != CHORALE_OK)
        free(channel);
    else if (channel->tie)
        status = opening_offer(hub->links, channel, inbox_fd);
    if (status == CHORALE_OK)
        *out = channel;
    fd_close(&inbox_fd);
    return status;
}

static void unlist(struct hub *hub, const chorale_channel *channel)
{
    hub->channels[channel->handle.index] = NULL;
    if (!channel->tie)
        return;
    chorale_channel **link = &channel->tie->channels;
    while (*link != channel)
        link = &(*link)->next;
    *link = channel->next;
}

/* After a failure it stays until the hub is closed: unmapping could wait for a held stream. */
void hub_remove_channel(chorale_channel *channel)
{
    struct hub *hub = channel->hub;
    claim(hub);
    exposure_end(channel);
    if (channel->is_copying)
        finish_copies(hub);
    pthread_mutex_unlock(&hub->lock);
    exposure_drain(channel, clock_ns());
    opening_mail_closing(channel);
    claim(hub);
    bool stays = has_failed(hub);
    if (!stays)
        unlist(hub, channel);
    pthread_mutex_unlock(&hub->lock);
    if (!stays)
        free_channel(channel);
}

chorale_status hub_post(chorale_channel *channel, struct task task, uint64_t *number)
{
    struct hub *hub = channel->hub;
    claim(hub);
    if (hub->dock.ops) /* what finished kernels have ordered comes first */
        fifo_drain(hub->dock.view.fifo.host, take_order, hub);
    task.queue = channel->posted % CHORALE_COPY_QUEUES;
    if (succeeds(hub, enqueue(channel, task)))
        turn(hub);
    *number = channel->posted;
    pthread_mutex_unlock(&hub->lock);
    return fault_report(&hub->job->fault);
}

uint32_t hub_find_unflushed(struct hub *hub, uint64_t *stuck_ns)
{
    uint32_t peer = NO_PEER;
    claim(hub);
    turn(hub);
    uint64_t now_ns = clock_ns();
    for (uint32_t i = 0; i < hub->index_end; i++) {
        chorale_channel *channel = hub->channels[i];
        if (!channel || !channel->is_open || (!channel->tasks.first && has_delivered(channel)))
            continue;
        uint64_t progress = channel->posted + channel_progress(channel);
        if (progress != channel->progress_seen)
            channel->progress_ns = now_ns;
        channel->progress_seen = progress;
        if (peer == NO_PEER || now_ns - channel->progress_ns > *stuck_ns) {
            peer = (uint32_t)channel->handle.peer;
            *stuck_ns = now_ns - channel->progress_ns;
        }
    }
    pthread_mutex_unlock(&hub->lock);
    return peer;
}

void hub_flush_credits(struct hub *hub)
{
    claim(hub);
    links_flush(&(struct links){.job = hub->job, .network = hub->network}, NEVER);
    pthread_mutex_unlock(&hub->lock);
}
