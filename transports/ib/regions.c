#include "transports/ib/regions.h"

#include <stdlib.h>
#include <unistd.h>

#include "lib/topology/locality.h"
#include "transports/core/gpu_direct.h"

_Static_assert(MAX_RAILS <= LENGTH((struct net_key){0}.words), "a key has a word for each rail");

/* Through a CPU's PCI root, a NIC reaches GPU memory more slowly than host memory, if at all. */
chorale_status regions_check_gpu_direct(const struct net_context *ctx)
{
    const struct rail_set *set = ctx->state;
    return gpu_direct_check(ctx, set->rails->port.distance, DISTANCE_HOST_BRIDGE - 1);
}

static chorale_status check_memory(const struct net_context *ctx, bool is_on_gpu)
{
    const struct rail_set *set = ctx->state;
    for (uint32_t i = 0; i < set->rail_count; i++)
        if (set->rails[i].port.attributes.max_msg_sz < MIB)
            return fail(CHORALE_ERR_UNAVAILABLE, "%s writes too little at a time",
                        set->rails[i].port.name);
    /* Under a limit, users' memory could take the room that links cannot do without. */
    struct hint limit = host_memlock_hint();
    if (*limit.text)
        return fail(CHORALE_ERR_UNAVAILABLE, "it cannot be locked%s", limit.text);
    if (!is_on_gpu && verbs.ibv_is_fork_initialized() == IBV_FORK_DISABLED)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "before Linux 5.12, a fork could leave the NIC with stale pages");
    if (is_on_gpu && ctx->device->rdma == RDMA_NEEDS_FLUSH)
        return fail(CHORALE_ERR_UNAVAILABLE, "the GPU does not order a NIC's writes");
    return is_on_gpu ? regions_check_gpu_direct(ctx) : CHORALE_OK;
}

/* A dma-buf is of whole pages. Without one, a peer-memory module may serve. */
static struct box_memory export_pages(const struct device *device, char *address, size_t bytes)
{
    size_t page_bytes = (size_t)getpagesize();
    struct box_memory memory = {address, -1, (uintptr_t)address % page_bytes};
    device->ops->export_dma_buf(device, address - memory.dma_buf_offset,
                                round_up(memory.dma_buf_offset + bytes, page_bytes),
                                &memory.dma_buf);
    return memory;
}

chorale_status regions_register(struct net_context *ctx, void *address, size_t bytes,
                                bool is_on_gpu, struct net_region *region)
{
    const struct rail_set *set = ctx->state;
    chorale_status status = check_memory(ctx, is_on_gpu);
    if (status != CHORALE_OK)
        return status;
    struct ibv_mr **mrs = region->state = calloc(MAX_RAILS, sizeof(struct ibv_mr *));
    if (!mrs)
        return fail_memory("a registration");
    struct box_memory memory =
        is_on_gpu ? export_pages(ctx->device, address, bytes) : (struct box_memory){address, -1, 0};
    /* No signal need follow these bytes through the port into the GPU, so they must be ordered. */
    enum pcie_order order = is_on_gpu || set->writes_semaphores ? ORDER_STRICT : ORDER_RELAXED;
    for (uint32_t i = 0; i < set->rail_count && status == CHORALE_OK; i++) {
        if (set->rails[i].has_failed)
            continue;
        status = rail_register(&set->rails[i], memory, bytes, order, &mrs[i]);
        region->local_key.words[i] = mrs[i] ? mrs[i]->lkey : 0;
        region->remote_key.words[i] = mrs[i] ? mrs[i]->rkey : 0;
    }
    fd_close(&memory.dma_buf);
    if (status != CHORALE_OK) {
        regions_deregister(region);
        region->state = NULL;
    }
    return status;
}

void regions_deregister(struct net_region *region)
{
    struct ibv_mr **mrs = region->state;
    for (uint32_t i = 0; i < MAX_RAILS; i++)
        if (mrs[i])
            verbs.ibv_dereg_mr(mrs[i]);
    free(mrs);
}
