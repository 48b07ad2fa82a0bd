#include "transports/core/gpu_direct.h"

#include "lib/topology/locality.h"

chorale_status gpu_direct_check(const struct net_context *ctx, unsigned distance,
                                unsigned max_distance)
{
    uint64_t setting = ctx->job->settings.ib_gpu_direct;
    if (setting == GPU_DIRECT_OFF)
        return fail(CHORALE_ERR_UNAVAILABLE, "CHORALE_IB_GPU_DIRECT is off");
    if (ctx->device->rdma == RDMA_NONE)
        return fail(CHORALE_ERR_UNAVAILABLE, "the GPU lacks GPUDirect RDMA");
    if (setting == GPU_DIRECT_AUTO && distance == DISTANCE_UNKNOWN)
        return fail(
            CHORALE_ERR_UNAVAILABLE,
            "hwloc 2 is missing, or does not know the port or the GPU; see CHORALE_IB_GPU_DIRECT");
    if (setting == GPU_DIRECT_AUTO && distance > max_distance)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "hwloc shows no PCI switch between it and the GPU; see CHORALE_IB_GPU_DIRECT");
    return CHORALE_OK;
}

void gpu_direct_use(struct net_context *ctx, bool flushes)
{
    ctx->box_memory = MEMORY_LOCAL;
    text_append(ctx->route, sizeof ctx->route, ", in GPU memory%s", flushes ? " with a flush" : "");
}

void gpu_direct_decline(struct net_context *ctx, const char *nic, const char *reason)
{
    text_append(ctx->route, sizeof ctx->route, ", staged in host memory (%s)", reason);
    if (nic && ctx->job->settings.ib_gpu_direct != GPU_DIRECT_OFF)
        text_append(ctx->drawback, sizeof ctx->drawback, "GPUDirect RDMA is off on %s: %s", nic,
                    reason);
}
