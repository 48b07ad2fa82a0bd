/* The staged transport, for GPU ranks of one host that cannot map each other's GPU memory. Their
 * kernels write and read shared host memory, which each rank has pinned. */
#include "transports/staged/staged.h"

#include "lib/topology/figures.h"
#include "transports/cuda_ipc/export.h"
#include "transports/shm/shm.h"

static chorale_status pin(const struct device *device, struct region *region)
{
    struct gpu_scope scope = gpu_enter(device);
    CUdeviceptr address = 0;
    CUresult result =
        driver.cuMemHostRegister(region->base, region->bytes, CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result == CUDA_SUCCESS) {
        result = driver.cuMemHostGetDevicePointer(&address, region->base, 0);
        if (result != CUDA_SUCCESS)
            driver.cuMemHostUnregister(region->base);
    }
    gpu_leave(scope);
    region->address = driver_pointer(address);
    return driver_check(result, "pinning shared host memory");
}

static chorale_status staged_create(const struct device *device, size_t bytes, struct region *arena,
                                    int *fd)
{
    chorale_status status = shm_ops.create(device, bytes, arena, fd);
    return status == CHORALE_OK ? pin(device, arena) : status;
}

static chorale_status staged_map(const struct device *device, int fd, size_t arena_bytes,
                                 size_t offset, size_t bytes, struct region *out)
{
    chorale_status status = shm_ops.map(device, fd, arena_bytes, offset, bytes, out);
    return status == CHORALE_OK ? pin(device, out) : status;
}

static void unpin(struct gpu_buffer buffer)
{
    driver.cuMemHostUnregister(buffer.base);
    shm_ops.release(NULL, &(struct region){.base = buffer.base, .bytes = buffer.bytes});
}

static void staged_release(const struct device *device, struct region *region)
{
    if (region->address)
        gpu_free_later(device, unpin, region_gpu_buffer(region));
    else
        shm_ops.release(device, region);
    *region = (struct region){0};
}

const struct mapped_ops staged_ops = {
    .create = staged_create, .map = staged_map, .release = staged_release};

static struct link_cost staged_cost(struct path path)
{
    return (struct link_cost){HOST_MEMORY_HOP_US,
                              HOST_MEMORY_SHARE *
                                  (path.pcie_gb_s ? path.pcie_gb_s : PCIE_NOMINAL_GB_S),
                              HOST_MEMORY_POLL_US, true};
}

const struct transport staged_transport = {
    .name = "staged", .cost = staged_cost, .serves_gpu = true, .mapped = &staged_ops};
