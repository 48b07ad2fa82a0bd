/* Setting up the rails and the connections. */
#include "transports/ib/ib.h"

#include <stdlib.h>
#include <string.h>

#include "lib/topology/locality.h"
#include "lib/topology/rdma_devices.h"
#include "transports/ib/recv_queue.h"

static chorale_status ib_probe(const struct device *device)
{
    (void)device;
    return ports_probe();
}

/* Through a CPU's PCI root, a NIC reaches GPU memory more slowly than host memory, if at all. */
static chorale_status check_gpu_direct(const struct net_context *ctx)
{
    const struct ib *ib = ctx->state;
    uint64_t setting = ctx->job->settings.ib_gpu_direct;
    if (setting == GPU_DIRECT_OFF)
        return fail(CHORALE_ERR_UNAVAILABLE, "CHORALE_IB_GPU_DIRECT is off");
    if (ctx->device->rdma == RDMA_NONE)
        return fail(CHORALE_ERR_UNAVAILABLE, "the GPU lacks GPUDirect RDMA");
    if (setting == GPU_DIRECT_AUTO && ib->rails->port.distance == DISTANCE_UNKNOWN)
        return fail(
            CHORALE_ERR_UNAVAILABLE,
            "hwloc 2 is missing, or does not know the port or the GPU; see CHORALE_IB_GPU_DIRECT");
    if (setting == GPU_DIRECT_AUTO && ib->rails->port.distance >= DISTANCE_HOST_BRIDGE)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "hwloc shows no PCI switch between it and the GPU; see CHORALE_IB_GPU_DIRECT");
    return CHORALE_OK;
}

static chorale_status try_gpu_memory(const struct net_context *ctx)
{
    const struct ib *ib = ctx->state;
    struct box_pool pool = {0};
    struct box_memory memory;
    chorale_status status =
        box_pool_allocate(&pool, ctx->device, MEMORY_LOCAL, GPU_PAGE_BYTES, &memory);
    for (uint32_t i = 0; i < ib->rail_count && status == CHORALE_OK; i++) {
        struct ibv_mr *region;
        status = rail_register(&ib->rails[i], memory, GPU_PAGE_BYTES, ORDER_STRICT, &region);
        if (status == CHORALE_OK)
            verbs.ibv_dereg_mr(region);
        else
            status =
                fail(status, "neither dma-buf nor nvidia-peermem works: %s", chorale_last_error());
    }
    box_pool_close(&pool, ctx->device, MEMORY_LOCAL, false);
    return status;
}

static void choose_gpu_boxes(struct net_context *ctx)
{
    if (check_gpu_direct(ctx) != CHORALE_OK || try_gpu_memory(ctx) != CHORALE_OK) {
        text_append(ctx->route, sizeof ctx->route, ", staged in host memory (%s)",
                    chorale_last_error());
        if (ctx->job->settings.ib_gpu_direct != GPU_DIRECT_OFF)
            text_append(ctx->drawback, sizeof ctx->drawback, "GPUDirect RDMA is off on %s: %s",
                        ((struct ib *)ctx->state)->rails->port.name, chorale_last_error());
        return;
    }
    ctx->box_memory = MEMORY_LOCAL;
    text_append(ctx->route, sizeof ctx->route, ", in GPU memory%s",
                ctx->device->rdma == RDMA_NEEDS_FLUSH ? " with a flush" : "");
}

static chorale_status ib_open(struct net_context *ctx)
{
    const struct job *job = ctx->job;
    struct ib *ib = ctx->state = calloc(1, sizeof *ib);
    if (!ib)
        return fail_memory("the ib transport");
    struct port ports[MAX_RAILS];
    chorale_status status = ports_open(&job->settings, ctx->device,
                                       (uint32_t)ctx->device->node_rank, ports, &ib->rail_count);
    for (uint32_t i = 0; i < ib->rail_count; i++) {
        ib->rails[i].port = ports[i];
        if (status == CHORALE_OK)
            status = rail_open(&job->settings, &ib->rails[i]);
        text_append(ctx->route, sizeof ctx->route, "%s %s (GID %u)", i ? " and" : " over",
                    ports[i].name, ports[i].gid.gid_index);
    }
    if (status == CHORALE_OK && ctx->may_use_gpu_memory)
        choose_gpu_boxes(ctx);
    for (uint32_t i = 0; i < ib->rail_count && status == CHORALE_OK; i++)
        status = recv_queue_open(ctx, &ib->rails[i]);
    return status;
}

