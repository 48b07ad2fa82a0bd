/* Lets GPU ranks map memory that the user allocated. CUDA has a way for each of its allocators. */
#include "transports/cuda_ipc/export.h"

#include <string.h>

#include "lib/device/memory.h"
#include "lib/device/vmm.h"
#include "lib/fd.h"

enum { DEED_VMM = DEED_PRIVATE + 1, DEED_LEGACY, DEED_POOL };

_Static_assert(sizeof(CUipcMemHandle) <= DEED_HANDLE_BYTES &&
                   sizeof(CUmemPoolPtrExportData) <= DEED_HANDLE_BYTES,
               "a deed holds either handle");

/* A range may span several allocations, which the user has mapped side by side. */
static chorale_status export_vmm(CUdeviceptr end, struct deed *deed, int *fds)
{
    for (CUdeviceptr at = deed->base; at < end; at += deed->segment_bytes[deed->fd_count++]) {
        if (deed->fd_count == MAX_SEGMENTS)
            return fail(CHORALE_ERR_UNAVAILABLE, "it spans more than %d allocations", MAX_SEGMENTS);
        CUdeviceptr base;
        size_t bytes = 0;
        CUresult result = driver.cuMemGetAddressRange(&base, &bytes, at);
        if (result == CUDA_SUCCESS)
            result = vmm_export(driver_pointer(at), &fds[deed->fd_count]);
        if (result != CUDA_SUCCESS)
            return driver_fail(result, "exporting it, which needs memory that was created with "
                                       "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
        deed->segment_bytes[deed->fd_count] = bytes;
    }
    return CHORALE_OK;
}

static chorale_status export_pooled(CUmemoryPool pool, struct deed *deed, int *fds)
{
    CUmemPoolPtrExportData handle;
    fd_fill_standard();
    CUresult result = driver.cuMemPoolExportToShareableHandle(fds, pool, VMM_HANDLE_TYPE, 0);
    deed->fd_count = result == CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = driver.cuMemPoolExportPointer(&handle, deed->base);
    if (result == CUDA_SUCCESS)
        memcpy(deed->handle, &handle, sizeof handle);
    return driver_check(result, "exporting it, which needs a pool that was created with "
                                "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
}

static chorale_status export_legacy(struct deed *deed)
{
    CUipcMemHandle handle;
    CUresult result = driver.cuIpcGetMemHandle(&handle, deed->base);
    if (result == CUDA_SUCCESS)
        memcpy(deed->handle, &handle, sizeof handle);
    return driver_check(result, "exporting it");
}

static chorale_status export_visiting(CUdeviceptr start, CUdeviceptr end, struct deed *deed,
                                      int *fds)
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
    deed->base = base;
    deed->kind = pool ? DEED_POOL : is_legacy ? DEED_LEGACY : DEED_VMM;
    if (deed->kind == DEED_VMM)
        return export_vmm(end, deed, fds);
    if (end - base > bytes)
        return fail(CHORALE_ERR_UNAVAILABLE, "it runs past the end of its allocation");
    return pool ? export_pooled(pool, deed, fds) : export_legacy(deed);
}

static chorale_status cuda_export(const struct device *device, void *address, size_t bytes,
                                  struct deed *deed, int *fds)
{
    deed->context = (uintptr_t)device->context;
    struct whereabouts found;
    chorale_status status = memory_locate(address, &found);
    if (status != CHORALE_OK)
        return status;
    if (found.kind != CHORALE_MEM_DEVICE || found.device != device->ordinal)
        return fail(CHORALE_ERR_UNAVAILABLE, "it is %s memory, and not the rank's own GPU's",
                    chorale_mem_kind_name(found.kind));
    struct gpu_visit visit = gpu_enter(device);
    status = export_visiting((CUdeviceptr)address, (CUdeviceptr)address + bytes, deed, fds);
    gpu_leave(visit);
    for (; status != CHORALE_OK && deed->fd_count; deed->fd_count--)
        fd_close(&fds[deed->fd_count - 1]);
    deed->kind = status == CHORALE_OK ? deed->kind : DEED_PRIVATE;
    return status;
}

/* The region's base is the pool, which must outlive the pointer. */
static CUresult map_pooled(const struct device *device, const struct deed *deed, int fd,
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
    memcpy(&handle, deed->handle, sizeof handle);
    CUdeviceptr address = 0;
    result = driver.cuMemPoolSetAccess(pool, &access, 1);
    if (result == CUDA_SUCCESS)
        result = driver.cuMemPoolImportPointer(&address, pool, &handle);
    if (result != CUDA_SUCCESS)
        driver.cuMemPoolDestroy(pool);
    *region = (struct region){.address = driver_pointer(address), .base = pool};
    return result;
}

static CUresult map_legacy(const struct deed *deed, struct region *region)
{
    CUipcMemHandle handle;
    memcpy(&handle, deed->handle, sizeof handle);
    CUdeviceptr address = 0;
    CUresult result =
        driver.cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    region->address = region->base = driver_pointer(address);
    return result;
}

static CUresult map_vmm(const struct device *device, const struct deed *deed, const int *fds,
                        struct region *region)
{
    for (uint32_t i = 0; i < deed->fd_count; i++)
        region->bytes += deed->segment_bytes[i];
    CUresult result = vmm_import(device, fds, deed->segment_bytes, deed->fd_count, &region->base);
    region->address = region->base;
    return result;
}

/* Within a process an address is the same for all, and only has to be within reach. */
static CUresult map_visiting(const struct device *device, const struct deed *deed, const int *fds,
                             struct region *region)
{
    bool is_here = deed->process == host_process_token();
    CUcontext owner = driver_pointer(deed->context);
    region->address = driver_pointer(deed->base);
    if (is_here && owner == device->context)
        return CUDA_SUCCESS;
    if (is_here && deed->kind == DEED_LEGACY) {
        CUresult result = driver.cuCtxEnablePeerAccess(owner, 0);
        return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result;
    }
    if (deed->kind == DEED_VMM)
        return map_vmm(device, deed, fds, region);
    if (deed->kind == DEED_LEGACY)
        return map_legacy(deed, region);
    if (deed->kind == DEED_POOL && deed->fd_count && !is_here)
        return map_pooled(device, deed, *fds, region);
    return CUDA_ERROR_NOT_SUPPORTED;
}

static chorale_status cuda_map(const struct device *device, const struct deed *deed, const int *fds,
                               struct region *region)
{
    struct gpu_visit visit = gpu_enter(device);
    CUresult result = map_visiting(device, deed, fds, region);
    gpu_leave(visit);
    return driver_check(result, "mapping it");
}

static void unmap_legacy(struct remains remains)
{
    driver.cuIpcCloseMemHandle((CUdeviceptr)remains.base);
}

static void unmap_pooled(struct remains remains)
{
    driver.cuMemFree((CUdeviceptr)remains.address);
    driver.cuMemPoolDestroy(remains.base);
}

static void cuda_unmap(const struct device *device, uint32_t kind, struct region *region)
{
    if (region->base)
        gpu_discard(device,
                    kind == DEED_VMM      ? vmm_release
                    : kind == DEED_LEGACY ? unmap_legacy
                                          : unmap_pooled,
                    region_remains(region));
}

const struct share_ops cuda_share_ops = {cuda_export, cuda_map, cuda_unmap};
