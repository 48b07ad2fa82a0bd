#include "transports/channel/channel_proxy.h"

#include <stdlib.h>

#include "lib/backoff.h"
#include "transports/channel/connect.h"
#include "transports/channel/decode.h"
#include "transports/channel/exposure.h"
#include "transports/channel/queues.h"
#include "transports/channel/relay.h"
#include "transports/core/fifo.h"
#include "transports/core/proxy.h"

/* Beyond this, kernels wait for room in their FIFO. */
#define MAX_QUEUED_OPS 65536

_Static_assert(sizeof(chorale_channel_handle) == 128 && sizeof(struct chorale_hub) == 32 &&
                   sizeof(struct chorale_fifo_host) == 4096 * 32 + 8,
               "users' kernels are compiled against these");

struct channel_proxy {
    const struct links *links;
    struct job *job;
    channel_stall_handler *on_stall;
    struct proxy_client client;

    pthread_mutex_t lock;     /* guards the rest */
    atomic_uint lock_waiters; /* polling threads yield the lock to them */
    struct net *net;          /* NULL until there is a peer on a network link */
    SLIST_HEAD(, relay) relays;
    struct gpu_queues queues;
    bool awaits_copies; /* no more are started until those in flight have finished */
    atomic_bool is_withdrawn;
    struct clock_discount discount; /* of the waits that kernels report */
    uint64_t queued, warned_ns;
    uint32_t index_end, first_index;
    chorale_channel *channels[CHORALE_MAX_CHANNELS];
};

static void acquire(struct channel_proxy *proxy)
{
    proxy->lock_waiters++;
    pthread_mutex_lock(&proxy->lock);
    proxy->lock_waiters--;
}

/* CHORALE_IN_PROGRESS is no failure: a later pass tries again. */
static bool ok_or_fail_job(const struct channel_proxy *proxy, chorale_status status)
{
    if (status != CHORALE_OK && status != CHORALE_IN_PROGRESS)
        job_fail(proxy->job, status);
    return status == CHORALE_OK;
}

static bool has_failed(const struct channel_proxy *proxy)
{
    return fault_status(&proxy->job->fault) != CHORALE_OK;
}

static chorale_status enqueue(chorale_channel *channel, struct channel_op op)
{
    bool copies = op.kind == CHORALE_COMMAND_PUT || op.kind == CHORALE_COMMAND_GET;
    if (copies && !op.bytes)
        return CHORALE_OK;
    op.channel = channel;
    chorale_status status = op_queue_add(&channel->ops, op);
    channel->posted += status == CHORALE_OK;
    channel->proxy->queued += status == CHORALE_OK;
    return status;
}

static void handle_command(void *argument, const struct chorale_notice *notice, uint64_t ticket)
{
    struct channel_proxy *proxy = argument;
    struct decoded_command decoded;
    chorale_status status =
        command_decode(notice, ticket, proxy->channels, proxy->index_end, &decoded);
    for (uint32_t i = 0; status == CHORALE_OK && i < decoded.count; i++)
        status = enqueue(decoded.channel, decoded.ops[i]);
    if (status == CHORALE_ERR_ARGUMENT) /* would mean that the communicator is still usable */
        status = CHORALE_ERR_MISMATCH;
    if (status != CHORALE_OK)
        ok_or_fail_job(proxy,
                       fail(status, "a kernel has used a channel, but %s", chorale_last_error()));
}

static bool serve_kernels(struct channel_proxy *proxy)
{
    uint64_t *stall = &proxy->queues.view.status->stall, report = chorale_semaphore_peek(stall);
    uint64_t waited_ns = clock_discount(&proxy->discount, (report >> 32) * MILLISECOND);
    if (report && (uint32_t)report < proxy->job->size) {
        chorale_semaphore_set(stall, 0);
        proxy->on_stall(proxy->job, (uint32_t)report, waited_ns, &proxy->warned_ns);
    }
    return proxy->queued < MAX_QUEUED_OPS &&
           fifo_drain(proxy->queues.view.fifo.host, handle_command, proxy);
}

