#include "transports/core/net.h"

#include <stdlib.h>

#include "bootstrap/control/message.h"
#include "bootstrap/socket/socket.h"
#include "lib/topology/locality.h"
#include "transports/core/fifo.h"
#include "transports/core/net_conn.h"
#include "transports/core/proxy.h"

/* How often the sockets of links that have no work are checked. */
#define IDLE_CHECK_NS (500 * MILLISECOND)

/* An accepted socket from a peer for which this rank has no net_conn yet. */
struct pending_conn {
    uint32_t peer;
    int fd;
    STAILQ_ENTRY(pending_conn) in_net;
};

struct net {
    struct net_context ctx;
    size_t queue_length;
    uint32_t max_held_credits;
    atomic_bool is_in_self_test;

    struct proxy_client progress_client;
    atomic_bool is_wanted;         /* by a caller, since the proxy last polled */
    pthread_mutex_t progress_lock; /* guards the next two, and the state of all connections */
    bool is_paused;
    uint64_t next_check_ns;

    struct chorale_fifo fifo;
    atomic_bool has_fifo;

    pthread_mutex_t create_lock;      /* held while a connection is created */
    _Atomic(struct net_conn *) conns; /* only grows, so readers need no lock */

    /* Allocating boxes can stall in CUDA, so the control thread leaves W2 to the setup proxy. */
    struct proxy_client setup_client;
    pthread_mutex_t pending_lock;
    STAILQ_HEAD(, pending_conn) pending;
};

static size_t boxes_bytes(const struct net_context *ctx)
{
    return round_up(2 * ctx->box_bytes, ctx->box_memory == MEMORY_LOCAL ? GPU_PAGE_BYTES : 1);
}

static chorale_status create_conn(struct net *net, uint32_t peer)
{
    struct net_context *ctx = &net->ctx;
    const struct device *device = ctx->device;
    struct net_conn *conn = calloc(1, sizeof *conn + net->queue_length * sizeof *conn->queue);
    if (!conn)
        return fail_memory("a link");
    void *boxes;
    struct numa_scope scope = locality_enter_memory(device->pci_id);
    chorale_status status =
        device->ops->allocate(device, ctx->box_memory, boxes_bytes(ctx), &boxes);
    locality_leave_memory(scope);
    if (status != CHORALE_OK) {
        free(conn);
        return status;
    }
    conn->link = (struct chorale_link){boxes, (char *)boxes + ctx->box_bytes, peer, true, NULL};
    conn->out_fd = conn->in_fd = conn->probe_fd = conn->dma_buf = -1;
    atomic_init(&conn->accepted_fd, -1);
    if (ctx->box_memory == MEMORY_LOCAL) /* on failure, the transport registers by address */
        device->ops->export_dma_buf(device, boxes, boxes_bytes(ctx), &conn->dma_buf);
    conn->queue_length = net->queue_length;
    conn->next = net->conns;
    ctx->conns[peer] = conn;
    net->conns = conn;
    proxy_wake(&net->progress_client);
    return CHORALE_OK;
}

chorale_status net_link(struct net *net, uint32_t peer, struct chorale_link *link)
{
    pthread_mutex_lock(&net->create_lock);
    chorale_status status = net->ctx.conns[peer] ? CHORALE_OK : create_conn(net, peer);
    pthread_mutex_unlock(&net->create_lock);
    if (status == CHORALE_OK)
        *link = net->ctx.conns[peer]->link;
    return status;
}

static void reject(struct net *net, int fd, chorale_status status)
{
    if (!net->is_in_self_test)
        job_fail(net->ctx.job, status);
    fd_close(&fd);
}

static void hand_over(struct net *net, uint32_t peer, int fd)
{
    fd_close(&(int){atomic_exchange(&net->ctx.conns[peer]->accepted_fd, fd)});
    proxy_wake(&net->progress_client);
}

static struct pending_conn *pop_pending(struct net *net)
{
    pthread_mutex_lock(&net->pending_lock);
    struct pending_conn *pending = STAILQ_FIRST(&net->pending);
    if (pending)
        STAILQ_REMOVE_HEAD(&net->pending, in_net);
    pthread_mutex_unlock(&net->pending_lock);
    return pending;
}

static enum proxy_result accept_pending(void *context) /* W2 */
{
    struct net *net = context;
    if (pthread_mutex_trylock(&net->create_lock) != 0)
        return PROXY_IDLE;
    struct pending_conn *pending = pop_pending(net);
    chorale_status status =
        pending && !net->ctx.conns[pending->peer] ? create_conn(net, pending->peer) : CHORALE_OK;
    pthread_mutex_unlock(&net->create_lock);
    if (!pending)
        return PROXY_PARK;
    if (status == CHORALE_OK)
        hand_over(net, pending->peer, pending->fd);
    else
        reject(net, pending->fd, status);
    free(pending);
    return PROXY_MOVED;
}

