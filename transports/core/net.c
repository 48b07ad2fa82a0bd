#include "transports/core/net.h"

#include <stdlib.h>
#include <string.h>

#include "bootstrap/control/message.h"
#include "bootstrap/socket/socket.h"
#include "transports/core/fifo.h"
#include "transports/core/net_state.h"

/* Other tags are of a network whose self-test has failed. */
static void on_connection(void *context, struct message *message)
{
    struct net *net = context;
    uint32_t stream = (uint32_t)message->header.tag - net->ctx.tag;
    if (stream == PROBE_STREAM)
        socket_send(*message->fds, "", 1, 0);
    if (stream < MAX_STREAMS)
        net_hand_over(net, message);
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
        .tag = (uint32_t)hash_bytes(HASH_START + (job->ranks[job->rank].port_bits != 0),
                                    transport->name, strlen(transport->name)),
        .may_use_gpu_memory = !needs->is_for_channels && device_is_gpu(device),
        .is_tested_first = needs->is_tested_first,
        .conns = calloc(net_link_number(job->size, 0), sizeof *net->ctx.conns),
        .active = &net->active,
        .setup_frames = &net->setup_frames,
        .box_memory = MEMORY_HOST};
    memcpy(net->box_needs, needs->net_boxes, sizeof net->box_needs);
    net->is_in_self_test = needs->is_tested_first;
    pthread_mutex_init(&net->progress_lock, NULL);
    pthread_mutex_init(&net->create_lock, NULL);
    pthread_mutex_init(&net->message_lock, NULL);
    pthread_mutex_init(&net->windows.lock, NULL);
    STAILQ_INIT(&net->unlinked);
    STAILQ_INIT(&net->arrived);
    STAILQ_INIT(&net->setup_frames);
    net->setup_epoll_fd = -1;
    net->sockets_by_peer = calloc(job->size, sizeof(struct net_sockets *));
    if (!net->ctx.conns || !net->sockets_by_peer)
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
    /* Each of the two proxies wakes the other, so progress stops first. */
    pthread_mutex_lock(&net->progress_lock);
    net->is_paused = true;
    pthread_mutex_unlock(&net->progress_lock);
    proxy_detach(&net->setup_client);
    proxy_detach(&net->progress_client);
    message_list_free(&net->unlinked);
    message_list_free(&net->arrived);
    message_list_free(&net->setup_frames);
    fd_close(&net->setup_epoll_fd);
    ctx->device->ops->release(ctx->device, MEMORY_HOST, sizeof(uint64_t), net->last_ended_launch);
    fifo_close(ctx->device, &net->fifo);
    net_windows_close(net);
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
        net_writes_close(net, conn);
        free(conn);
    }
    for (enum memory_kind kind = MEMORY_LOCAL; kind <= MEMORY_HOST; kind++)
        box_pool_close(&net->boxes[kind], ctx->device, kind, ctx->boxes_are_in_use);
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

bool net_is_offloaded(const struct net *net)
{
    return net && net->ctx.transport->net->is_offloaded;
}

uint64_t net_port_bits(const struct net *net)
{
    return net->ctx.port_bits;
}

chorale_status net_open_fifo(struct net *net, uint64_t first_ticket,
                             struct chorale_device_sink *sink)
{
    const struct device *device = net->ctx.device;
    chorale_status status = fifo_open(device, first_ticket, &net->fifo);
    if (status == CHORALE_OK)
        status = device->ops->allocate(device, MEMORY_HOST, sizeof(uint64_t),
                                       (void **)&net->last_ended_launch);
    if (status != CHORALE_OK)
        return status;
    sink->fifo.tickets = net->fifo.tickets;
    sink->fifo.host = net->fifo.host;
    sink->nic_routes = net->ctx.nic_routes;
    net->has_fifo = true;
    return CHORALE_OK;
}

struct net_nic_queue net_nic_queue(const struct net *net, const struct chorale_link *link)
{
    return net->ctx.conns[link->posted_to]->nic_queue;
}

struct launch_mark net_expect_launch(struct net *net, bool is_captured)
{
    uint64_t before = net->last_launch;
    uint64_t number =
        is_captured || before == LAUNCHES_UNANNOUNCED ? LAUNCHES_UNANNOUNCED : before + 1;
    net->last_launch = number;
    if (before == chorale_semaphore_peek(net->last_ended_launch))
        proxy_wake(&net->progress_client);
    return (struct launch_mark){number == LAUNCHES_UNANNOUNCED ? NULL : net->last_ended_launch,
                                number};
}
