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

struct channel_proxy {
    const struct links *links;
    struct job *job;
    channel_stall_handler *complain;
    pthread_t thread;
    atomic_bool is_running;

    pthread_mutex_t lock;  /* over the rest */
    atomic_uint claimants; /* of the lock, for whom the hub's thread stands back */
    struct net *net;       /* NULL until there is a far peer */
    struct relay *ties;
    struct dock dock;
    bool awaits_copies;
    bool is_withdrawn;
    struct clock_discount discount; /* of the waits that kernels report */
    uint64_t queued, warned_ns;
    uint32_t index_end, first_index;
    chorale_channel *channels[CHORALE_MAX_CHANNELS];
};

static void claim(struct channel_proxy *channel_proxy)
{
    channel_proxy->claimants++;
    pthread_mutex_lock(&channel_proxy->lock);
    channel_proxy->claimants--;
}

static bool succeeds(const struct channel_proxy *channel_proxy, chorale_status status)
{
    if (status != CHORALE_OK)
        job_fail(channel_proxy->job, status);
    return status == CHORALE_OK;
}

static bool has_failed(const struct channel_proxy *channel_proxy)
{
    return fault_status(&channel_proxy->job->fault) != CHORALE_OK;
}

static chorale_status enqueue(chorale_channel *channel, struct task task)
{
    bool copies = task.kind == CHORALE_COMMAND_PUT || task.kind == CHORALE_COMMAND_GET;
    if (copies && !task.bytes)
        return CHORALE_OK;
    task.channel = channel;
    chorale_status status = tasks_add(&channel->tasks, task);
    channel->posted += status == CHORALE_OK;
    channel->channel_proxy->queued += status == CHORALE_OK;
    return status;
}

static void take_order(void *argument, const struct chorale_notice *notice, uint64_t ticket)
{
    struct channel_proxy *channel_proxy = argument;
    struct errand errand;
    chorale_status status =
        errand_read(notice, ticket, channel_proxy->channels, channel_proxy->index_end, &errand);
    for (uint32_t i = 0; status == CHORALE_OK && i < errand.count; i++)
        status = enqueue(errand.channel, errand.tasks[i]);
    if (status == CHORALE_ERR_ARGUMENT) /* which would say that the communicator is still usable */
        status = CHORALE_ERR_MISMATCH;
    if (status != CHORALE_OK)
        succeeds(channel_proxy,
                 fail(status, "a kernel has used a channel, but %s", chorale_last_error()));
}

static bool hear_kernels(struct channel_proxy *channel_proxy)
{
    uint64_t *stall = &channel_proxy->dock.view.status->stall,
             heard = chorale_semaphore_peek(stall);
    uint64_t waited_ns = clock_discount(&channel_proxy->discount, (heard >> 32) * MILLISECOND);
    if (heard && (uint32_t)heard < channel_proxy->job->size) {
        chorale_semaphore_set(stall, 0);
        channel_proxy->complain(channel_proxy->job, (uint32_t)heard, waited_ns,
                                &channel_proxy->warned_ns);
    }
    return channel_proxy->queued < MOST_QUEUED_TASKS &&
           fifo_drain(channel_proxy->dock.view.fifo.host, take_order, channel_proxy);
}

/* Whether the tasks that have left the queue have all taken effect. */
static bool has_delivered(chorale_channel *channel)
{
    struct channel_proxy *channel_proxy = channel->channel_proxy;
    if (channel->handle.path == CHORALE_PATH_RELAYED)
        return relay_has_delivered(channel);
    channel_proxy->awaits_copies |= channel->is_copying;
    return !channel->is_copying;
}

static void finish_copies(struct channel_proxy *channel_proxy)
{
    succeeds(channel_proxy, channel_proxy->dock.ops->finish_copies(&channel_proxy->dock));
    for (uint32_t i = 0; i < channel_proxy->index_end; i++)
        if (channel_proxy->channels[i] && channel_proxy->channels[i]->is_copying)
            access_finish_in_flight(channel_proxy->channels[i]);
}

static bool advance_task(struct channel_proxy *channel_proxy, chorale_channel *channel)
{
    const struct task *task = channel->tasks.first;
    bool flushes = task->kind == CHORALE_COMMAND_FLUSH;
    if (!flushes && access_is_closed(channel))
        return succeeds(channel_proxy, access_fail(channel, "has used it"));
    if (!flushes && channel->handle.path == CHORALE_PATH_RELAYED)
        return relay_carry(channel);
    if ((flushes || task->kind == CHORALE_COMMAND_SIGNAL) && !has_delivered(channel))
        return false;
    if (!flushes && !succeeds(channel_proxy, dock_start_task(&channel_proxy->dock, channel, task)))
        return false;
    if (flushes && task->value) {
        chorale_semaphore_fence();
        chorale_semaphore_set(&channel_proxy->dock.view.status->flushed[channel->handle.index],
                              task->value);
    }
    free(tasks_pop(&channel->tasks));
    return true;
}