static chorale_status push_pending(struct net *net, uint32_t peer, int fd)
{
    chorale_status status =
        proxy_attach(PROXY_SETUP, net->ctx.device, accept_pending, net, &net->setup_client);
    if (status != CHORALE_OK)
        return status;
    struct pending_conn *pending = malloc(sizeof *pending);
    if (!pending)
        return fail_memory("a link");
    *pending = (struct pending_conn){.peer = peer, .fd = fd};
    pthread_mutex_lock(&net->pending_lock);
    STAILQ_INSERT_TAIL(&net->pending, pending, in_net);
    pthread_mutex_unlock(&net->pending_lock);
    proxy_wake(&net->setup_client);
    return CHORALE_OK;
}

static void on_connection(void *context, struct message *message)
{
    uint32_t peer = message->header.from, tag = (uint32_t)message->header.tag;
    int fd = message_take_fd(message);
    struct net *net = context;
    if (tag == ~net_handshake_tag(&net->ctx))
        socket_send(fd, "", 1, 0);             /* W4 */
    if (tag != net_handshake_tag(&net->ctx)) { /* a probe, or from a failed self-test */
        fd_close(&fd);
        return;
    }
    if (net->ctx.conns[peer]) {
        hand_over(net, peer, fd);
        return;
    }
    chorale_status status = push_pending(net, peer, fd);
    if (status != CHORALE_OK)
        reject(net, fd, status);
}

static enum proxy_result progress_from_proxy(void *context)
{
    struct net *net = context;
    if (!net->conns)
        return PROXY_PARK;
    /* A caller that keeps taking the lock makes progress itself, and must find the lock free. */
    if (atomic_load_explicit(&net->is_wanted, memory_order_relaxed)) {
        net->is_wanted = false;
        return PROXY_IDLE;
    }
    if (pthread_mutex_trylock(&net->progress_lock) != 0)
        return PROXY_IDLE;
    bool moved = !net->is_paused && net_progress(net);
    pthread_mutex_unlock(&net->progress_lock);
    return moved ? PROXY_MOVED : PROXY_IDLE;
}

chorale_status net_open(const struct transport *transport, struct job *job,
                        const struct device *device, const struct carrier_ref *carrier_ref,
                        const struct link_needs *needs, struct net **out)
{
    struct net *net = *out = calloc(1, sizeof *net);
    if (!net)
        return fail_memory("the network");
    net->ctx =
        (struct net_context){.transport = transport,
                             .job = job,
                             .device = device,
                             .carrier_ref = carrier_ref,
                             .box_bytes = needs->box_bytes,
                             .service = needs->is_for_channels ? SERVICE_RELAY : SERVICE_LINK,
                             .may_use_gpu_memory = !needs->is_for_channels && device_is_gpu(device),
                             .conns = calloc(job->size, sizeof *net->ctx.conns),
                             .box_memory = MEMORY_HOST};
    /* Each slot can have one frame of data and one credit queued. */
    for (net->queue_length = 1; net->queue_length < 2 * needs->slots;)
        net->queue_length *= 2;
    /* Every lane keeps over half of its slots in use, and plans need only one. */
    net->max_held_credits = (needs->min_depth - 1) / 2;
    net->is_in_self_test = needs->is_tested_first;
    pthread_mutex_init(&net->progress_lock, NULL);
    pthread_mutex_init(&net->create_lock, NULL);
    pthread_mutex_init(&net->pending_lock, NULL);
    STAILQ_INIT(&net->pending);
    if (!net->ctx.conns)
        return fail_memory("the network");
    chorale_status status = transport->net->open ? transport->net->open(&net->ctx) : CHORALE_OK;
    if (status == CHORALE_OK && !needs->is_for_channels)
        status =
            proxy_attach(PROXY_NETWORK, device, progress_from_proxy, net, &net->progress_client);
    if (status == CHORALE_OK)
        message_set_handler(job, net->ctx.service, on_connection, net);
    return status;
}

void net_pass_self_test(struct net *net)
{
    net->is_in_self_test = false;
}

void net_close(struct net *net)
{
    if (!net)
        return;
    struct net_context *ctx = &net->ctx;
    message_set_handler(ctx->job, ctx->service, NULL, NULL);
    proxy_detach(&net->setup_client);
    proxy_detach(&net->progress_client);
    for (struct pending_conn *pending; (pending = pop_pending(net)); free(pending))
        fd_close(&pending->fd);
    fifo_close(ctx->device, &net->fifo);
    for (struct net_conn *conn = net->conns; conn; conn = conn->next)
        net_conn_close(ctx, conn);
    if (ctx->state)
        ctx->transport->net->close(ctx);
    for (struct net_conn *conn = net->conns, *next; conn; conn = next) {
        next = conn->next;
        if (!ctx->boxes_are_in_use)
            ctx->device->ops->release(ctx->device, ctx->box_memory, boxes_bytes(ctx),
                                      conn->link.inbox);
        free(conn);
    }
    free(ctx->conns);
    free(net);
}

