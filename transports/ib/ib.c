/* Setting up the rails and the wires. */
#include "transports/ib/ib.h"

#include <stdlib.h>
#include <string.h>

#include "lib/topology/locality.h"
#include "transports/ib/recv_queue.h"

static chorale_status ib_probe(const struct device *device)
{
    (void)device;
    return ports_probe();
}

/* Through a CPU's PCI root, a NIC reaches GPU memory more slowly than host memory, if at all. */
static chorale_status check_gpu_direct(const struct net_context *net_context)
{
    const struct ib *ib = net_context->state;
    uint64_t wish = net_context->job->settings.ib_gpu_direct;
    if (wish == GPU_DIRECT_OFF)
        return fail(CHORALE_ERR_UNAVAILABLE, "CHORALE_IB_GPU_DIRECT is off");
    if (net_context->device->rdma == RDMA_NONE)
        return fail(CHORALE_ERR_UNAVAILABLE, "the GPU lacks GPUDirect RDMA");
    if (wish == GPU_DIRECT_AUTO && ib->rails->port.distance >= DISTANCE_HOST_BRIDGE)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "hwloc shows no PCI switch between it and the GPU; see CHORALE_IB_GPU_DIRECT");
    return CHORALE_OK;
}

static chorale_status try_gpu_memory(const struct net_context *net_context)
{
    const struct ib *ib = net_context->state;
    const struct device *device = net_context->device;
    void *memory = NULL;
    int dma_buf = -1;
    chorale_status status = device->ops->allocate(device, MEMORY_LOCAL, GPU_PAGE_BYTES, &memory);
    if (status == CHORALE_OK) /* or else there may be a peer-memory module */
        device->ops->export_dma_buf(device, memory, GPU_PAGE_BYTES, &dma_buf);
    for (uint32_t i = 0; i < ib->rail_count && status == CHORALE_OK; i++) {
        struct ibv_mr *region;
        status = rail_register(&ib->rails[i], memory, GPU_PAGE_BYTES, dma_buf, &region);
        if (status == CHORALE_OK)
            verbs.ibv_dereg_mr(region);
        else
            status =
                fail(status, "neither dma-buf nor nvidia-peermem works: %s", chorale_last_error());
    }
    fd_close(&dma_buf);
    device->ops->release(device, MEMORY_LOCAL, GPU_PAGE_BYTES, memory);
    return status;
}

static void choose_gpu_boxes(struct net_context *net_context)
{
    if (check_gpu_direct(net_context) != CHORALE_OK || try_gpu_memory(net_context) != CHORALE_OK) {
        text_append(net_context->route, sizeof net_context->route, ", staged in host memory (%s)",
                    chorale_last_error());
        return;
    }
    net_context->box_memory = MEMORY_LOCAL;
    text_append(net_context->route, sizeof net_context->route, ", in GPU memory%s",
                net_context->device->rdma == RDMA_NEEDS_FLUSH ? " with a flush" : "");
}

static chorale_status ib_open(struct net_context *net_context)
{
    const struct job *job = net_context->job;
    struct ib *ib = net_context->state = calloc(1, sizeof *ib);
    if (!ib)
        return fail_memory("the ib transport");
    struct port ports[MAX_RAILS];
    chorale_status status =
        ports_open(&job->settings, net_context->device, job->topology.node_rank_of[job->rank],
                   ports, &ib->rail_count);
    for (uint32_t i = 0; i < ib->rail_count; i++) {
        ib->rails[i].port = ports[i];
        if (status == CHORALE_OK)
            status = rail_open(&job->settings, &ib->rails[i]);
        text_append(net_context->route, sizeof net_context->route, "%s %s (GID %u)",
                    i ? " and" : " over", ports[i].name, ports[i].gid.gid_index);
    }
    if (status == CHORALE_OK && net_context->may_use_gpu_memory)
        choose_gpu_boxes(net_context);
    for (uint32_t i = 0; i < ib->rail_count && status == CHORALE_OK; i++)
        status = landing_open(net_context, &ib->rails[i]);
    return status;
}

static void ib_close(struct net_context *net_context)
{
    struct ib *ib = net_context->state;
    for (uint32_t i = 0; i < ib->rail_count; i++) {
        landing_close(&ib->rails[i]);
        rail_close(&ib->rails[i]);
    }
    free(ib);
}

static chorale_status ib_attach(struct net_context *net_context, struct net_conn *net_conn,
                                struct conn_info *own)
{
    const struct ib *ib = net_context->state;
    struct cable *cable = net_conn->state = calloc(1, sizeof *cable);
    if (!cable)
        return fail_memory("a link");
    struct card *card = &cable->own;
    *card = (struct card){.inbox = (uintptr_t)net_conn->link.inbox, .rail_count = ib->rail_count};
    chorale_status status = CHORALE_OK;
    for (uint32_t i = 0; i < ib->rail_count && status == CHORALE_OK; i++) {
        const struct rail *rail = &ib->rails[i];
        struct strand *strand = &cable->strands[i];
        status = rail_register(rail, net_conn->link.inbox, 2 * net_context->box_bytes,
                               net_conn->dma_buf, &strand->boxes);
        if (status == CHORALE_OK) {
            card->keys[i] = strand->boxes->rkey;
            status = rail_create_pair(rail, rail->sent, &strand->pair, &card->terminals[i]);
        }
    }
    memcpy(own->data, card, own->bytes = sizeof *card);
    return status;
}

static chorale_status ib_join(struct net_context *net_context, struct net_conn *net_conn,
                              const struct conn_info *theirs)
{
    const struct ib *ib = net_context->state;
    struct cable *cable = net_conn->state;
    memcpy(&cable->peer, theirs->data, sizeof cable->peer);
    cable->rail_count = (uint32_t)clamp_u64(cable->peer.rail_count, 1, ib->rail_count);
    cable->most_bytes = UINT32_MAX;
    chorale_status status = CHORALE_OK;
    for (uint32_t i = 0; i < cable->rail_count && status == CHORALE_OK; i++) {
        const struct terminal *own = &cable->own.terminals[i], *peer = &cable->peer.terminals[i];
        cable->most_bytes =
            (uint32_t)min_u64(cable->most_bytes, min_u64(own->most_bytes, peer->most_bytes));
        status = rail_connect_pair(&ib->rails[i], cable->strands[i].pair, own, peer);
    }
    return status;
}

static void ib_detach(struct net_context *net_context, struct net_conn *net_conn)
{
    (void)net_context;
    struct cable *cable = net_conn->state;
    for (size_t i = 0; i < MAX_RAILS; i++) {
        if (cable->strands[i].pair)
            verbs.ibv_destroy_qp(cable->strands[i].pair);
        if (cable->strands[i].boxes)
            verbs.ibv_dereg_mr(cable->strands[i].boxes);
    }
    free(cable);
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

const struct transport ib_transport = {
    .name = "ib", .serves_cpu = true, .serves_gpu = true, .probe = ib_probe, .net = &ib_ops};
