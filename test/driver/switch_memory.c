/* The memory functions of switch.h, and its injected failures. */
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <chorale/device/detail/window.h>

#include "test/driver/switch.h"

static atomic_int failing_ordinal = -1, successes_left;
static atomic_bool has_begun;
static const char *_Atomic failure;

void switch_fail(int ordinal, int successes)
{
    has_begun = false;
    successes_left = successes;
    failing_ordinal = ordinal;
}

const char *switch_take_failure(void)
{
    failing_ordinal = -1;
    return atomic_exchange(&failure, NULL);
}

bool switch_fails(const char *function)
{
    if (!has_begun || !mock_current() || mock_current()->ordinal != failing_ordinal ||
        successes_left-- != 0)
        return false;
    failure = function;
    return true;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice gpu)
{
    if (attribute == CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED && gpu == failing_ordinal)
        has_begun = true;
    CUresult result = BELOW(cuDeviceGetAttribute)(value, attribute, gpu);
    if (switch_fails(__func__))
        *value = 0;
    return result;
}

/* Kernels that run on the host must be able to read device memory. */
CUresult cuMemAlloc(CUdeviceptr *base, size_t bytes)
{
    MAY_FAIL();
    return cuMemAllocManaged(base, bytes, CU_MEM_ATTACH_GLOBAL);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    MAY_FAIL();
    return BELOW(cuMemcpyAsync)(to, from, bytes, stream);
}

/* The file's mode says whether the memory can be shared. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    MAY_FAIL();
    CUresult result = BELOW(cuMemCreate)(handle, bytes, properties, flags);
    if (result == CUDA_SUCCESS)
        fchmod((int)*handle, S_IRUSR | (properties->requestedHandleTypes ? S_IROTH : 0));
    return result;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    MAY_FAIL();
    return BELOW(cuMemRetainAllocationHandle)(handle, address);
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    MAY_FAIL();
    CUresult result = CUDA_SUCCESS;
    switch_export(handle, type, &result);
    return result == CUDA_SUCCESS ? BELOW(cuMemExportToShareableHandle)(fd, handle, type, flags)
                                  : result;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd,
                                        CUmemAllocationHandleType type)
{
    MAY_FAIL();
    return BELOW(cuMemImportFromShareableHandle)(handle, fd, type);
}

CUresult cuMemAddressReserve(CUdeviceptr *base, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    MAY_FAIL();
    CUdeviceptr wide;
    alignment = alignment ? alignment : SWITCH_PAGE_BYTES;
    BELOW(cuMemAddressReserve)(&wide, bytes + alignment, 0, hint, flags);
    size_t before = -wide % alignment;
    *base = wide + before;
    munmap(chorale_address(wide), before);
    munmap(chorale_address(*base + bytes), alignment - before);
    mock_count(1);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr base, size_t bytes)
{
    mock_count(-1);
    return BELOW(cuMemAddressFree)(base, bytes);
}

CUresult cuMemMap(CUdeviceptr base, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    MAY_FAIL();
    CUresult result;
    if (switch_map(base, bytes, offset, handle, &result))
        return result;
    if (mmap(chorale_address(base), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             (int)handle, 0) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return BELOW(cuMemMap)(base, bytes, offset, handle, flags);
}

CUresult cuMemSetAccess(CUdeviceptr base, size_t bytes, const CUmemAccessDesc *access, size_t count)
{
    MAY_FAIL();
    CUresult result;
    return switch_set_access(base, bytes, access, &result)
               ? result
               : BELOW(cuMemSetAccess)(base, bytes, access, count);
}

/* A range may hold several mappings. */
CUresult cuMemUnmap(CUdeviceptr base, size_t bytes)
{
    CUresult result = CUDA_SUCCESS;
    if (switch_unmap(base, bytes, &result))
        return result;
    mprotect(chorale_address(base), bytes, PROT_NONE);
    size_t piece_bytes = 0;
    for (CUdeviceptr at = base; at < base + bytes && result == CUDA_SUCCESS; at += piece_bytes) {
        result = cuMemGetAddressRange(&(CUdeviceptr){0}, &piece_bytes, at);
        if (result == CUDA_SUCCESS)
            result = BELOW(cuMemUnmap)(at, piece_bytes);
    }
    return result;
}