/* Whether all operations that have left the queue have taken effect. */
static bool has_delivered(chorale_channel *channel)
{
    struct channel_proxy *proxy = channel->proxy;
    if (channel->handle.path == CHORALE_PATH_RELAYED)
        return relay_has_delivered(channel);
    proxy->awaits_copies |= channel->is_copying;
    return !channel->is_copying;
}

/* Returns whether all copies have finished. */
static bool poll_copies(struct channel_proxy *proxy)
{
    chorale_status status = proxy->queues.ops->poll_copies(&proxy->queues);
    if (status == CHORALE_IN_PROGRESS)
        return false;
    ok_or_fail_job(proxy, status);
    proxy->awaits_copies = false;
    for (uint32_t i = 0; i < proxy->index_end; i++)
        if (proxy->channels[i] && proxy->channels[i]->is_copying)
            proxy->awaits_copies |= !access_finish_in_flight(proxy->channels[i]);
    return !proxy->awaits_copies;
}

static void finish_copies(struct channel_proxy *proxy)
{
    for (struct backoff backoff = {0}; !poll_copies(proxy);)
        backoff_pause(&backoff);
}

static bool advance_op(struct channel_proxy *proxy, chorale_channel *channel)
{
    const struct channel_op *op = STAILQ_FIRST(&channel->ops);
    bool flushes = op->kind == CHORALE_COMMAND_FLUSH;
    if (!flushes && access_is_closed(channel))
        return ok_or_fail_job(proxy, access_try_fail(channel, "has used it"));
    if (!flushes && channel->handle.path == CHORALE_PATH_RELAYED)
        return relay_send_op(channel);
    if ((flushes || op->kind == CHORALE_COMMAND_SIGNAL) && !has_delivered(channel))
        return false;
    if (!flushes && !ok_or_fail_job(proxy, gpu_queues_start_op(&proxy->queues, channel, op)))
        return false;
    if (flushes && op->value) {
        chorale_semaphore_fence();
        chorale_semaphore_set(&proxy->queues.view.status->flushed[channel->handle.index],
                              op->value);
    }
    free(op_queue_pop(&channel->ops));
    return true;
}

static bool advance_channel(struct channel_proxy *proxy, chorale_channel *channel)
{
    bool moved = false;
    while (!channel->is_open && channel_connect_advance(proxy->links, proxy->net, channel))
        moved = true;
    if (moved && channel->is_open)
        exposure_note_path(channel);
    for (uint32_t steps = 0; !STAILQ_EMPTY(&channel->ops) && steps < 4 * RELAY_DEPTH; steps++) {
        const struct channel_op *second = STAILQ_NEXT(STAILQ_FIRST(&channel->ops), in_queue);
        if (has_failed(proxy) || !advance_op(proxy, channel))
            break;
        moved = true;
        if (STAILQ_FIRST(&channel->ops) == second) {
            proxy->queued--;
            channel->finished++;
        }
    }
    /* Replies come in order, so any reply is progress for this channel's gets. */
    if (channel->relay && channel->replies_seen != channel->relay->replies_received) {
        channel->replies_seen = channel->relay->replies_received;
        channel->activity += channel->gets_awaited != 0;
    }
    if (proxy->queues.ops && channel->is_open && access_is_closed(channel)) {
        proxy->awaits_copies |= channel->is_copying; /* the peer waits for them too */
        gpu_queues_report_close(&proxy->queues, channel);
    }
    return moved;
}

void channel_proxy_release_kernels(const struct channel_proxy *proxy)
{
    if (proxy->queues.view.status)
        chorale_semaphore_set(&proxy->queues.view.status->has_failed, 1);
}

static bool has_ended(const struct channel_proxy *proxy)
{
    return has_failed(proxy) || proxy->is_withdrawn;
}

