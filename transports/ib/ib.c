/* The ib transport, for InfiniBand and RoCE. A connection has a reliable queue pair on each rail.
 * This file opens and closes the rails, and polls them. */
#include <stdlib.h>

#include "lib/topology/rdma_devices.h"
#include "transports/ib/connect.h"
#include "transports/ib/events.h"
#include "transports/ib/failover.h"
#include "transports/ib/loopback.h"
#include "transports/ib/recv_queue.h"
#include "transports/ib/regions.h"
#include "transports/ib/send.h"

static chorale_status ib_probe(const struct device *device)
{
    (void)device;
    return ports_probe();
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
    if (regions_check_gpu_direct(ctx) != CHORALE_OK || try_gpu_memory(ctx) != CHORALE_OK) {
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
        status = recv_queue_open(&ib->rails[i]);
    return status == CHORALE_OK && ctx->box_memory == MEMORY_LOCAL ? loopback_open(ctx) : status;
}

static void ib_close(struct net_context *ctx)
{
    struct ib *ib = ctx->state;
    loopback_close(ib->loopback);
    for (uint32_t i = 0; i < ib->rail_count; i++) {
        recv_queue_close(&ib->rails[i]);
        rail_close(&ib->rails[i]);
    }
    free(ib);
}

static void poll_loopback(const struct net_context *ctx, uint32_t index)
{
    const struct ib *ib = ctx->state;
    if (ib->rails[index].has_failed)
        return;
    chorale_status status = loopback_poll(ib->loopback, index, ib->now_ns);
    if (status != CHORALE_OK)
        failover_fail_rail(ctx, index, status);
}

static bool ib_receive(struct net_context *ctx)
{
    struct ib *ib = ctx->state;
    bool moved = false;
    events_tick(ctx);
    for (uint32_t i = 0; i < ib->rail_count; i++) {
        moved |= send_poll(ctx, i);
        if (ib->loopback)
            poll_loopback(ctx, i);
        moved |= recv_queue_poll(ctx, i);
        if (ib->loopback)
            loopback_post(ib->loopback, ib->now_ns);
    }
    return moved;
}

static const struct net_ops ib_ops = {.needs_self_test = true,
                                      .is_offloaded = true,
                                      .open = ib_open,
                                      .attach = connect_attach,
                                      .join = connect_join,
                                      .register_memory = regions_register,
                                      .deregister_memory = regions_deregister,
                                      .send = send_frames,
                                      .receive = ib_receive,
                                      .detach = connect_detach,
                                      .close = ib_close};

const struct transport ib_transport = {.name = "ib",
                                       .serves_cpu = true,
                                       .serves_gpu = true,
                                       .probe = ib_probe,
                                       .has_hardware = rdma_devices_exist,
                                       .net = &ib_ops};
