/* The ibgda transport, in which kernels post their own RDMA requests to an mlx5 NIC. This file sets
 * up the network and its connections. */
#include <stdlib.h>
#include <string.h>

#include "transports/core/gpu_direct.h"
#include "transports/ib/regions.h"
#include "transports/ibgda/progress.h"
#include "transports/ibgda/trial.h"

#define CHANNEL_QUEUE_LENGTH 1024

static chorale_status ibgda_probe(const struct device *device)
{
    (void)device;
    chorale_status status = ports_probe();
    return status == CHORALE_OK ? mlx5_load() : status;
}

/* It is tried only if it is named, so every failure earns a warning. */
static bool is_expected_to_work(void)
{
    return true;
}

static size_t routes_bytes(const struct net_context *ctx)
{
    return net_link_number(ctx->job->size, 0) * sizeof *ctx->nic_routes;
}

static chorale_status ibgda_open(struct net_context *ctx)
{
    struct ibgda *ibgda = ctx->state = calloc(1, sizeof *ibgda);
    if (!ibgda)
        return fail_memory("the ibgda transport");
    struct nic *nic = &ibgda->nic;
    struct box_memory routes;
    chorale_status status = nic_open(ctx, nic);
    if (status == CHORALE_OK && ctx->is_tested_first)
        status = ibgda_trial_run(nic);
    if (status != CHORALE_OK || !ctx->may_use_gpu_memory)
        return status;
    const struct port *port = &nic->set.rails->port;
    ctx->port_bits = (uint64_t)1 << port->index;
    text_append(ctx->route, sizeof ctx->route, " over %s (GID %u)", port->name,
                port->gid.gid_index);
    if (nic->doorbell_page)
        text_append(ctx->route, sizeof ctx->route, ", rung by %s",
                    nic->doorbell_page_on_gpu ? "kernels" : "the proxy");
    gpu_direct_use(ctx, false);
    status = nic_allocate(nic, MEMORY_LOCAL, routes_bytes(ctx), &routes);
    if (status == CHORALE_OK)
        ctx->nic_routes = (struct chorale_nic_route *)routes.address;
    return status;
}

static void ibgda_close(struct net_context *ctx)
{
    nic_close(ctx->state);
}

/* A slot can have a user's write, its bytes, its semaphore and a credit in flight. So the credits
 * for a peer that has left, which fail, never fill a queue. */
static chorale_status ibgda_prepare(struct net_context *ctx, struct net_conn *conn)
{
    struct nic *nic = ctx->state;
    struct ibgda_conn *state = conn->state = calloc(1, sizeof *state);
    if (!state)
        return fail_memory("a link");
    state->conn = conn;
    uint32_t peer = conn->link.peer;
    struct queue *queue = &state->queues[BY_KERNELS];
    chorale_status status = queue_open(nic, peer, 0, false, &state->queues[BY_HOST]);
    if (status == CHORALE_OK)
        status =
            queue_open(nic, peer, ctx->nic_routes ? 2 * conn->queue_length : CHANNEL_QUEUE_LENGTH,
                       true, queue);
    if (status == CHORALE_OK)
        status = rail_register(nic->set.rails, conn->memory, 2 * conn->box_bytes, ORDER_STRICT,
                               &state->mr);
    if (status != CHORALE_OK)
        return status;
    conn->nic_queue = (struct net_nic_queue){queue->on_gpu, &queue->view};
    struct chorale_nic_route route = {queue->on_gpu, (uintptr_t)conn->link.outbox,
                                      .key = state->mr->lkey};
    return ctx->nic_routes ? ctx->device->ops->copy(ctx->device, &route, sizeof route,
                                                    &ctx->nic_routes[conn->link.posted_to])
                           : CHORALE_OK;
}

static chorale_status ibgda_attach(struct net_context *ctx, struct net_conn *conn,
                                   struct conn_info *own)
{
    (void)ctx;
    const struct ibgda_conn *state = conn->state;
    struct ibgda_info info = {(uintptr_t)conn->link.inbox,
                              state->mr->rkey,
                              {state->queues[BY_HOST].info, state->queues[BY_KERNELS].info}};
    memcpy(own->data, &info, own->bytes = sizeof info);
    return CHORALE_OK;
}

static chorale_status ibgda_join(struct net_context *ctx, struct net_conn *conn,
                                 const struct conn_info *remote)
{
    struct ibgda *ibgda = ctx->state;
    struct ibgda_conn *state = conn->state;
    if (remote->bytes != sizeof state->peer)
        return fail(CHORALE_ERR_PEER, "its connection info is invalid");
    memcpy(&state->peer, remote->data, sizeof state->peer);
    for (enum poster poster = BY_HOST; poster < POSTERS; poster++) {
        chorale_status status =
            queue_connect(&ibgda->nic, &state->queues[poster], &state->peer.qps[poster]);
        if (status != CHORALE_OK)
            return status;
    }
    state->next = ibgda->conns;
    ibgda->conns = state;
    ibgda->unadmitted++;
    ibgda->rings_for_kernels |= state->queues[BY_KERNELS].is_rung_by_host;
    return CHORALE_OK;
}

static void ibgda_detach(struct net_context *ctx, struct net_conn *conn)
{
    (void)ctx;
    struct ibgda_conn *state = conn->state;
    for (enum poster poster = BY_HOST; poster < POSTERS; poster++)
        queue_close(&state->queues[poster]);
    if (state->mr)
        verbs.ibv_dereg_mr(state->mr);
    free(state);
}

static const struct net_ops ibgda_ops = {.needs_self_test = true,
                                         .is_offloaded = true,
                                         .open = ibgda_open,
                                         .prepare = ibgda_prepare,
                                         .attach = ibgda_attach,
                                         .join = ibgda_join,
                                         .register_memory = regions_register,
                                         .deregister_memory = regions_deregister,
                                         .send = ibgda_send,
                                         .receive = ibgda_serve_kernels,
                                         .has_unsent = ibgda_has_unsent,
                                         .detach = ibgda_detach,
                                         .close = ibgda_close};

extern const struct transport ib_transport;

const struct transport ibgda_transport = {.name = "ibgda",
                                          .cost = rdma_cost,
                                          .serves_gpu = true,
                                          .probe = ibgda_probe,
                                          .has_hardware = is_expected_to_work,
                                          .fallback = &ib_transport,
                                          .net = &ibgda_ops};