static bool advance_channel(struct channel_proxy *channel_proxy, chorale_channel *channel)
{
    bool moved = false;
    while (!channel->is_open && opening_advance(channel_proxy->links, channel_proxy->net, channel))
        moved = true;
    if (moved && channel->is_open)
        exposure_settle(channel);
    for (uint32_t steps = 0; channel->tasks.first && steps < 4 * RELAY_DEPTH; steps++) {
        const struct task *second = channel->tasks.first->next;
        if (has_failed(channel_proxy) || !advance_task(channel_proxy, channel))
            break;
        moved = true;
        if (channel->tasks.first == second) {
            channel_proxy->queued--;
            channel->finished++;
        }
    }
    /* Replies come in order, so any of them brings this channel's gets nearer. */
    if (channel->relay && channel->replies_seen != channel->relay->replies_taken) {
        channel->replies_seen = channel->relay->replies_taken;
        channel->activity += channel->gets_awaited != 0;
    }
    if (channel_proxy->dock.ops && channel->is_open && access_is_closed(channel)) {
        channel_proxy->awaits_copies |= channel->is_copying; /* as the peer does */
        dock_report_closing(&channel_proxy->dock, channel);
    }
    return moved;
}

void channel_proxy_release_kernels(const struct channel_proxy *channel_proxy)
{
    if (channel_proxy->dock.view.status)
        chorale_semaphore_set(&channel_proxy->dock.view.status->has_failed, 1);
}

static bool turn(struct channel_proxy *channel_proxy)
{
    if (has_failed(channel_proxy) || channel_proxy->is_withdrawn) {
        channel_proxy_release_kernels(channel_proxy);
        return false;
    }
    bool moved = channel_proxy->dock.ops && hear_kernels(channel_proxy);
    for (struct relay *relay = channel_proxy->ties; relay; relay = relay->next) {
        moved |= relay_serve(relay);
        opening_take_closings(relay);
    }
    /* Channels take turns at going first, since those of a tie compete for its slots. */
    channel_proxy->first_index = channel_proxy->first_index + 1 < channel_proxy->index_end
                                     ? channel_proxy->first_index + 1
                                     : 0;
    for (uint32_t i = 0; i < channel_proxy->index_end; i++) {
        chorale_channel *channel =
            channel_proxy->channels[(channel_proxy->first_index + i) % channel_proxy->index_end];
        moved |= channel && advance_channel(channel_proxy, channel);
    }
    if (channel_proxy->net)
        moved |= net_progress(channel_proxy->net);
    /* Last, so that the copies of all channels overlap. */
    if (channel_proxy->dock.ops && channel_proxy->awaits_copies)
        finish_copies(channel_proxy);
    moved |= channel_proxy->awaits_copies;
    channel_proxy->awaits_copies = false;
    return moved;
}

bool channel_proxy_progress(struct channel_proxy *channel_proxy)
{
    if (channel_proxy->claimants || pthread_mutex_trylock(&channel_proxy->lock) != 0)
        return false;
    bool moved = turn(channel_proxy);
    pthread_mutex_unlock(&channel_proxy->lock);
    return moved;
}

static void *run(void *argument)
{
    struct channel_proxy *channel_proxy = argument;
    locality_bind_thread(channel_proxy->links->device->pci_id);
    for (struct backoff backoff = {0}; channel_proxy->is_running;) {
        if (channel_proxy_progress(channel_proxy))
            backoff = (struct backoff){0};
        else
            backoff_pause(&backoff);
    }
    return NULL;
}

chorale_status channel_proxy_open(const struct links *links, channel_stall_handler *complain,
                                  struct channel_proxy **out)
{
    struct channel_proxy *channel_proxy = *out = calloc(1, sizeof *channel_proxy);
    if (!channel_proxy)
        return fail_memory("channels");
    channel_proxy->links = links;
    channel_proxy->job = links->job;
    channel_proxy->complain = complain;
    pthread_mutex_init(&channel_proxy->lock, NULL);
#ifdef CHORALE_WITH_CUDA
    channel_proxy->dock.ops = device_is_gpu(links->device) ? &cuda_dock_ops : NULL;
#endif
    chorale_status status = channel_proxy->dock.ops
                                ? channel_proxy->dock.ops->open(links->device, &channel_proxy->dock)
                                : CHORALE_OK;
    channel_proxy->is_running = true;
    if (status == CHORALE_OK)
        status = host_start_thread("chorale-hub", run, channel_proxy, &channel_proxy->thread);
    if (status != CHORALE_OK)
        channel_proxy->is_running = false;
    return status;
}

