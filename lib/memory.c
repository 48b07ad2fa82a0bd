#include "lib/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/gpu_memory.h"
#include "lib/host.h"
#include "lib/status.h"

#define ALIGNMENT 256

/* Smaller allocations are not worth a descriptor or a GPU's page: calls on them are staged. */
#define LEAST_MAPPED_BYTES (64 * KIB)

/* CUDA reserves addresses in at least such units, so none is shared with host memory. */
#define REGION_BYTES (2 * MIB)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;

chorale_status memory_locate(const void *address, struct whereabouts *whereabouts)
{
    *whereabouts = (struct whereabouts){CHORALE_MEM_HOST, CHORALE_DEVICE_HOST};
    const struct gpu_memory_ops *gpu = gpu_memory_if_used();
    return gpu ? gpu->locate(address, whereabouts) : CHORALE_OK;
}

static chorale_status map_host(struct allocation *allocation)
{
    allocation->bytes = round_up(allocation->bytes, (size_t)sysconf(_SC_PAGESIZE));
    /* A shared mapping is granted however large it is, so a private one asks first. */
    int protection = PROT_READ | PROT_WRITE;
    void *base = mmap(NULL, allocation->bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return fail_errno("allocating %zu bytes", allocation->bytes);
    allocation->base = base;
    /* Without a descriptor the memory still works, through staging. So it leaves half of them to
     * those who cannot do without. */
    if (host_create_shared(allocation->bytes, &allocation->fd) == CHORALE_OK &&
        allocation->fd >= sysconf(_SC_OPEN_MAX) / 2)
        fd_close(&allocation->fd);
    if (allocation->fd >= 0 && mmap(base, allocation->bytes, protection, MAP_SHARED | MAP_FIXED,
                                    allocation->fd, 0) == MAP_FAILED)
        return fail_errno("mapping %zu bytes", allocation->bytes);
    return CHORALE_OK;
}

static chorale_status allocate_host(struct allocation *allocation)
{
    if (allocation->is_mapped)
        return map_host(allocation);
    allocation->bytes = round_up(allocation->bytes, ALIGNMENT);
    allocation->base = aligned_alloc(ALIGNMENT, allocation->bytes);
    if (!allocation->base)
        return fail_memory("the allocation");
    memset(allocation->base, 0, allocation->bytes);
    return CHORALE_OK;
}

static chorale_status allocate_with_gpu(int wanted, struct allocation *allocation)
{
    int count;
    chorale_status status = device_count_gpus(&count);
    if (status != CHORALE_OK)
        return fail(status, "%s memory needs a GPU, but %s",
                    chorale_mem_kind_name(allocation->kind), chorale_last_error());
    if (wanted >= count)
        return fail(CHORALE_ERR_UNAVAILABLE, "device is %d, but the last visible GPU is %d", wanted,
                    count - 1);
    status = device_open(wanted, 0, &allocation->device);
    return status == CHORALE_OK ? gpu_memory_if_used()->allocate(allocation) : status;
}

chorale_status memory_allocate(chorale_mem_kind kind, int device, size_t bytes, void **out)
{
    struct allocation *allocation = malloc(sizeof *allocation);
    if (!allocation)
        return fail_memory("the allocation");
    *allocation = (struct allocation){.bytes = bytes,
                                      .kind = kind,
                                      .is_mapped = bytes >= LEAST_MAPPED_BYTES,
                                      .fd = -1,
                                      .device.ordinal = CHORALE_DEVICE_HOST};
    chorale_status status = kind == CHORALE_MEM_HOST ? allocate_host(allocation)
                                                     : allocate_with_gpu(device, allocation);
    if (status != CHORALE_OK) {
        memory_release(allocation);
        return status;
    }
    *out = allocation->base;
    pthread_mutex_lock(&lock);
    allocation->next = allocations;
    allocations = allocation;
    pthread_mutex_unlock(&lock);
    return CHORALE_OK;
}

struct allocation *memory_unlist(void *base)
{
    pthread_mutex_lock(&lock);
    struct allocation **link = &allocations;
    while (*link && (*link)->base != base)
        link = &(*link)->next;
    struct allocation *allocation = *link;
    if (allocation)
        *link = allocation->next;
    pthread_mutex_unlock(&lock);
    return allocation;
}

void memory_release(struct allocation *allocation)
{
    if (allocation->base && allocation->kind != CHORALE_MEM_HOST)
        gpu_memory_if_used()->release(allocation);
    else if (allocation->base && allocation->is_mapped)
        munmap(allocation->base, allocation->bytes);
    else
        free(allocation->base);
    fd_close(&allocation->fd);
    device_close(&allocation->device);
    free(allocation);
}

bool memory_find(const void *address, size_t bytes, struct allocation *allocation)
{
    pthread_mutex_lock(&lock);
    const struct allocation *found = allocations;
    while (found && !range_holds((uintptr_t)found->base, found->bytes, (uintptr_t)address, bytes))
        found = found->next;
    if (found)
        *allocation = *found;
    pthread_mutex_unlock(&lock);
    return found;
}

chorale_status memory_copy(void *to, const void *from, size_t bytes, chorale_stream stream)
{
    const struct gpu_memory_ops *gpu = gpu_memory_if_used();
    if (stream && !gpu)
        return fail(CHORALE_ERR_ARGUMENT, "stream is not NULL, but this process has no GPU");
    struct whereabouts found = {CHORALE_MEM_HOST, CHORALE_DEVICE_HOST};
    chorale_status status = gpu && !stream ? gpu->locate(to, &found) : CHORALE_OK;
    if (gpu && !stream && status == CHORALE_OK && found.kind == CHORALE_MEM_HOST)
        status = gpu->locate(from, &found);
    if (status != CHORALE_OK)
        return status;
    if (stream || found.kind != CHORALE_MEM_HOST)
        return gpu->copy(to, from, bytes, stream, found.device);
    memcpy(to, from, bytes);
    return CHORALE_OK;
}

static chorale_status check_for_host(const void *address, struct host_pages *pages)
{
    uintptr_t region = (uintptr_t)address / REGION_BYTES + 1;
    uintptr_t *known = &pages->known[region % LENGTH(pages->known)];
    if (*known == region)
        return CHORALE_OK;
    struct whereabouts found = {.kind = CHORALE_MEM_MANAGED};
    if (!host_can_read(address))
        memory_locate(address, &found);
    if (found.kind == CHORALE_MEM_DEVICE)
        return fail(CHORALE_ERR_ARGUMENT, "device memory of GPU %d, which a CPU rank cannot use",
                    found.device);
    if (found.kind == CHORALE_MEM_HOST)
        return fail(CHORALE_ERR_ARGUMENT, "not memory that this process can read");
    *known = region;
    return CHORALE_OK;
}

chorale_status memory_check(const struct device *device, const void *address, chorale_stream stream,
                            struct host_pages *pages)
{
    return device_is_gpu(device) ? gpu_memory_if_used()->check(device, address, stream)
                                 : check_for_host(address, pages);
}