const char *net_route(const struct net *net)
{
    return net->ctx.route;
}

const char *net_drawback(const struct net *net)
{
    return net->ctx.drawback;
}

chorale_status net_open_fifo(struct net *net, uint64_t first_ticket, struct chorale_fifo *fifo)
{
    chorale_status status = fifo_open(net->ctx.device, first_ticket, &net->fifo);
    if (status != CHORALE_OK)
        return status;
    fifo->tickets = net->fifo.tickets;
    fifo->host = net->fifo.host;
    net->has_fifo = true;
    return CHORALE_OK;
}

void net_lock(struct net *net)
{
    atomic_store_explicit(&net->is_wanted, true, memory_order_relaxed);
    pthread_mutex_lock(&net->progress_lock);
}

void net_unlock(struct net *net)
{
    net->is_paused = false;
    pthread_mutex_unlock(&net->progress_lock);
}

void net_unlock_paused(struct net *net)
{
    net->is_paused = true;
    pthread_mutex_unlock(&net->progress_lock);
}

void net_post(struct net *net, const struct chorale_notice *notice)
{
    struct net_conn *conn = net->ctx.conns[notice->posted_to];
    conn->queue[conn->posted++ & (conn->queue_length - 1)] =
        (struct frame){(uint64_t)((char *)notice->semaphore - conn->link.outbox), notice->value,
                       notice->bytes, net->ctx.job->rank};
    /* Credits are held back, because one that is sent with data costs no message of its own. */
    if (notice->bytes || conn->posted - max_u64(conn->due, conn->taken) > net->max_held_credits)
        conn->due = conn->posted;
}

static void post(void *net, const struct chorale_notice *notice)
{
    net_post(net, notice);
}

static void post_from_fifo(void *net, const struct chorale_notice *notice, uint64_t ticket)
{
    (void)ticket;
    net_post(net, notice);
}

static void add_zero_copy_range(void *context, const struct chorale_zero_copy_range *range)
{
    struct net *net = context;
    struct net_conn *conn = net->ctx.conns[range->peer];
    conn->zero_copy_ranges[conn->zero_copy_range_count++] = *range;
}

struct chorale_host_sink net_host_sink(struct net *net)
{
    return (struct chorale_host_sink){
        post, net, net->ctx.transport->net->has_zero_copy ? add_zero_copy_range : NULL};
}

static bool has_work(const struct net_conn *conn)
{
    return conn->taken < conn->due || conn->in_flight;
}

bool net_progress(struct net *net)
{
    struct net_context *ctx = &net->ctx;
    const struct net_ops *ops = ctx->transport->net;
    bool moved = net->has_fifo && fifo_drain(net->fifo.host, post_from_fifo, net);
    bool checks_all = clock_ns() >= net->next_check_ns;
    if (checks_all)
        net->next_check_ns = deadline_after(IDLE_CHECK_NS);
    for (struct net_conn *conn = net->conns; conn; conn = conn->next) {
        if (checks_all || conn->peer == PEER_PROBED)
            net_conn_check_sockets(ctx, conn);
        if (!conn->is_open && !conn->fails_at_ns)
            moved |= net_conn_set_up(ctx, conn);
        if ((!conn->is_open || has_work(conn)) && net_conn_check_failure(ctx, conn) &&
            !net->is_in_self_test)
            fault_raise(&ctx->job->fault, conn->status, "%s", conn->error_text);
        if (conn->is_open && has_work(conn))
            moved |= ops->send(ctx, conn);
    }
    return (ctx->state && ops->receive(ctx)) || moved;
}

static bool is_flushed(struct net_context *ctx, struct net_conn *conn, bool closing)
{
    const struct net_ops *ops = ctx->transport->net;
    /* What was sent last may have been lost to a reset. */
    if (closing && conn->is_open) {
        conn->next_check_ns = 0;
        net_conn_check_failure(ctx, conn);
    }
    if (conn->fails_at_ns)
        return conn->is_finished && conn->taken == conn->posted;
    if (conn->taken < conn->due || (conn->in_flight && (closing || !ops->is_offloaded)))
        return false;
    return !closing || !conn->is_open || !ops->has_unsent || !ops->has_unsent(ctx, conn);
}

uint32_t net_find_unflushed(struct net *net, bool closing)
{
    for (struct net_conn *conn = net->conns; conn; conn = conn->next)
        if (!is_flushed(&net->ctx, conn, closing))
            return conn->link.peer;
    return NO_PEER;
}

chorale_status net_check(const struct net *net)
{
    for (const struct net_conn *conn = net->conns; conn; conn = conn->next)
        if (conn->fails_at_ns)
            return fail(conn->status, "%s", conn->error_text);
    return CHORALE_OK;
}