static void free_channel(chorale_channel *channel)
{
    exposure_end(channel);
    opening_undo(channel->channel_proxy->links, channel);
    tasks_free(&channel->tasks);
    free(channel);
}

static void end_exposures(struct channel_proxy *channel_proxy)
{
    for (uint32_t i = 0; i < channel_proxy->index_end; i++) {
        if (channel_proxy->channels[i]) {
            exposure_end(channel_proxy->channels[i]);
            opening_message_closing(channel_proxy->channels[i]);
        }
    }
}

void channel_proxy_say_goodbye(struct channel_proxy *channel_proxy)
{
    claim(channel_proxy);
    end_exposures(channel_proxy);
    pthread_mutex_unlock(&channel_proxy->lock);
}

static void withdraw(struct channel_proxy *channel_proxy)
{
    end_exposures(channel_proxy);
    uint64_t since_ns = clock_ns();
    if (channel_proxy->dock.ops &&
        channel_proxy->index_end) /* first, since the peers may be waiting likewise */
        finish_copies(channel_proxy);
    for (uint32_t i = 0; i < channel_proxy->index_end; i++)
        if (channel_proxy->channels[i])
            exposure_drain(channel_proxy->channels[i], since_ns);
}

void channel_proxy_withdraw(struct channel_proxy *channel_proxy)
{
    if (!channel_proxy)
        return;
    claim(channel_proxy);
    if (!channel_proxy->is_withdrawn)
        withdraw(channel_proxy);
    channel_proxy->is_withdrawn = true;
    pthread_mutex_unlock(&channel_proxy->lock);
}

void channel_proxy_close(struct channel_proxy *channel_proxy)
{
    if (!channel_proxy)
        return;
    channel_proxy_release_kernels(channel_proxy);
    if (atomic_exchange(&channel_proxy->is_running, false))
        pthread_join(channel_proxy->thread, NULL);
    channel_proxy_withdraw(channel_proxy);
    if (channel_proxy->dock.ops)
        channel_proxy->dock.ops->close(&channel_proxy->dock);
    net_close(channel_proxy->net);
    for (uint32_t i = 0; i < channel_proxy->index_end; i++)
        if (channel_proxy->channels[i])
            free_channel(channel_proxy->channels[i]);
    for (struct relay *relay = channel_proxy->ties, *next; relay; relay = next) {
        next = relay->next;
        opening_undo_relay(relay);
        tasks_free(&relay->gets);
        tasks_free(&relay->replies);
        free(relay);
    }
    free(channel_proxy);
}

/* NULL if there is no memory. */
static struct relay *relay_to(struct channel_proxy *channel_proxy, uint32_t peer)
{
    struct relay *relay = channel_proxy->ties;
    while (relay && relay->peer != peer)
        relay = relay->next;
    if (!relay && (relay = malloc(sizeof *relay))) {
        *relay = (struct relay){channel_proxy->job, channel_proxy->links->device, peer,
                                .next = channel_proxy->ties};
        channel_proxy->ties = relay;
    }
    return relay;
}

void channel_proxy_refuse(struct channel_proxy *channel_proxy, uint32_t peer)
{
    claim(channel_proxy);
    struct relay *relay = relay_to(channel_proxy, peer);
    uint64_t place = relay ? relay->opened + relay->refused++ : 0;
    pthread_mutex_unlock(&channel_proxy->lock);
    if (relay)
        opening_refuse(relay, place);
    else
        job_fail(channel_proxy->job, fail_memory("a channel"));
}

static chorale_status join_relay(struct channel_proxy *channel_proxy, chorale_channel *channel,
                                 int *inbox_fd)
{
    struct relay *relay = relay_to(channel_proxy, (uint32_t)channel->handle.peer);
    if (!relay)
        return fail_memory("a channel");
    chorale_status status =
        relay->opened ? CHORALE_OK
                      : opening_prepare(channel_proxy->links, relay, &channel_proxy->net, inbox_fd);
    if (status != CHORALE_OK)
        return status;
    channel->relay = relay;
    channel->place = relay->opened + relay->refused;
    channel->number = relay->opened++;
    channel->next = relay->channels;
    relay->channels = channel;
    return CHORALE_OK;
}

