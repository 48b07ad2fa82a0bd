/* Lets GPU ranks map memory that the user allocated. CUDA has a way for each of its allocators. */
#include "transports/cuda_ipc/export.h"

#include <string.h>

#include "lib/device/memory.h"
#include "lib/device/vmm.h"
#include "lib/fd.h"

enum { MEM_HANDLE_VMM = MEM_HANDLE_PRIVATE + 1, MEM_HANDLE_LEGACY, MEM_HANDLE_POOL };

_Static_assert(sizeof(CUipcMemHandle) <= IPC_HANDLE_BYTES &&
                   sizeof(CUmemPoolPtrExportData) <= IPC_HANDLE_BYTES,
               "a deed holds either handle");

/* A range may span several allocations, which the user has mapped side by side. */
static chorale_status export_vmm(CUdeviceptr end, struct mem_handle *mem_handle, int *fds)
{
    for (CUdeviceptr at = mem_handle->base; at < end;
         at += mem_handle->segment_bytes[mem_handle->fd_count++]) {
        if (mem_handle->fd_count == MAX_SEGMENTS)
            return fail(CHORALE_ERR_UNAVAILABLE, "it spans more than %d allocations", MAX_SEGMENTS);
        CUdeviceptr base;
        size_t bytes = 0;
        CUresult result = driver.cuMemGetAddressRange(&base, &bytes, at);
        if (result == CUDA_SUCCESS)
            result = vmm_export(driver_pointer(at), &fds[mem_handle->fd_count]);
        if (result != CUDA_SUCCESS)
            return driver_fail(result, "exporting it, which needs memory that was created with "
                                       "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
        mem_handle->segment_bytes[mem_handle->fd_count] = bytes;
    }
    return CHORALE_OK;
}

static chorale_status export_pooled(CUmemoryPool pool, struct mem_handle *mem_handle, int *fds)
{
    CUmemPoolPtrExportData handle;
    fd_fill_standard();
    CUresult result = driver.cuMemPoolExportToShareableHandle(fds, pool, VMM_HANDLE_TYPE, 0);
    mem_handle->fd_count = result == CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = driver.cuMemPoolExportPointer(&handle, mem_handle->base);
    if (result == CUDA_SUCCESS)
        memcpy(mem_handle->handle, &handle, sizeof handle);
    return driver_check(result, "exporting it, which needs a pool that was created with "
                                "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
}

static chorale_status export_legacy(struct mem_handle *mem_handle)
{
    CUipcMemHandle handle;
    CUresult result = driver.cuIpcGetMemHandle(&handle, mem_handle->base);
    if (result == CUDA_SUCCESS)
        memcpy(mem_handle->handle, &handle, sizeof handle);
    return driver_check(result, "exporting it");
}

static chorale_status export_visiting(CUdeviceptr start, CUdeviceptr end,
                                      struct mem_handle *mem_handle, int *fds)
{
    CUmemoryPool pool = NULL;
    unsigned is_legacy = 0;
    CUdeviceptr base = 0;
    size_t bytes = 0;
    driver.cuPointerGetAttribute(&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, start);
    driver.cuPointerGetAttribute(&is_legacy, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                 start);
    CUresult result = driver.cuMemGetAddressRange(&base, &bytes, start);
    if (result != CUDA_SUCCESS)
        return driver_fail(result, "finding its allocation");
    mem_handle->base = base;
    mem_handle->kind = pool ? MEM_HANDLE_POOL : is_legacy ? MEM_HANDLE_LEGACY : MEM_HANDLE_VMM;
    if (mem_handle->kind == MEM_HANDLE_VMM)
        return export_vmm(end, mem_handle, fds);
    if (end - base > bytes)
        return fail(CHORALE_ERR_UNAVAILABLE, "it runs past the end of its allocation");
    return pool ? export_pooled(pool, mem_handle, fds) : export_legacy(mem_handle);
}

static chorale_status cuda_export(const struct device *device, void *address, size_t bytes,
                                  struct mem_handle *mem_handle, int *fds)
{
    mem_handle->context = (uintptr_t)device->context;
    struct pointer_info found;
    chorale_status status = memory_locate(address, &found);
    if (status != CHORALE_OK)
        return status;
    if (found.kind != CHORALE_MEM_DEVICE || found.device != device->ordinal)
        return fail(CHORALE_ERR_UNAVAILABLE, "it is %s memory, and not the rank's own GPU's",
                    chorale_mem_kind_name(found.kind));
    struct gpu_scope visit = gpu_enter(device);
    status = export_visiting((CUdeviceptr)address, (CUdeviceptr)address + bytes, mem_handle, fds);
    gpu_leave(visit);
    for (; status != CHORALE_OK && mem_handle->fd_count; mem_handle->fd_count--)
        fd_close(&fds[mem_handle->fd_count - 1]);
    mem_handle->kind = status == CHORALE_OK ? mem_handle->kind : MEM_HANDLE_PRIVATE;
    return status;
}

/* The region's base is the pool, which must outlive the pointer. */
static CUresult map_pooled(const struct device *device, const struct mem_handle *mem_handle, int fd,
                           struct region *region)
{
    CUmemoryPool pool;
    CUresult result = driver.cuMemPoolImportFromShareableHandle(
        &pool, driver_pointer((CUdeviceptr)fd), VMM_HANDLE_TYPE, 0);
    if (result != CUDA_SUCCESS)
        return result;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device->ordinal},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemPoolPtrExportData handle;
    memcpy(&handle, mem_handle->handle, sizeof handle);
    CUdeviceptr address = 0;
    result = driver.cuMemPoolSetAccess(pool, &access, 1);
    if (result == CUDA_SUCCESS)
        result = driver.cuMemPoolImportPointer(&address, pool, &handle);
    if (result != CUDA_SUCCESS)
        driver.cuMemPoolDestroy(pool);
    *region = (struct region){.address = driver_pointer(address), .base = pool};
    return result;
}

static CUresult map_legacy(const struct mem_handle *mem_handle, struct region *region)
{
    CUipcMemHandle handle;
    memcpy(&handle, mem_handle->handle, sizeof handle);
    CUdeviceptr address = 0;
    CUresult result =
        driver.cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    region->address = region->base = driver_pointer(address);
    return result;
}

static CUresult map_vmm(const struct device *device, const struct mem_handle *mem_handle,
                        const int *fds, struct region *region)
{
    for (uint32_t i = 0; i < mem_handle->fd_count; i++)
        region->bytes += mem_handle->segment_bytes[i];
    CUresult result =
        vmm_import(device, fds, mem_handle->segment_bytes, mem_handle->fd_count, &region->base);
    region->address = region->base;
    return result;
}

/* Within a process an address is the same for all, and only has to be within reach. */
static CUresult map_visiting(const struct device *device, const struct mem_handle *mem_handle,
                             const int *fds, struct region *region)
{
    bool is_here = mem_handle->process == host_process_token();
    CUcontext owner = driver_pointer(mem_handle->context);
    region->address = driver_pointer(mem_handle->base);
    if (is_here && owner == device->context)
        return CUDA_SUCCESS;
    if (is_here && mem_handle->kind == MEM_HANDLE_LEGACY) {
        CUresult result = driver.cuCtxEnablePeerAccess(owner, 0);
        return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result;
    }
    if (mem_handle->kind == MEM_HANDLE_VMM)
        return map_vmm(device, mem_handle, fds, region);
    if (mem_handle->kind == MEM_HANDLE_LEGACY)
        return map_legacy(mem_handle, region);
    if (mem_handle->kind == MEM_HANDLE_POOL && mem_handle->fd_count && !is_here)
        return map_pooled(device, mem_handle, *fds, region);
    return CUDA_ERROR_NOT_SUPPORTED;
}

static chorale_status cuda_map(const struct device *device, const struct mem_handle *mem_handle,
                               const int *fds, struct region *region)
{
    struct gpu_scope visit = gpu_enter(device);
    CUresult result = map_visiting(device, mem_handle, fds, region);
    gpu_leave(visit);
    return driver_check(result, "mapping it");
}

static void unmap_legacy(struct gpu_buffer gpu_buffer)
{
    driver.cuIpcCloseMemHandle((CUdeviceptr)gpu_buffer.base);
}

static void unmap_pooled(struct gpu_buffer gpu_buffer)
{
    driver.cuMemFree((CUdeviceptr)gpu_buffer.address);
    driver.cuMemPoolDestroy(gpu_buffer.base);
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

const struct ipc_ops cuda_ipc_ops = {cuda_export, cuda_map, cuda_unmap};
