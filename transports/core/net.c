/* Opening and closing a network, and creating its links. */
#include "transports/core/net.h"

#include <stdlib.h>
#include <string.h>

#include "bootstrap/control/message.h"
#include "bootstrap/socket/socket.h"
#include "transports/core/fifo.h"
#include "transports/core/net_state.h"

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
    conn->box_bytes = net_box_bytes(needs);
    chorale_status status = box_pool_allocate(&net->boxes, ctx->device, ctx->box_memory,
                                              2 * conn->box_bytes, &conn->memory);
    if (status != CHORALE_OK) {
        free(conn);
        return status;
    }
    char *inbox = conn->memory.address;
    conn->link = (struct chorale_link){inbox, inbox + conn->box_bytes, number / NET_LINK_KINDS,
                                       number, NULL};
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

static void reject(struct net *net, struct message *message, chorale_status status)
{
    if (!net->is_in_self_test)
        job_fail(net->ctx.job, status);
    message_free(message);
}

static void hand_over(struct net *net, struct message *message)
{
    pthread_mutex_lock(&net->message_lock);
    STAILQ_INSERT_TAIL(&net->arrived, message, link);
    net->has_arrived = true;
    pthread_mutex_unlock(&net->message_lock);
    proxy_wake(&net->progress_client);
}

static enum proxy_result create_for_peer(void *context) /* W2 */
{
    struct net *net = context;
    if (pthread_mutex_trylock(&net->create_lock) != 0)
        return PROXY_IDLE;
    pthread_mutex_lock(&net->message_lock);
    struct message *message = STAILQ_FIRST(&net->unlinked);
    if (message)
        STAILQ_REMOVE_HEAD(&net->unlinked, link);
    pthread_mutex_unlock(&net->message_lock);
    chorale_status status = CHORALE_OK;
    if (message && !net->ctx.conns[net_link_of_message(net, message)])
        status = create_conn(net, net_link_of_message(net, message));
    pthread_mutex_unlock(&net->create_lock);
    if (!message)
        return PROXY_PARK;
    if (status == CHORALE_OK)
        hand_over(net, message);
    else
        reject(net, message, status);
    return PROXY_MOVED;
}

/* Other tags are of a transport whose self-test has failed. */
static void on_setup_message(void *context, struct message *message)
{
    struct net *net = context;
    uint32_t kind = ((uint32_t)message->header.tag - net->ctx.tag) / 2;
    if (kind >= NET_LINK_KINDS || !net->box_needs[kind].bytes) {
        message_free(message);
        return;
    }
    if (net->ctx.conns[net_link_of_message(net, message)]) {
        hand_over(net, message);
        return;
    }
    chorale_status status =
        proxy_attach(PROXY_SETUP, net->ctx.device, create_for_peer, net, &net->setup_client);
    if (status != CHORALE_OK) {
        reject(net, message, status);
        return;
    }
    pthread_mutex_lock(&net->message_lock);
    STAILQ_INSERT_TAIL(&net->unlinked, message, link);
    pthread_mutex_unlock(&net->message_lock);
    proxy_wake(&net->setup_client);
}

static void on_connection(void *context, struct message *message)
{
    struct net *net = context;
    uint32_t stream = (uint32_t)message->header.tag - net->ctx.tag;
    if (stream == PROBE_STREAM)
        socket_send(*message->fds, "", 1, 0);
    if (stream < MAX_STREAMS)
        hand_over(net, message);
    else
        message_free(message);
}

chorale_status net_open(const struct transport *transport, struct job *job,
                        const struct device *device, const struct carrier_ref *carrier_ref,
                        const struct link_needs *needs, struct net **out)
{
    struct net *net = *out = calloc(1, sizeof *net);
    if (!net)
        return fail_memory("the network");
    net->ctx = (struct net_context){
        .transport = transport,
        .job = job,
        .device = device,
        .carrier_ref = carrier_ref,
        .service = needs->is_for_channels ? SERVICE_RELAY : SERVICE_LINK,
        .setup_service = needs->is_for_channels ? SERVICE_RELAY_SETUP : SERVICE_LINK_SETUP,
        .tag = (uint32_t)hash_bytes(HASH_START, transport->name, strlen(transport->name)),
        .may_use_gpu_memory = !needs->is_for_channels && device_is_gpu(device),
        .conns = calloc(net_link_number(job->size, 0), sizeof *net->ctx.conns),
        .active = &net->active,
        .box_memory = MEMORY_HOST};
    memcpy(net->box_needs, needs->net_boxes, sizeof net->box_needs);
    net->is_in_self_test = needs->is_tested_first;
    pthread_mutex_init(&net->progress_lock, NULL);
    pthread_mutex_init(&net->create_lock, NULL);
    pthread_mutex_init(&net->message_lock, NULL);
    STAILQ_INIT(&net->unlinked);
    STAILQ_INIT(&net->arrived);
    net->sockets_by_peer = calloc(job->size, sizeof(struct net_sockets *));
    if (!net->ctx.conns || !net->sockets_by_peer)
        return fail_memory("the network");
    chorale_status status = transport->net->open ? transport->net->open(&net->ctx) : CHORALE_OK;
    if (status == CHORALE_OK && !needs->is_for_channels)
        status = proxy_attach(PROXY_NETWORK, device, net_progress_from_proxy, net,
                              &net->progress_client);
    if (status != CHORALE_OK)
        return status;
    message_set_handler(job, net->ctx.service, on_connection, net);
    message_set_handler(job, net->ctx.setup_service, on_setup_message, net);
    return CHORALE_OK;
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
    message_set_handler(ctx->job, ctx->setup_service, NULL, NULL);
    proxy_detach(&net->setup_client);
    proxy_detach(&net->progress_client);
    message_list_free(&net->unlinked);
    message_list_free(&net->arrived);
    ctx->device->ops->release(ctx->device, MEMORY_HOST, sizeof(uint64_t), net->last_ended_launch);
    fifo_close(ctx->device, &net->fifo);
    for (struct net_conn *conn = net->conns; conn; conn = conn->next)
        net_conn_close(ctx, conn);
    for (struct net_sockets *sockets = net->sockets, *next; sockets; sockets = next) {
        next = sockets->next;
        net_sockets_destroy(sockets);
    }
    if (ctx->state)
        ctx->transport->net->close(ctx);
    for (struct net_conn *conn = net->conns, *next; conn; conn = next) {
        next = conn->next;
        free(conn);
    }
    box_pool_close(&net->boxes, ctx->device, ctx->box_memory, ctx->boxes_are_in_use);
    free(net->sockets_by_peer);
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
    const struct device *device = net->ctx.device;
    chorale_status status = fifo_open(device, first_ticket, &net->fifo);
    if (status == CHORALE_OK)
        status = device->ops->allocate(device, MEMORY_HOST, sizeof(uint64_t),
                                       (void **)&net->last_ended_launch);
    if (status != CHORALE_OK)
        return status;
    fifo->tickets = net->fifo.tickets;
    fifo->host = net->fifo.host;
    net->has_fifo = true;
    return CHORALE_OK;
}

struct launch_mark net_expect_launch(struct net *net, bool is_captured)
{
    uint64_t before = net->last_launch;
    uint64_t number = is_captured || before == ANY_TIME ? ANY_TIME : before + 1;
    net->last_launch = number;
    if (before == chorale_semaphore_peek(net->last_ended_launch))
        proxy_wake(&net->progress_client);
    return (struct launch_mark){number == ANY_TIME ? NULL : net->last_ended_launch, number};
}
