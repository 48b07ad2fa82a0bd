/* Each of CUDA's allocators has its own way to export memory: cuMemCreate, pools and cuMemAlloc. */
#include "transports/cuda_ipc/export.h"

#include <string.h>

#include "lib/device/memory.h"
#include "lib/device/vmm.h"
#include "lib/fd.h"

enum { MEM_HANDLE_VMM = MEM_HANDLE_PRIVATE + 1, MEM_HANDLE_LEGACY, MEM_HANDLE_POOL };

_Static_assert(sizeof(CUipcMemHandle) <= IPC_HANDLE_BYTES &&
                   sizeof(CUmemPoolPtrExportData) <= IPC_HANDLE_BYTES,
               "a mem_handle holds either CUDA handle");

/* A range may span several allocations, which the user has mapped side by side. */
static chorale_status export_vmm(CUdeviceptr end, struct mem_handle *handle, int *fds)
{
    for (CUdeviceptr at = handle->base; at < end; at += handle->segment_bytes[handle->fd_count++]) {
        if (handle->fd_count == MAX_SEGMENTS)
            return fail(CHORALE_ERR_UNAVAILABLE, "it spans more than %d allocations", MAX_SEGMENTS);
        CUdeviceptr base;
        size_t bytes = 0;
        CUresult result = driver.cuMemGetAddressRange(&base, &bytes, at);
        if (result == CUDA_SUCCESS)
            result = vmm_export(driver_pointer(at), &fds[handle->fd_count]);
        if (result != CUDA_SUCCESS)
            return driver_fail(result, "exporting it, which needs memory that was created with "
                                       "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
        handle->segment_bytes[handle->fd_count] = bytes;
    }
    return CHORALE_OK;
}

static chorale_status export_pooled(CUmemoryPool pool, struct mem_handle *handle, int *fds)
{
    CUmemPoolPtrExportData data;
    fd_fill_standard();
    CUresult result = driver.cuMemPoolExportToShareableHandle(fds, pool, VMM_HANDLE_TYPE, 0);
    handle->fd_count = result == CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = driver.cuMemPoolExportPointer(&data, handle->base);
    if (result == CUDA_SUCCESS)
        memcpy(handle->handle, &data, sizeof data);
    return driver_check(result, "exporting it, which needs a pool that was created with "
                                "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
}

static chorale_status export_legacy(struct mem_handle *handle)
{
    CUipcMemHandle data;
    CUresult result = driver.cuIpcGetMemHandle(&data, handle->base);
    if (result == CUDA_SUCCESS)
        memcpy(handle->handle, &data, sizeof data);
    return driver_check(result, "exporting it");
}

static bool is_legacy(CUdeviceptr address)
{
    unsigned is_capable = 0;
    driver.cuPointerGetAttribute(&is_capable, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                 address);
    return is_capable;
}

static chorale_status export_in_scope(CUdeviceptr start, CUdeviceptr end, struct mem_handle *handle,
                                      int *fds)
{
    CUmemoryPool pool = NULL;
    CUdeviceptr base = 0;
    size_t bytes = 0;
    driver.cuPointerGetAttribute(&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, start);
    CUresult result = driver.cuMemGetAddressRange(&base, &bytes, start);
    if (result != CUDA_SUCCESS)
        return driver_fail(result, "finding its allocation");
    handle->base = base;
    handle->kind = pool ? MEM_HANDLE_POOL : is_legacy(start) ? MEM_HANDLE_LEGACY : MEM_HANDLE_VMM;
    if (handle->kind == MEM_HANDLE_VMM)
        return export_vmm(end, handle, fds);
    if (end - base > bytes)
        return fail(CHORALE_ERR_UNAVAILABLE, "it runs past the end of its allocation");
    return pool ? export_pooled(pool, handle, fds) : export_legacy(handle);
}

static chorale_status cuda_export(const struct device *device, void *address, size_t bytes,
                                  struct mem_handle *handle, int *fds)
{
    handle->context = (uintptr_t)device->context;
    struct pointer_info found;
    chorale_status status = memory_locate(address, &found);
    if (status != CHORALE_OK)
        return status;
    if (found.kind != CHORALE_MEM_DEVICE || found.device != device->ordinal)
        return fail(CHORALE_ERR_UNAVAILABLE, "it is %s memory, and not the rank's own GPU's",
                    chorale_mem_kind_name(found.kind));
    struct gpu_scope scope = gpu_enter(device);
    status = export_in_scope((CUdeviceptr)address, (CUdeviceptr)address + bytes, handle, fds);
    gpu_leave(scope);
    for (; status != CHORALE_OK && handle->fd_count; handle->fd_count--)
        fd_close(&fds[handle->fd_count - 1]);
    handle->kind = status == CHORALE_OK ? handle->kind : MEM_HANDLE_PRIVATE;
    return status;
}

/* The region's base is the pool, which must outlive the pointer. */
static CUresult map_pooled(const struct device *device, const struct mem_handle *handle, int fd,
                           struct region *region)
{
    CUmemoryPool pool;
    CUresult result = driver.cuMemPoolImportFromShareableHandle(
        &pool, driver_pointer((CUdeviceptr)fd), VMM_HANDLE_TYPE, 0);
    if (result != CUDA_SUCCESS)
        return result;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device->ordinal},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemPoolPtrExportData data;
    memcpy(&data, handle->handle, sizeof data);
    CUdeviceptr address = 0;
    result = driver.cuMemPoolSetAccess(pool, &access, 1);
    if (result == CUDA_SUCCESS)
        result = driver.cuMemPoolImportPointer(&address, pool, &data);
    if (result != CUDA_SUCCESS)
        driver.cuMemPoolDestroy(pool);
    *region = (struct region){.address = driver_pointer(address), .base = pool};
    return result;
}

static CUresult map_legacy(const struct mem_handle *handle, struct region *region)
{
    CUipcMemHandle data;
    memcpy(&data, handle->handle, sizeof data);
    CUdeviceptr address = 0;
    CUresult result = driver.cuIpcOpenMemHandle(&address, data, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    region->address = region->base = driver_pointer(address);
    return result;
}

static CUresult map_vmm(const struct device *device, const struct mem_handle *handle,
                        const int *fds, struct region *region)
{
    for (uint32_t i = 0; i < handle->fd_count; i++)
        region->bytes += handle->segment_bytes[i];
    CUresult result =
        vmm_import(device, fds, handle->segment_bytes, handle->fd_count, &region->base);
    region->address = region->base;
    return result;
}

/* Within a process, addresses are the same for all ranks, and only access may need enabling. */
static CUresult map_in_scope(const struct device *device, const struct mem_handle *handle,
                             const int *fds, struct region *region)
{
    bool is_same_process = handle->process == host_process_token();
    CUcontext owner = driver_pointer(handle->context);
    region->address = driver_pointer(handle->base);
    if (is_same_process && owner == device->context)
        return CUDA_SUCCESS;
    if (is_same_process && handle->kind == MEM_HANDLE_LEGACY) {
        CUresult result = driver.cuCtxEnablePeerAccess(owner, 0);
        return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result;
    }
    if (handle->kind == MEM_HANDLE_VMM)
        return map_vmm(device, handle, fds, region);
    if (handle->kind == MEM_HANDLE_LEGACY)
        return map_legacy(handle, region);
    if (handle->kind == MEM_HANDLE_POOL && handle->fd_count && !is_same_process)
        return map_pooled(device, handle, *fds, region);
    return CUDA_ERROR_NOT_SUPPORTED;
}

static chorale_status cuda_map(const struct device *device, const struct mem_handle *handle,
                               const int *fds, struct region *region)
{
    struct gpu_scope scope = gpu_enter(device);
    CUresult result = map_in_scope(device, handle, fds, region);
    gpu_leave(scope);
    return driver_check(result, "mapping it");
}

static void unmap_legacy(struct gpu_buffer buffer)
{
    driver.cuIpcCloseMemHandle((CUdeviceptr)buffer.base);
}

static void unmap_pooled(struct gpu_buffer buffer)
{
    driver.cuMemFree((CUdeviceptr)buffer.address);
    driver.cuMemPoolDestroy(buffer.base);
}

static void cuda_unmap(const struct device *device, uint32_t kind, struct region *region)
{
    if (region->base)
        gpu_free_later(device,
                       kind == MEM_HANDLE_VMM      ? vmm_release
                       : kind == MEM_HANDLE_LEGACY ? unmap_legacy
                                                   : unmap_pooled,
                       region_gpu_buffer(region));
}

/* Peer access covers all that cuMemAlloc has given or will give, and nothing else. */
static bool cuda_is_shared_in_process(const struct device *device, const void *address)
{
    struct pointer_info found;
    return memory_locate(address, &found) == CHORALE_OK && found.kind == CHORALE_MEM_DEVICE &&
           found.device == device->ordinal && is_legacy((CUdeviceptr)address);
}

const struct ipc_ops cuda_ipc_ops = {cuda_export, cuda_map, cuda_unmap, cuda_is_shared_in_process};
