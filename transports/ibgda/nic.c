#include "transports/ibgda/nic.h"

#include <stdlib.h>
#include <unistd.h>

#include "lib/device/deferred_free.h"
#include "transports/ib/regions.h"

#define HOST_CHUNK_BYTES (512 * KIB) /* a link has ten allocations, and pinning is slow */

chorale_status nic_allocate(struct nic *nic, enum memory_kind kind, size_t bytes,
                            struct box_memory *out)
{
    return box_pool_allocate(kind == MEMORY_HOST ? &nic->host_memory : &nic->gpu_memory,
                             nic->set.ctx->device, kind, bytes, out);
}

/* The provider's queues and doorbell records need at most a page's alignment. */
static void *allocate_for_provider(struct ibv_pd *pd, void *nic, size_t bytes, size_t alignment,
                                   uint64_t type)
{
    (void)pd, (void)type;
    struct box_memory memory;
    return bytes && alignment <= (size_t)getpagesize() &&
                   nic_allocate(nic, MEMORY_HOST, bytes, &memory) == CHORALE_OK
               ? memory.address
               : NULL;
}

static void keep_until_close(struct ibv_pd *pd, void *nic, void *memory, uint64_t type)
{
    (void)pd, (void)nic, (void)memory, (void)type;
}

static chorale_status open_domains(struct nic *nic)
{
    const struct rail *rail = nic->set.rails;
    nic->thread_domain = ibv_alloc_td(rail->port.context, &(struct ibv_td_init_attr){0});
    if (!nic->thread_domain)
        return verbs_fail("allocating a doorbell", rail->port.name);
    struct ibv_parent_domain_init_attr parent = {.pd = rail->pd,
                                                 .td = nic->thread_domain,
                                                 .comp_mask =
                                                     IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
                                                     IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
                                                 .alloc = allocate_for_provider,
                                                 .free = keep_until_close,
                                                 .pd_context = nic};
    nic->queue_rail = *rail;
    nic->queue_rail.recv_cq = rail->send_cq; /* a queue pair must name one, and receives nothing */
    nic->queue_rail.pd = ibv_alloc_parent_domain(rail->port.context, &parent);
    return nic->queue_rail.pd ? CHORALE_OK
                              : verbs_fail("allocating a parent domain", rail->port.name);
}

static chorale_status check_hardware(const struct net_context *ctx, const struct port *port)
{
    if (!mlx5.mlx5dv_is_supported(port->context->device) || port->attributes.max_msg_sz < GIB)
        return fail(CHORALE_ERR_UNAVAILABLE, "%s is not an mlx5 NIC", port->name);
    if (ctx->device->rdma == RDMA_NEEDS_FLUSH)
        return fail(CHORALE_ERR_UNAVAILABLE, "the GPU does not order a NIC's writes");
    if (ctx->job->ranks[ctx->job->rank].port_bits)
        return fail(CHORALE_ERR_UNAVAILABLE, "the fabric seems to be rail-only");
    return regions_check_gpu_direct(ctx);
}

chorale_status nic_open(struct net_context *ctx, struct nic *nic)
{
    nic->set = (struct rail_set){.ctx = ctx, .writes_semaphores = true};
    nic->host_memory.min_chunk_bytes = HOST_CHUNK_BYTES;
    struct settings settings = ctx->job->settings;
    settings.ib_rails = 1;
    struct port ports[MAX_RAILS];
    chorale_status status = ports_open(&settings, ctx->device, 0, ports, &nic->set.rail_count);
    if (nic->set.rail_count)
        nic->set.rails->port = *ports;
    if (status == CHORALE_OK)
        status = check_hardware(ctx, ports);
    if (status == CHORALE_OK)
        status = rail_open(&ctx->job->settings, nic->set.rails);
    return status == CHORALE_OK ? open_domains(nic) : status;
}

uint64_t *nic_map_doorbell(struct nic *nic, char *doorbell)
{
    size_t page_bytes = (size_t)getpagesize(), offset = (uintptr_t)doorbell % page_bytes;
    if (!nic->doorbell_page) {
        nic->doorbell_page = doorbell - offset;
        CUdeviceptr address;
        struct gpu_scope scope = gpu_enter(nic->set.ctx->device);
        nic->has_registered_doorbell =
            driver.cuMemHostRegister(nic->doorbell_page, page_bytes,
                                     CU_MEMHOSTREGISTER_IOMEMORY | CU_MEMHOSTREGISTER_DEVICEMAP) ==
            CUDA_SUCCESS;
        if (driver.cuMemHostGetDevicePointer(&address, nic->doorbell_page, 0) == CUDA_SUCCESS)
            nic->doorbell_page_on_gpu = driver_pointer(address);
        gpu_leave(scope);
    }
    return nic->doorbell_page_on_gpu && nic->doorbell_page == doorbell - offset
               ? (uint64_t *)(nic->doorbell_page_on_gpu + offset)
               : NULL;
}

static void release(struct gpu_buffer buffer)
{
    struct nic *nic = buffer.base;
    if (nic->has_registered_doorbell)
        driver.cuMemHostUnregister(nic->doorbell_page);
    if (nic->queue_rail.pd)
        verbs.ibv_dealloc_pd(nic->queue_rail.pd);
    if (nic->thread_domain)
        ibv_dealloc_td(nic->thread_domain);
    rail_close(nic->set.rails);
    free(nic);
}

/* After an abort a kernel may still ring, so the doorbell stays mapped until all have ended. */
void nic_close(struct nic *nic)
{
    const struct device *device = nic->set.ctx->device;
    box_pool_close(&nic->host_memory, device, MEMORY_HOST, false);
    box_pool_close(&nic->gpu_memory, device, MEMORY_LOCAL, false);
    gpu_free_later(device, release, (struct gpu_buffer){.base = nic});
}