static chorale_status enlist(struct channel_proxy *channel_proxy, chorale_channel *channel,
                             int *inbox_fd)
{
    uint32_t index = 0;
    while (index < channel_proxy->index_end && channel_proxy->channels[index])
        index++;
    if (index == CHORALE_MAX_CHANNELS)
        return fail(CHORALE_ERR_USAGE, "%d channels are open, which is the most",
                    CHORALE_MAX_CHANNELS);
    if (channel->handle.peer != channel->handle.rank &&
        !succeeds(channel_proxy, join_relay(channel_proxy, channel, inbox_fd)))
        return fault_report(&channel_proxy->job->fault);
    channel->handle.index = index;
    if (channel_proxy->dock.ops)
        dock_admit(&channel_proxy->dock, channel);
    exposure_begin(channel);
    channel_proxy->channels[index] = channel;
    channel_proxy->index_end += index == channel_proxy->index_end;
    return CHORALE_OK;
}

chorale_status channel_proxy_add(struct channel_proxy *channel_proxy, void *memory, size_t bytes,
                                 uint32_t peer, unsigned flags, chorale_channel **out)
{
    chorale_channel *channel = malloc(sizeof *channel);
    if (!channel)
        return job_fail(channel_proxy->job, fail_memory("a channel"));
    *channel = (chorale_channel){.channel_proxy = channel_proxy,
                                 .flags = flags,
                                 .handle = {.memory = memory,
                                            .bytes = bytes,
                                            .rank = (int)channel_proxy->job->rank,
                                            .peer = (int)peer,
                                            .hub = channel_proxy->dock.view_on_gpu}};
    int inbox_fd = -1;
    claim(channel_proxy);
    chorale_status status = enlist(channel_proxy, channel, &inbox_fd);
    pthread_mutex_unlock(&channel_proxy->lock);
    if (status != CHORALE_OK)
        free(channel);
    else if (channel->relay)
        status = opening_offer(channel_proxy->links, channel, inbox_fd);
    if (status == CHORALE_OK)
        *out = channel;
    fd_close(&inbox_fd);
    return status;
}

static void unlist(struct channel_proxy *channel_proxy, const chorale_channel *channel)
{
    channel_proxy->channels[channel->handle.index] = NULL;
    if (!channel->relay)
        return;
    chorale_channel **link = &channel->relay->channels;
    while (*link != channel)
        link = &(*link)->next;
    *link = channel->next;
}

/* After a failure it stays until the hub is closed: unmapping could wait for a held stream. */
void channel_proxy_remove(chorale_channel *channel)
{
    struct channel_proxy *channel_proxy = channel->channel_proxy;
    claim(channel_proxy);
    exposure_end(channel);
    if (channel->is_copying)
        finish_copies(channel_proxy);
    pthread_mutex_unlock(&channel_proxy->lock);
    exposure_drain(channel, clock_ns());
    opening_message_closing(channel);
    claim(channel_proxy);
    bool stays = has_failed(channel_proxy);
    if (!stays)
        unlist(channel_proxy, channel);
    pthread_mutex_unlock(&channel_proxy->lock);
    if (!stays)
        free_channel(channel);
}

chorale_status channel_proxy_post(chorale_channel *channel, struct task task, uint64_t *number)
{
    struct channel_proxy *channel_proxy = channel->channel_proxy;
    claim(channel_proxy);
    if (channel_proxy->dock.ops) /* what finished kernels have ordered comes first */
        fifo_drain(channel_proxy->dock.view.fifo.host, take_order, channel_proxy);
    task.queue = channel->posted % CHORALE_COPY_QUEUES;
    if (succeeds(channel_proxy, enqueue(channel, task)))
        turn(channel_proxy);
    *number = channel->posted;
    pthread_mutex_unlock(&channel_proxy->lock);
    return fault_report(&channel_proxy->job->fault);
}

uint32_t channel_proxy_find_unflushed(struct channel_proxy *channel_proxy, uint64_t *stuck_ns)
{
    uint32_t peer = NO_PEER;
    claim(channel_proxy);
    turn(channel_proxy);
    uint64_t now_ns = clock_ns();
    for (uint32_t i = 0; i < channel_proxy->index_end; i++) {
        chorale_channel *channel = channel_proxy->channels[i];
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
    pthread_mutex_unlock(&channel_proxy->lock);
    return peer;
}

void channel_proxy_flush_credits(struct channel_proxy *channel_proxy)
{
    claim(channel_proxy);
    links_flush(&(struct links){.job = channel_proxy->job, .net = channel_proxy->net}, NEVER);
    pthread_mutex_unlock(&channel_proxy->lock);
}
