/* Creating, sharing and mapping the multicast object. */
#include "transports/nvls/nvls.h"

#include <stdlib.h>

#include "bootstrap/control/rounds.h"
#include "transports/cuda_ipc/export.h"

#ifdef DRIVER_HAS_MULTICAST

#define CREATOR 0

static chorale_status nvls_probe(const struct device *device)
{
    chorale_status status = driver_open_multicast();
    int is_supported = 0;
    if (status == CHORALE_OK)
        driver.cuDeviceGetAttribute(&is_supported, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED,
                                    device->handle);
    if (status == CHORALE_OK && !is_supported)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "GPU %d has no multicast, which takes an NVLink switch", device->ordinal);
    return status;
}

/* The recommended granularity can be hundreds of MiB. Only the object's size is rounded to it,
 * which costs no memory. */
static CUresult choose_sizes(const struct multicast *multicast, struct mc_object *object)
{
    CUmulticastObjectProp *properties = &object->properties;
    *properties = (CUmulticastObjectProp){multicast->size, multicast->bytes, VMM_HANDLE_TYPE, 0};
    CUresult result = driver.cuMulticastGetGranularity(&object->min_granularity, properties,
                                                       CU_MULTICAST_GRANULARITY_MINIMUM);
    if (result == CUDA_SUCCESS)
        result = driver.cuMulticastGetGranularity(&object->recommended_granularity, properties,
                                                  CU_MULTICAST_GRANULARITY_RECOMMENDED);
    if (result != CUDA_SUCCESS)
        return result;
    object->memory.bytes = round_up(multicast->bytes, object->min_granularity);
    result = vmm_round_to_pages(multicast->device, &object->memory.bytes);
    properties->size =
        round_up(object->memory.bytes +
                     (multicast_takes_buffers(multicast) ? multicast->job->settings.nvls_bytes : 0),
                 object->recommended_granularity);
    return result;
}

static chorale_status prepare(struct multicast *multicast)
{
    chorale_status status = nvls_probe(multicast->device);
    if (status != CHORALE_OK)
        return status;
    if (multicast->shares_gpus)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "each rank needs a GPU of its own, but some share one");
    struct mc_object *object = multicast->state = malloc(sizeof *object);
    if (!object)
        return fail_memory("a multicast object");
    *object =
        (struct mc_object){.gpu = multicast->device->handle, .lock = PTHREAD_MUTEX_INITIALIZER};
    return driver_check(choose_sizes(multicast, object), "sizing a multicast object");
}

static chorale_status create(struct multicast *multicast)
{
    struct mc_object *object = multicast->state;
    if (multicast->rank != CREATOR)
        return CHORALE_OK;
    int fd = -1;
    CUresult result = driver.cuMulticastCreate(&object->handle, &object->properties);
    object->is_held = result == CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = driver.cuMemExportToShareableHandle(&fd, object->handle, VMM_HANDLE_TYPE, 0);
    chorale_status status = driver_check(result, "creating a multicast object");
    for (uint32_t rank = 0; rank < multicast->size && status == CHORALE_OK; rank++)
        if (rank != CREATOR)
            status = round_send(multicast->job, multicast_member(multicast, rank), fd, NULL, 0);
    fd_close(&fd);
    return status;
}

static chorale_status import(const struct multicast *multicast, struct mc_object *object)
{
    int fd = -1;
    chorale_status status =
        round_receive(multicast->job, multicast_member(multicast, CREATOR), &fd, NULL, 0);
    if (status == CHORALE_OK)
        status =
            driver_check(driver.cuMemImportFromShareableHandle(
                             &object->handle, driver_pointer((CUdeviceptr)fd), VMM_HANDLE_TYPE),
                         "importing the multicast object");
    object->is_held = status == CHORALE_OK;
    fd_close(&fd);
    return status;
}

/* Binding and mapping block until every GPU has been added, and no abort could end that wait. The
 * vote after this step proves that all have been. */
