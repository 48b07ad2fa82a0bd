/* The cuda_ipc transport: GPU ranks of one node map each other's GPU memory. */
#include "lib/device/vmm.h"
#include "transports/cuda_ipc/export.h"

static chorale_status ipc_create(const struct device *device, size_t bytes, struct region *arena,
                                 int *fd)
{
    struct gpu_scope scope = gpu_enter(device);
    CUresult result = vmm_round_to_pages(device, &bytes);
    if (result == CUDA_SUCCESS)
        result = vmm_allocate(device, bytes, &arena->base);
    if (result == CUDA_SUCCESS)
        result = vmm_export(arena->base, fd);
    gpu_leave(scope);
    arena->address = arena->base;
    arena->bytes = bytes;
    arena->gpu_bytes = arena->base ? bytes : 0;
    if (result != CUDA_SUCCESS)
        return driver_fail(result, "allocating GPU memory to share");
    return gpu_zero(device, arena->address, bytes);
}

/* The driver maps an allocation only from its start. */
static chorale_status ipc_map(const struct device *device, int fd, size_t arena_bytes,
                              size_t offset, size_t bytes, struct region *out)
{
    (void)bytes;
    struct gpu_scope scope = gpu_enter(device);
    void *base = NULL;
    CUresult result = vmm_round_to_pages(device, &arena_bytes);
    if (result == CUDA_SUCCESS)
        result = vmm_import(device, &fd, &(uint64_t){arena_bytes}, 1, &base);
    gpu_leave(scope);
    if (result == CUDA_SUCCESS)
        *out =
            (struct region){.address = (char *)base + offset, .base = base, .bytes = arena_bytes};
    return driver_check(result, "mapping a peer's GPU memory");
}

static void ipc_release(const struct device *device, struct region *region)
{
    if (region->base)
        gpu_free_later(device, vmm_release, region_gpu_buffer(region));
    *region = (struct region){0};
}

static chorale_status ipc_probe(const struct device *device)
{
    return vmm_is_supported(device)
               ? CHORALE_OK
               : fail(CHORALE_ERR_UNAVAILABLE, "GPU %d cannot share memory by descriptor",
                      device->ordinal);
}

static const struct mapped_ops arena_ops = {ipc_create, ipc_map, ipc_release};

const struct transport cuda_ipc_transport = {.name = "cuda_ipc",
                                             .serves_gpu = true,
                                             .probe = ipc_probe,
                                             .mapped = &arena_ops,
                                             .ipc = &cuda_ipc_ops};
