#include <stdlib.h>

#include "transports/nvls/nvls.h"

#ifdef DRIVER_HAS_MULTICAST

/* It holds the memory, because unbinding can fail once that is gone. */
struct berth {
    uint32_t key;
    CUmemGenericAllocationHandle memory;
    CUdeviceptr start;
    size_t memory_offset, offset, bytes;
    struct berth *next;
};

/* Finds the whole granules around a range. */
static chorale_status measure(const struct object *object, CUdeviceptr address, size_t bytes,
                              struct berth *berth)
{
    CUdeviceptr base = 0;
    size_t allocation_bytes = 0, granule = object->least_bytes;
    CUresult result = driver.cuMemGetAddressRange(&base, &allocation_bytes, address);
    if (result != CUDA_SUCCESS)
        return driver_fail(result, "finding its allocation");
    size_t end = round_up(address - base + bytes, granule);
    berth->memory_offset = (address - base) / granule * granule;
    berth->start = base + berth->memory_offset;
    berth->bytes = end - berth->memory_offset;
    if (end > allocation_bytes)
        return fail(CHORALE_ERR_UNAVAILABLE, "it is not within whole pages of one allocation");
    return driver_check(driver.cuMemRetainAllocationHandle(&berth->memory, driver_pointer(base)),
                        "it must come from chorale_mem_alloc or cuMemCreate");
}

static chorale_status occupy(struct object *object, struct berth *berth)
{
    struct berth **link = &object->berths;
    berth->offset = object->memory.bytes;
    for (; *link && (*link)->offset - berth->offset < berth->bytes; link = &(*link)->next)
        berth->offset = (*link)->offset + (*link)->bytes;
    if (berth->bytes > object->properties.size - berth->offset)
        return fail(CHORALE_ERR_UNAVAILABLE, "CHORALE_NVLS_BYTES leaves no room for it");
    CUresult result = driver.cuMulticastBindMem(object->handle, berth->offset, berth->memory,
                                                berth->memory_offset, berth->bytes, 0);
    if (result != CUDA_SUCCESS)
        return fail(CHORALE_ERR_UNAVAILABLE, "the driver will not bind it (CUDA error %d)",
                    (int)result);
    berth->next = *link;
    *link = berth;
    return CHORALE_OK;
}

static chorale_status admit_visiting(struct object *object, CUdeviceptr address, size_t bytes,
                                     struct berth *berth)
{
    chorale_status status = measure(object, address, bytes, berth);
    if (status != CHORALE_OK)
        return status;
    status = occupy(object, berth);
    if (status != CHORALE_OK)
        driver.cuMemRelease(berth->memory);
    return status;
}

chorale_status room_admit(struct multicast *multicast, uint32_t key, void *address, size_t bytes)
{
    struct object *object = multicast->state;
    struct berth *berth = calloc(1, sizeof *berth);
    if (!berth)
        return fail_memory("a binding");
    berth->key = key;
    struct gpu_scope visit = gpu_enter(multicast->device);
    pthread_mutex_lock(&object->lock);
    chorale_status status = admit_visiting(object, (CUdeviceptr)address, bytes, berth);
    uint64_t shift = berth->offset - berth->start;
    pthread_mutex_unlock(&object->lock);
    gpu_leave(visit);
    if (status == CHORALE_OK)
        return multicast_open_window(multicast, key, shift);
    free(berth);
    return status;
}

static void vacate(const struct object *object, struct berth **link)
{
    struct berth *berth = *link;
    driver.cuMulticastUnbind(object->handle, object->gpu, berth->offset, berth->bytes);
    driver.cuMemRelease(berth->memory);
    *link = berth->next;
    free(berth);
}

void room_evict(struct multicast *multicast, uint32_t key)
{
    struct object *object = multicast->state;
    struct gpu_scope visit = gpu_enter(multicast->device);
    pthread_mutex_lock(&object->lock);
    struct berth **link = &object->berths;
    while (*link && (*link)->key != key)
        link = &(*link)->next;
    if (*link)
        multicast_close_window(multicast, key);
    /* The peers' kernels of a failed call may still be using it. */
    if (*link && fault_status(&multicast->job->fault) == CHORALE_OK)
        vacate(object, link);
    pthread_mutex_unlock(&object->lock);
    gpu_leave(visit);
}

void room_clear(struct object *object)
{
    while (object->berths)
        vacate(object, &object->berths);
}

#endif