static chorale_status join(struct multicast *multicast)
{
    struct mc_object *object = multicast->state;
    chorale_status status = object->is_held ? CHORALE_OK : import(multicast, object);
    if (status != CHORALE_OK)
        return status;
    return driver_check(driver.cuMulticastAddDevice(object->handle, object->gpu),
                        "adding the GPU to the multicast object");
}

static chorale_status bind_memory(struct multicast *multicast)
{
    struct mc_object *object = multicast->state;
    struct gpu_buffer *memory = &object->memory;

    CUresult result = vmm_allocate(multicast->device, memory->bytes, &memory->base);
    if (result != CUDA_SUCCESS)
        return driver_fail(result, "allocating GPU memory for multicast");
    multicast->own = memory->base;
    multicast->gpu_bytes = memory->bytes;
    CUmemGenericAllocationHandle handle;
    result = driver.cuMemRetainAllocationHandle(&handle, memory->base);
    if (result == CUDA_SUCCESS) {
        result = driver.cuMulticastBindMem(object->handle, 0, handle, 0, memory->bytes, 0);
        driver.cuMemRelease(handle);
    }
    object->is_bound = result == CUDA_SUCCESS;
    return driver_check(result, "binding memory to the multicast object, which needs the fabric "
                                "manager");
}

static chorale_status map(struct multicast *multicast)
{
    struct mc_object *object = multicast->state;
    size_t bytes = object->properties.size;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, multicast->device->ordinal},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address;
    CUresult result =
        driver.cuMemAddressReserve(&address, bytes, object->recommended_granularity, 0, 0);
    if (result == CUDA_SUCCESS) {
        object->address = address;
        result = driver.cuMemMap(address, bytes, 0, object->handle, 0);
    }
    object->is_mapped = result == CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = driver.cuMemSetAccess(address, bytes, &access, 1);
    multicast->all = driver_pointer(object->address);
    return driver_check(result, "mapping the multicast object");
}

static chorale_status allocate_windows(struct multicast *multicast)
{
    const struct device *device = multicast->device;
    void *windows = NULL;
    chorale_status status = CHORALE_OK;
    if (multicast_takes_buffers(multicast))
        status = device->ops->allocate(device, MEMORY_LOCAL, WINDOWS_BYTES, &windows);
    multicast->windows = windows;
    return status;
}

/* Unbinding can fail once the memory is freed, so the memory is freed last. */
static void release(struct gpu_buffer buffer)
{
    struct mc_object *object = buffer.base;
    if (object->is_mapped)
        driver.cuMemUnmap(object->address, object->properties.size);
    if (object->address)
        driver.cuMemAddressFree(object->address, object->properties.size);
    bindings_clear(object);
    if (object->is_bound)
        driver.cuMulticastUnbind(object->handle, object->gpu, 0, object->memory.bytes);
    if (object->is_held)
        driver.cuMemRelease(object->handle);
    if (object->memory.base)
        vmm_release(object->memory);
    free(object);
}

static void nvls_close(struct multicast *multicast)
{

    const struct device *device = multicast->device;
    device->ops->release(device, MEMORY_LOCAL, WINDOWS_BYTES, multicast->windows);
    gpu_free_later(device, release, (struct gpu_buffer){.base = multicast->state});
}

static const struct multicast_ops nvls_ops = {
    (multicast_step *const[]){prepare, create, join, bind_memory, map, allocate_windows, NULL},
    nvls_close, bindings_add, bindings_remove};

#else

static chorale_status nvls_probe(const struct device *device)
{
    (void)device;
    return fail(CHORALE_ERR_UNAVAILABLE, "this library was built with a CUDA older than 12.2");
}

static chorale_status fail_unsupported(struct multicast *multicast)
{
    return nvls_probe(multicast->device);
}

static const struct multicast_ops nvls_ops = {
    .steps = (multicast_step *const[]){fail_unsupported, NULL}};

#endif

const struct transport nvls_transport = {.name = "nvls",
                                         .serves_gpu = true,
                                         .probe = nvls_probe,
                                         .multicast = &nvls_ops,
                                         .base_transport = &cuda_ipc_transport};
