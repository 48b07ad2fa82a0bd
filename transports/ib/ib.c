/* The ib transport, for InfiniBand and RoCE. A connection has a reliable queue pair on each rail.
 * This file chooses where the boxes lie, and polls the rails. */
#include "lib/topology/rdma_devices.h"
#include "transports/core/gpu_direct.h"
#include "transports/ib/connect.h"
#include "transports/ib/events.h"
#include "transports/ib/failover.h"
#include "transports/ib/loopback.h"
#include "transports/ib/rail_set.h"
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
    const struct rail_set *set = ctx->state;
    struct box_pool pool = {0};
    struct box_memory memory;
    chorale_status status =
        box_pool_allocate(&pool, ctx->device, MEMORY_LOCAL, GPU_PAGE_BYTES, &memory);
    for (uint32_t i = 0; i < set->rail_count && status == CHORALE_OK; i++) {
        struct ibv_mr *region;
        status = rail_register(&set->rails[i], memory, GPU_PAGE_BYTES, ORDER_STRICT, &region);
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
    const struct rail_set *set = ctx->state;
    if (regions_check_gpu_direct(ctx) == CHORALE_OK && try_gpu_memory(ctx) == CHORALE_OK)
        gpu_direct_use(ctx, ctx->device->rdma == RDMA_NEEDS_FLUSH);
    else
        gpu_direct_decline(ctx, set->rails->port.name, chorale_last_error());
}

static chorale_status ib_open(struct net_context *ctx)
{
    struct rail_set *set;
    chorale_status status = rail_set_open(ctx, ctx->job->ranks[ctx->job->rank].port_bits, &set);
    if (status != CHORALE_OK)
        return status;
    ctx->state = set;
    for (uint32_t i = 0; i < set->rail_count; i++) {
        const struct port *port = &set->rails[i].port;
        ctx->port_bits |= (uint64_t)1 << port->index;
        text_append(ctx->route, sizeof ctx->route, "%s %s (GID %u)", i ? " and" : " over",
                    port->name, port->gid.gid_index);
    }
    if (ctx->may_use_gpu_memory)
        choose_gpu_boxes(ctx);
    return ctx->box_memory == MEMORY_LOCAL ? loopback_open(set) : CHORALE_OK;
}

static void ib_close(struct net_context *ctx)
{
    for (struct rail_set *set = ctx->state, *next; set; set = next) {
        next = set->next;
        rail_set_close(set);
    }
}

static void poll_loopback(struct rail_set *set, uint32_t index)
{
    if (set->rails[index].has_failed)
        return;
    chorale_status status = loopback_poll(set->loopback, index, set->now_ns);
    if (status != CHORALE_OK)
        failover_fail_rail(set, index, status);
}

static bool poll_set(struct rail_set *set)
{
    bool moved = false;
    events_tick(set);
    for (uint32_t i = 0; i < set->rail_count; i++) {
        moved |= send_poll(set, i);
        if (set->loopback)
            poll_loopback(set, i);
        moved |= recv_queue_poll(set, i);
        if (set->loopback)
            loopback_post(set->loopback, set->now_ns);
    }
    return moved;
}

static bool ib_receive(struct net_context *ctx)
{
    bool moved = false;
    for (struct rail_set *set = ctx->state; set; set = set->next)
        moved |= poll_set(set);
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
                                       .cost = rdma_cost,
                                       .serves_cpu = true,
                                       .serves_gpu = true,
                                       .probe = ib_probe,
                                       .has_hardware = rdma_devices_exist,
                                       .net = &ib_ops};
