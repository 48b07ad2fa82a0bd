#include "transports/core/net_create.h"

#include <stdlib.h>

#include "transports/core/net_memory.h"
#include "transports/core/net_rails.h"
#include "transports/core/net_state.h"

static chorale_status create_conn(struct net *net, uint32_t number)
{
    struct net_context *ctx = &net->ctx;
    const struct net_box_needs *needs = &net->box_needs[number % NET_LINK_KINDS];
    size_t queue_length = net_queue_length(needs);
    struct net_conn *conn = calloc(1, sizeof *conn + queue_length * sizeof *conn->queue);
    if (!conn)
        return fail_memory("a link");
    conn->box_bytes = net_box_bytes(needs);
    conn->memory_kind = (needs->stays_in_host_memory && !ctx->nic_routes) ||
                                net_borrows_ports(ctx->job, number / NET_LINK_KINDS)
                            ? MEMORY_HOST
                            : ctx->box_memory;
    chorale_status status =
        box_pool_allocate(&net->boxes[conn->memory_kind], ctx->device, conn->memory_kind,
                          2 * conn->box_bytes, &conn->memory);
    conn->link = (struct chorale_link){.peer = number / NET_LINK_KINDS, .posted_to = number};
    if (status == CHORALE_OK)
        status = net_writes_open(net, conn);
    conn->link.inbox = conn->memory.address;
    conn->queue_length = queue_length;
    conn->max_held_credits = needs->max_held_credits;
    if (status == CHORALE_OK)
        conn->link.outbox = conn->link.inbox + conn->box_bytes;
    if (status == CHORALE_OK && ctx->transport->net->prepare)
        status = ctx->transport->net->prepare(ctx, conn);
    if (status != CHORALE_OK) {
        net_conn_close(ctx, conn);
        net_writes_close(net, conn);
        free(conn);
        return status;
    }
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

void net_hand_over(struct net *net, struct message *message)
{
    pthread_mutex_lock(&net->message_lock);
    STAILQ_INSERT_TAIL(&net->arrived, message, link);
    net->has_arrived = net->has_had_socket = true;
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
    if (message && !net->ctx.conns[net_link_of_message(message)])
        status = create_conn(net, net_link_of_message(message));
    pthread_mutex_unlock(&net->create_lock);
    if (!message)
        return PROXY_PARK;
    if (status == CHORALE_OK)
        net_hand_over(net, message);
    else
        reject(net, message, status);
    return PROXY_MOVED;
}

void net_create_link_for(struct net *net, struct message *message)
{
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