static void revoke_keys(struct channel_proxy *proxy)
{
    struct relay *relay;
    SLIST_FOREACH (relay, &proxy->relays, in_proxy)
        relay_revoke(relay);
}

void channel_proxy_revoke_keys(struct channel_proxy *proxy)
{
    acquire(proxy);
    revoke_keys(proxy);
    pthread_mutex_unlock(&proxy->lock);
}

static bool progress_locked(struct channel_proxy *proxy)
{
    if (has_ended(proxy)) {
        revoke_keys(proxy);
        channel_proxy_release_kernels(proxy);
        return false;
    }
    bool moved = proxy->awaits_copies;
    if (proxy->awaits_copies && !poll_copies(proxy))
        return false;
    moved |= proxy->queues.ops && serve_kernels(proxy);
    struct relay *relay;
    SLIST_FOREACH (relay, &proxy->relays, in_proxy) {
        moved |= relay_serve(relay);
        channel_receive_closes(relay);
    }
    /* The first channel rotates, because the channels of a relay compete for its slots. */
    proxy->first_index = proxy->first_index + 1 < proxy->index_end ? proxy->first_index + 1 : 0;
    for (uint32_t i = 0; i < proxy->index_end; i++) {
        chorale_channel *channel = proxy->channels[(proxy->first_index + i) % proxy->index_end];
        moved |= channel && advance_channel(proxy, channel);
    }
    if (proxy->net)
        moved |= net_progress(proxy->net);
    /* Last, so that the copies of all channels overlap. */
    if (proxy->awaits_copies)
        moved |= poll_copies(proxy);
    return moved;
}

bool channel_proxy_progress(struct channel_proxy *proxy)
{
    if (proxy->lock_waiters || pthread_mutex_trylock(&proxy->lock) != 0)
        return false;
    bool moved = progress_locked(proxy);
    pthread_mutex_unlock(&proxy->lock);
    return moved;
}

static enum proxy_result progress_from_thread(void *context)
{
    struct channel_proxy *proxy = context;
    if (!has_ended(proxy))
        return channel_proxy_progress(proxy) ? PROXY_MOVED : PROXY_IDLE;
    channel_proxy_release_kernels(proxy);
    if (pthread_mutex_trylock(&proxy->lock) != 0)
        return PROXY_IDLE;
    revoke_keys(proxy);
    pthread_mutex_unlock(&proxy->lock);
    return PROXY_PARK;
}

chorale_status channel_proxy_open(const struct links *links, channel_stall_handler *on_stall,
                                  struct channel_proxy **out)
{
    struct channel_proxy *proxy = *out = calloc(1, sizeof *proxy);
    if (!proxy)
        return fail_memory("channels");
    proxy->links = links;
    proxy->job = links->job;
    proxy->on_stall = on_stall;
    pthread_mutex_init(&proxy->lock, NULL);
#ifdef CHORALE_WITH_CUDA
    proxy->queues.ops = device_is_gpu(links->device) ? &cuda_queues_ops : NULL;
#endif
    chorale_status status =
        proxy->queues.ops ? proxy->queues.ops->open(links->device, &proxy->queues) : CHORALE_OK;
    if (status == CHORALE_OK)
        status = proxy_attach(PROXY_CHANNELS, links->device, progress_from_thread, proxy,
                              &proxy->client);
    proxy_wake(&proxy->client);
    return status;
}

static void free_channel(chorale_channel *channel)
{
    exposure_end(channel);
    channel_unmap_peer(channel->proxy->links, channel);
    op_queue_clear(&channel->ops);
    free(channel);
}

static void end_exposures(struct channel_proxy *proxy)
{
    for (uint32_t i = 0; i < proxy->index_end; i++) {
        if (proxy->channels[i]) {
            exposure_end(proxy->channels[i]);
            channel_send_close(proxy->channels[i]);
        }
    }
}

void channel_proxy_say_goodbye(struct channel_proxy *proxy)
{
    acquire(proxy);
    end_exposures(proxy);
    pthread_mutex_unlock(&proxy->lock);
}