static void ib_close(struct net_context *ctx)
{
    struct ib *ib = ctx->state;
    for (uint32_t i = 0; i < ib->rail_count; i++) {
        recv_queue_close(&ib->rails[i]);
        rail_close(&ib->rails[i]);
    }
    free(ib);
}

static chorale_status ib_attach(struct net_context *ctx, struct net_conn *conn,
                                struct conn_info *own)
{
    const struct ib *ib = ctx->state;
    struct ib_conn *ib_conn = conn->state = calloc(1, sizeof *ib_conn);
    if (!ib_conn)
        return fail_memory("a link");
    struct ib_info *info = &ib_conn->own;
    *info = (struct ib_info){.inbox = (uintptr_t)conn->link.inbox, .rail_count = ib->rail_count};
    chorale_status status = CHORALE_OK;
    for (uint32_t i = 0; i < ib->rail_count && status == CHORALE_OK; i++) {
        const struct rail *rail = &ib->rails[i];
        struct rail_qp *rail_qp = &ib_conn->qps[i];
        status =
            rail_register(rail, conn->memory, 2 * conn->box_bytes, ORDER_RELAXED, &rail_qp->mr);
        if (status == CHORALE_OK && ctx->box_memory == MEMORY_LOCAL)
            status = rail_register(rail, conn->memory, conn->box_bytes, ORDER_STRICT,
                                   &rail_qp->signal_mr);
        if (status == CHORALE_OK) {
            info->keys[i] = rail_qp->mr->rkey;
            status = rail_create_qp(rail, rail->send_cq, &rail_qp->qp, &info->qp_infos[i]);
        }
    }
    memcpy(own->data, info, own->bytes = sizeof *info);
    return status;
}

static chorale_status ib_join(struct net_context *ctx, struct net_conn *conn,
                              const struct conn_info *remote)
{
    const struct ib *ib = ctx->state;
    struct ib_conn *ib_conn = conn->state;
    memcpy(&ib_conn->peer, remote->data, sizeof ib_conn->peer);
    ib_conn->rail_count = (uint32_t)clamp_u64(ib_conn->peer.rail_count, 1, ib->rail_count);
    ib_conn->max_message_bytes = UINT32_MAX;
    chorale_status status = CHORALE_OK;
    for (uint32_t i = 0; i < ib_conn->rail_count && status == CHORALE_OK; i++) {
        const struct qp_info *own = &ib_conn->own.qp_infos[i], *peer = &ib_conn->peer.qp_infos[i];
        ib_conn->max_message_bytes = (uint32_t)min_u64(
            ib_conn->max_message_bytes, min_u64(own->max_message_bytes, peer->max_message_bytes));
        status = rail_connect_qp(&ib->rails[i], ib_conn->qps[i].qp, own, peer);
    }
    return status;
}

static void ib_detach(struct net_context *ctx, struct net_conn *conn)
{
    (void)ctx;
    struct ib_conn *ib_conn = conn->state;
    for (size_t i = 0; i < MAX_RAILS; i++) {
        if (ib_conn->qps[i].qp)
            verbs.ibv_destroy_qp(ib_conn->qps[i].qp);
        if (ib_conn->qps[i].mr)
            verbs.ibv_dereg_mr(ib_conn->qps[i].mr);
        if (ib_conn->qps[i].signal_mr)
            verbs.ibv_dereg_mr(ib_conn->qps[i].signal_mr);
    }
    free(ib_conn);
}

static const struct net_ops ib_ops = {.needs_self_test = true,
                                      .is_offloaded = true,
                                      .open = ib_open,
                                      .attach = ib_attach,
                                      .join = ib_join,
                                      .send = ib_send,
                                      .receive = ib_receive,
                                      .detach = ib_detach,
                                      .close = ib_close};

const struct transport ib_transport = {.name = "ib",
                                       .serves_cpu = true,
                                       .serves_gpu = true,
                                       .probe = ib_probe,
                                       .has_hardware = rdma_devices_exist,
                                       .net = &ib_ops};
