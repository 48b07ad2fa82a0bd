/* GPU ranks on one node that map each other's GPU memory, through the driver's virtual memory API.
 * Its handles travel as descriptors, work between threads as well as processes, and keep the memory
 * alive for as long as any rank has it mapped. */
#include "lib/gpu.h"
#include "transports/transport.h"

#define HANDLE_TYPE CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static CUmemAllocationProp properties_for(const struct device *device)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = HANDLE_TYPE,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->ordinal}};
}

static CUresult round_to_pages(const struct device *device, size_t *bytes)
{
    CUmemAllocationProp properties = properties_for(device);
    size_t page_bytes = 1;
    CUresult result = driver.cuMemGetAllocationGranularity(&page_bytes, &properties,
                                                           CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    *bytes = round_up(*bytes, page_bytes);
    return result;
}

/* Takes over the handle. */
static CUresult map_handle(const struct device *device, CUmemGenericAllocationHandle handle,
                           size_t bytes, struct region *region)
{
    CUdeviceptr base = 0;
    CUresult result = driver.cuMemAddressReserve(&base, bytes, 0, 0, 0);
    *region = (struct region){.base = driver_pointer(base), .bytes = bytes};
    if (result == CUDA_SUCCESS)
        result = driver.cuMemMap(base, bytes, 0, handle, 0);
    driver.cuMemRelease(handle);
    if (result != CUDA_SUCCESS)
        return result;
    region->address = region->base;
    CUmemAccessDesc access = {.location = properties_for(device).location,
                              .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return driver.cuMemSetAccess(base, bytes, &access, 1);
}

static chorale_status ipc_create(const struct device *device, size_t bytes, struct region *arena,
                                 int *fd)
{
    struct gpu_visit visit = gpu_enter(device);
    CUmemAllocationProp properties = properties_for(device);
    CUmemGenericAllocationHandle handle = 0;
    CUresult result = round_to_pages(device, &bytes);
    if (result == CUDA_SUCCESS)
        result = driver.cuMemCreate(&handle, bytes, &properties, 0);
    if (result == CUDA_SUCCESS) {
        CUresult exported = driver.cuMemExportToShareableHandle(fd, handle, HANDLE_TYPE, 0);
        result = map_handle(device, handle, bytes, arena);
        result = exported == CUDA_SUCCESS ? result : exported;
    }
    gpu_leave(visit);
    if (result != CUDA_SUCCESS)
        return driver_fail(result, "allocating GPU memory to share");
    return gpu_zero(device, arena->address, bytes);
}

/* The driver maps an allocation only from its start. */
static chorale_status ipc_map(const struct device *device, int fd, size_t arena_bytes,
                              size_t offset, size_t bytes, struct region *out)
{
    (void)bytes;
    struct gpu_visit visit = gpu_enter(device);
    CUmemGenericAllocationHandle handle = 0;
    CUresult result = round_to_pages(device, &arena_bytes);
    if (result == CUDA_SUCCESS)
        result = driver.cuMemImportFromShareableHandle(&handle, driver_pointer((CUdeviceptr)fd),
                                                       HANDLE_TYPE);
    if (result == CUDA_SUCCESS)
        result = map_handle(device, handle, arena_bytes, out);
    gpu_leave(visit);
    if (result == CUDA_SUCCESS)
        out->address += offset;
    return driver_check(result, "mapping a peer's GPU memory");
}

static void ipc_release(const struct device *device, struct region *region)
{
    struct gpu_visit visit = gpu_enter(device);
    if (region->address)
        driver.cuMemUnmap((CUdeviceptr)region->base, region->bytes);
    if (region->base)
        driver.cuMemAddressFree((CUdeviceptr)region->base, region->bytes);
    gpu_leave(visit);
    *region = (struct region){0};
}

static chorale_status ipc_probe(const struct device *device)
{
    int supported = 0;
    driver.cuDeviceGetAttribute(&supported,
                                CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
                                device->handle);
    return supported ? CHORALE_OK
                     : fail(CHORALE_ERR_UNAVAILABLE, "GPU %d cannot share memory by descriptor",
                            device->ordinal);
}

static const struct mapped_ops ipc_ops = {ipc_create, ipc_map, ipc_release};

const struct transport cuda_ipc_transport = {
    .name = "cuda_ipc", .serves_gpu = true, .probe = ipc_probe, .mapped = &ipc_ops};