static void withdraw(struct channel_proxy *proxy)
{
    end_exposures(proxy);
    revoke_keys(proxy);
    uint64_t since_ns = clock_ns();
    if (proxy->queues.ops && proxy->index_end) /* first, since the peers may be waiting likewise */
        finish_copies(proxy);
    for (uint32_t i = 0; i < proxy->index_end; i++)
        if (proxy->channels[i])
            exposure_drain(proxy->channels[i], since_ns);
}

void channel_proxy_withdraw(struct channel_proxy *proxy)
{
    if (!proxy)
        return;
    acquire(proxy);
    if (!proxy->is_withdrawn)
        withdraw(proxy);
    proxy->is_withdrawn = true;
    pthread_mutex_unlock(&proxy->lock);
}

void channel_proxy_close(struct channel_proxy *proxy)
{
    if (!proxy)
        return;
    channel_proxy_release_kernels(proxy);
    proxy_detach(&proxy->client);
    channel_proxy_withdraw(proxy);
    if (proxy->queues.ops)
        proxy->queues.ops->close(&proxy->queues);
    net_close(proxy->net);
    for (uint32_t i = 0; i < proxy->index_end; i++)
        if (proxy->channels[i])
            free_channel(proxy->channels[i]);
    for (struct relay *relay; (relay = SLIST_FIRST(&proxy->relays));) {
        SLIST_REMOVE_HEAD(&proxy->relays, in_proxy);
        channel_unmap_relay(relay);
        op_queue_clear(&relay->gets);
        op_queue_clear(&relay->replies);
        free(relay);
    }
    free(proxy);
}

/* Creates the relay on first use. Returns NULL if there is no memory. */
static struct relay *relay_to(struct channel_proxy *proxy, uint32_t peer)
{
    struct relay *relay;
    SLIST_FOREACH (relay, &proxy->relays, in_proxy)
        if (relay->peer == peer)
            return relay;
    if ((relay = malloc(sizeof *relay))) {
        relay_init(proxy->job, proxy->links->device, peer, relay);
        SLIST_INSERT_HEAD(&proxy->relays, relay, in_proxy);
    }
    return relay;
}

void channel_proxy_refuse(struct channel_proxy *proxy, uint32_t peer)
{
    acquire(proxy);
    struct relay *relay = relay_to(proxy, peer);
    uint64_t sequence = relay ? relay->opened + relay->refused++ : 0;
    pthread_mutex_unlock(&proxy->lock);
    if (relay)
        channel_connect_refuse(relay, sequence);
    else
        job_fail(proxy->job, fail_memory("a channel"));
}

static chorale_status join_relay(struct channel_proxy *proxy, chorale_channel *channel,
                                 int *inbox_fd)
{
    struct relay *relay = relay_to(proxy, (uint32_t)channel->handle.peer);
    if (!relay)
        return fail_memory("a channel");
    chorale_status status =
        relay->opened ? CHORALE_OK
                      : channel_connect_prepare(proxy->links, relay, &proxy->net, inbox_fd);
    if (status != CHORALE_OK)
        return status;
    channel->relay = relay;
    channel->sequence = relay->opened + relay->refused;
    channel->number = relay->opened++;
    LIST_INSERT_HEAD(&relay->channels, channel, in_relay);
    return CHORALE_OK;
}

static chorale_status add_locked(struct channel_proxy *proxy, chorale_channel *channel,
                                 int *inbox_fd)
{
    uint32_t index = 0;
    while (index < proxy->index_end && proxy->channels[index])
        index++;
    if (index == CHORALE_MAX_CHANNELS)
        return fail(CHORALE_ERR_USAGE, "%d channels are open, which is the most",
                    CHORALE_MAX_CHANNELS);
    if (channel->handle.peer != channel->handle.rank &&
        !ok_or_fail_job(proxy, join_relay(proxy, channel, inbox_fd)))
        return fault_report(&proxy->job->fault);
    channel->handle.index = index;
    if (proxy->queues.ops)
        gpu_queues_add_channel(&proxy->queues, channel);
    channel_connect_register(channel);
    exposure_begin(channel);
    proxy->channels[index] = channel;
    proxy->index_end += index == proxy->index_end;
    return CHORALE_OK;
}

