/* Binding registered buffers to the multicast object. */
#include <stdlib.h>

#include "transports/nvls/nvls.h"

#ifdef DRIVER_HAS_MULTICAST

/* A binding holds a reference to its memory, because unbinding can fail once the memory
 * is freed. */
struct mc_binding {
    uint32_t key;
    CUmemGenericAllocationHandle memory;
    CUdeviceptr start;
    size_t memory_offset, offset, bytes;
    LIST_ENTRY(mc_binding) in_object;
};

/* Finds the whole granules around a range. */
static chorale_status find_granules(const struct mc_object *object, CUdeviceptr address,
                                    size_t bytes, struct mc_binding *binding)
{
    CUdeviceptr base = 0;
    size_t allocation_bytes = 0, granule = object->min_granularity;
    CUresult result = driver.cuMemGetAddressRange(&base, &allocation_bytes, address);
    if (result != CUDA_SUCCESS)
        return driver_fail(result, "finding its allocation");
    size_t end = round_up(address - base + bytes, granule);
    binding->memory_offset = (address - base) / granule * granule;
    binding->start = base + binding->memory_offset;
    binding->bytes = end - binding->memory_offset;
    if (end > allocation_bytes)
        return fail(CHORALE_ERR_UNAVAILABLE, "it is not within whole pages of one allocation");
    return driver_check(driver.cuMemRetainAllocationHandle(&binding->memory, driver_pointer(base)),
                        "it must come from chorale_mem_alloc or cuMemCreate");
}

static chorale_status bind_at_free_offset(struct mc_object *object, struct mc_binding *binding)
{
    struct mc_binding *other, *previous = NULL;
    binding->offset = object->memory.bytes;
    LIST_FOREACH (other, &object->bindings, in_object) {
        if (other->offset - binding->offset >= binding->bytes)
            break;
        binding->offset = other->offset + other->bytes;
        previous = other;
    }
    if (binding->bytes > object->properties.size - binding->offset)
        return fail(CHORALE_ERR_UNAVAILABLE, "CHORALE_NVLS_BYTES leaves no room for it");
    CUresult result = driver.cuMulticastBindMem(object->handle, binding->offset, binding->memory,
                                                binding->memory_offset, binding->bytes, 0);
    if (result != CUDA_SUCCESS)
        return fail(CHORALE_ERR_UNAVAILABLE, "the driver will not bind it (CUDA error %d)",
                    (int)result);
    if (previous)
        LIST_INSERT_AFTER(previous, binding, in_object);
    else
        LIST_INSERT_HEAD(&object->bindings, binding, in_object);
    return CHORALE_OK;
}

static chorale_status bind_range(struct mc_object *object, CUdeviceptr address, size_t bytes,
                                 struct mc_binding *binding)
{
    chorale_status status = find_granules(object, address, bytes, binding);
    if (status != CHORALE_OK)
        return status;
    status = bind_at_free_offset(object, binding);
    if (status != CHORALE_OK)
        driver.cuMemRelease(binding->memory);
    return status;
}

chorale_status bindings_add(struct multicast *multicast, uint32_t key, void *address, size_t bytes)
{
    struct mc_object *object = multicast->state;
    struct mc_binding *binding = calloc(1, sizeof *binding);
    if (!binding)
        return fail_memory("a binding");
    binding->key = key;
    struct gpu_scope scope = gpu_enter(multicast->device);
    pthread_mutex_lock(&object->lock);
    chorale_status status = bind_range(object, (CUdeviceptr)address, bytes, binding);
    uint64_t shift = binding->offset - binding->start;
    pthread_mutex_unlock(&object->lock);
    gpu_leave(scope);
    if (status == CHORALE_OK)
        return multicast_open_window(multicast, key, shift);
    free(binding);
    return status;
}

static void unbind(const struct mc_object *object, struct mc_binding *binding)
{
    driver.cuMulticastUnbind(object->handle, object->gpu, binding->offset, binding->bytes);
    driver.cuMemRelease(binding->memory);
    LIST_REMOVE(binding, in_object);
    free(binding);
}

void bindings_remove(struct multicast *multicast, uint32_t key)
{
    struct mc_object *object = multicast->state;
    struct gpu_scope scope = gpu_enter(multicast->device);
    pthread_mutex_lock(&object->lock);
    struct mc_binding *binding;
    LIST_FOREACH (binding, &object->bindings, in_object)
        if (binding->key == key)
            break;
    if (binding)
        multicast_close_window(multicast, key);
    /* After a failure the peers' kernels may still be using the binding, so it stays. */
    if (binding && fault_status(&multicast->job->fault) == CHORALE_OK)
        unbind(object, binding);
    pthread_mutex_unlock(&object->lock);
    gpu_leave(scope);
}

void bindings_clear(struct mc_object *object)
{
    for (struct mc_binding *binding = LIST_FIRST(&object->bindings), *next; binding;
         binding = next) {
        next = LIST_NEXT(binding, in_object);
        unbind(object, binding);
    }
}

#endif
