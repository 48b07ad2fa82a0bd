/* Opening and closing a network, and creating its links. */
#include "transports/core/net.h"

#include <stdlib.h>
#include <string.h>

#include "bootstrap/control/message.h"
#include "bootstrap/socket/socket.h"
#include "transports/core/fifo.h"
#include "transports/core/net_state.h"

/* An accepted socket of a link for which this rank has no net_conn yet. */
struct pending_conn {
    uint32_t number;
    int fd;
    STAILQ_ENTRY(pending_conn) in_net;
};

static chorale_status create_conn(struct net *net, uint32_t number)
{
    struct net_context *ctx = &net->ctx;
    const struct net_box_needs *needs = &net->box_needs[number % NET_LINK_KINDS];
    /* Each slot can have one frame of data and one credit queued. */
    size_t queue_length = 1;
    while (queue_length < 2 * (size_t)needs->slots)
        queue_length *= 2;
    struct net_conn *conn = calloc(1, sizeof *conn + queue_length * sizeof *conn->queue);
    if (!conn)
        return fail_memory("a link");
    conn->box_bytes = round_up(needs->bytes + BOX_TAIL_BYTES, 4 * KIB);
    chorale_status status = box_pool_allocate(&net->boxes, ctx->device, ctx->box_memory,
                                              2 * conn->box_bytes, &conn->memory);
    if (status != CHORALE_OK) {
        free(conn);
        return status;
    }
    char *inbox = conn->memory.address;
    conn->link = (struct chorale_link){inbox, inbox + conn->box_bytes, number / NET_LINK_KINDS,
                                       number, NULL};
    conn->out_fd = conn->in_fd = conn->probe_fd = -1;
    atomic_init(&conn->accepted_fd, -1);
    conn->queue_length = queue_length;
    conn->max_held_credits = needs->max_held_credits;
    conn->next = net->conns;
    ctx->conns[number] = conn;
    net->conns = conn;
    proxy_wake(&net->progress_client);
    return CHORALE_OK;
}

chorale_status net_link(struct net *net, uint32_t peer, uint32_t kind, struct chorale_link *link)
{
    uint32_t number = net_link_number(peer, kind);
    pthread_mutex_lock(&net->create_lock);
    chorale_status status = net->ctx.conns[number] ? CHORALE_OK : create_conn(net, number);
    pthread_mutex_unlock(&net->create_lock);
    if (status == CHORALE_OK)
        *link = net->ctx.conns[number]->link;
    return status;
}

static void reject(struct net *net, int fd, chorale_status status)
{
    if (!net->is_in_self_test)
        job_fail(net->ctx.job, status);
    fd_close(&fd);
}

static void hand_over(struct net *net, uint32_t number, int fd)
{
    fd_close(&(int){atomic_exchange(&net->ctx.conns[number]->accepted_fd, fd)});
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
    chorale_status status = pending && !net->ctx.conns[pending->number]
                                ? create_conn(net, pending->number)
                                : CHORALE_OK;
    pthread_mutex_unlock(&net->create_lock);
    if (!pending)
        return PROXY_PARK;
    if (status == CHORALE_OK)
        hand_over(net, pending->number, pending->fd);
    else
        reject(net, pending->fd, status);
    free(pending);
    return PROXY_MOVED;
}

static chorale_status push_pending(struct net *net, uint32_t number, int fd)
{
    chorale_status status =
        proxy_attach(PROXY_SETUP, net->ctx.device, accept_pending, net, &net->setup_client);
    if (status != CHORALE_OK)
        return status;
    struct pending_conn *pending = malloc(sizeof *pending);
    if (!pending)
        return fail_memory("a link");
    *pending = (struct pending_conn){.number = number, .fd = fd};
    pthread_mutex_lock(&net->pending_lock);
    STAILQ_INSERT_TAIL(&net->pending, pending, in_net);
    pthread_mutex_unlock(&net->pending_lock);
    proxy_wake(&net->setup_client);
    return CHORALE_OK;
}

static void on_connection(void *context, struct message *message)
{
    struct net *net = context;
    uint32_t kind = (uint32_t)message->header.tag - net_handshake_tag(&net->ctx);
    int fd = message_take_fd(message);
    if (kind == NET_LINK_KINDS)
        socket_send(fd, "", 1, 0); /* W4 */
    if (kind >= NET_LINK_KINDS || !net->box_needs[kind].bytes) {
        fd_close(&fd); /* a probe, or from a failed self-test */
        return;
    }
    uint32_t number = net_link_number(message->header.from, kind);
    if (net->ctx.conns[number]) {
        hand_over(net, number, fd);
        return;
    }
    chorale_status status = push_pending(net, number, fd);
    if (status != CHORALE_OK)
        reject(net, fd, status);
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
                             .service = needs->is_for_channels ? SERVICE_RELAY : SERVICE_LINK,
                             .may_use_gpu_memory = !needs->is_for_channels && device_is_gpu(device),
                             .conns = calloc(net_link_number(job->size, 0), sizeof *net->ctx.conns),
                             .active = &net->active,
                             .box_memory = MEMORY_HOST};
    memcpy(net->box_needs, needs->net_boxes, sizeof net->box_needs);
    net->is_in_self_test = needs->is_tested_first;
    pthread_mutex_init(&net->progress_lock, NULL);
    pthread_mutex_init(&net->create_lock, NULL);
    pthread_mutex_init(&net->pending_lock, NULL);
    STAILQ_INIT(&net->pending);
    if (!net->ctx.conns)
        return fail_memory("the network");
    chorale_status status = transport->net->open ? transport->net->open(&net->ctx) : CHORALE_OK;
    if (status == CHORALE_OK && !needs->is_for_channels)
        status = proxy_attach(PROXY_NETWORK, device, net_progress_from_proxy, net,
                              &net->progress_client);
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
        free(conn);
    }
    box_pool_close(&net->boxes, ctx->device, ctx->box_memory, ctx->boxes_are_in_use);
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