chorale_status channel_proxy_add(struct channel_proxy *proxy, void *memory, size_t bytes,
                                 uint32_t peer, unsigned flags, chorale_channel **out)
{
    chorale_channel *channel = malloc(sizeof *channel);
    if (!channel)
        return job_fail(proxy->job, fail_memory("a channel"));
    *channel = (chorale_channel){.proxy = proxy,
                                 .flags = flags,
                                 .handle = {.memory = memory,
                                            .bytes = bytes,
                                            .rank = (int)proxy->job->rank,
                                            .peer = (int)peer,
                                            .hub = proxy->queues.view_on_gpu}};
    STAILQ_INIT(&channel->ops);
    int inbox_fd = -1;
    acquire(proxy);
    chorale_status status = add_locked(proxy, channel, &inbox_fd);
    pthread_mutex_unlock(&proxy->lock);
    if (status != CHORALE_OK)
        free(channel);
    else if (channel->relay)
        status = channel_connect_request(proxy->links, channel, inbox_fd);
    proxy_wake(&proxy->client);
    if (status == CHORALE_OK)
        *out = channel;
    fd_close(&inbox_fd);
    return status;
}

static void unlist(struct channel_proxy *proxy, chorale_channel *channel)
{
    proxy->channels[channel->handle.index] = NULL;
    if (channel->relay)
        LIST_REMOVE(channel, in_relay);
}

/* After a failure the channel stays until the proxy is closed, because unmapping could wait for a
 * blocked stream. */
void channel_proxy_remove(chorale_channel *channel)
{
    struct channel_proxy *proxy = channel->proxy;
    acquire(proxy);
    exposure_end(channel);
    if (channel->is_copying)
        finish_copies(proxy);
    pthread_mutex_unlock(&proxy->lock);
    exposure_drain(channel, clock_ns());
    channel_send_close(channel);
    acquire(proxy);
    bool stays = has_failed(proxy);
    if (stays)
        revoke_keys(proxy);
    else
        unlist(proxy, channel);
    pthread_mutex_unlock(&proxy->lock);
    if (!stays)
        free_channel(channel);
}

chorale_status channel_proxy_post(chorale_channel *channel, struct channel_op op, uint64_t *number)
{
    struct channel_proxy *proxy = channel->proxy;
    acquire(proxy);
    if (proxy->queues.ops) /* the commands of finished kernels come first */
        fifo_drain(proxy->queues.view.fifo.host, handle_command, proxy);
    op.queue = channel->posted % CHORALE_COPY_QUEUES;
    if (ok_or_fail_job(proxy, enqueue(channel, op)))
        progress_locked(proxy);
    *number = channel->posted;
    pthread_mutex_unlock(&proxy->lock);
    return fault_report(&proxy->job->fault);
}

uint32_t channel_proxy_find_unflushed(struct channel_proxy *proxy, uint64_t *stuck_ns)
{
    uint32_t peer = NO_PEER;
    acquire(proxy);
    progress_locked(proxy);
    uint64_t now_ns = clock_ns();
    for (uint32_t i = 0; i < proxy->index_end; i++) {
        chorale_channel *channel = proxy->channels[i];
        if (!channel || !channel->is_open ||
            (STAILQ_EMPTY(&channel->ops) && has_delivered(channel)))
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
    pthread_mutex_unlock(&proxy->lock);
    return peer;
}

void channel_proxy_flush_credits(struct channel_proxy *proxy)
{
    acquire(proxy);
    links_flush(&(struct links){.job = proxy->job, .net = proxy->net}, NEVER);
    pthread_mutex_unlock(&proxy->lock);
}
