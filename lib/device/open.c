#include "lib/device/open.h"

#include <string.h>
#include <unistd.h>

#include "lib/device/exit_guard.h"
#include "lib/device/gpu_memory.h"
#include "lib/host.h"
#include "lib/status.h"

#ifdef CHORALE_WITH_CUDA
#include "lib/device/gpu.h"
#else
const struct gpu_memory_ops *gpu_memory_if_used(void)
{
    return NULL;
}
#endif

static chorale_status host_allocate(const struct device *device, enum memory_kind kind,
                                    size_t bytes, void **out)
{
    (void)device, (void)kind;
    return host_map(bytes, out);
}

static void host_release(const struct device *device, enum memory_kind kind, size_t bytes,
                         void *memory)
{
    (void)device, (void)kind;
    host_unmap(memory, bytes);
}

static chorale_status host_copy(const struct device *device, const void *from, size_t bytes,
                                void *to)
{
    (void)device;
    memcpy(to, from, bytes);
    return CHORALE_OK;
}

static const struct device_ops host_ops = {
    .allocate = host_allocate, .release = host_release, .copy = host_copy};

chorale_status device_count_gpus(int *count)
{
    *count = 0;
#ifdef CHORALE_WITH_CUDA
    return gpu_count(count);
#else
    return fail(CHORALE_ERR_UNAVAILABLE, "this library was built without CUDA");
#endif
}

chorale_status device_describe(int ordinal, chorale_device_info *info)
{
#ifdef CHORALE_WITH_CUDA
    if (ordinal != CHORALE_DEVICE_HOST)
        return gpu_describe(ordinal, info);
#endif
    *info = (chorale_device_info){.memory_bytes = (size_t)sysconf(_SC_PHYS_PAGES) *
                                                  (size_t)sysconf(_SC_PAGESIZE),
                                  .device = ordinal,
                                  .processors = (int)sysconf(_SC_NPROCESSORS_ONLN),
                                  .name = "host"};
    return CHORALE_OK;
}

int device_of_this_thread(void)
{
#ifdef CHORALE_WITH_CUDA
    if (driver_is_in_use())
        return gpu_current_or(CHORALE_DEVICE_AUTO);
#endif
    return CHORALE_DEVICE_AUTO;
}

chorale_status device_open(int wanted, int node_rank, struct device *device)
{
    *device = (struct device){
        .ops = &host_ops, .ordinal = CHORALE_DEVICE_HOST, .node_rank = node_rank, .name = "host"};
    if (wanted == CHORALE_DEVICE_HOST)
        return CHORALE_OK;
    int count;
    chorale_status status = device_count_gpus(&count);
    if (status == CHORALE_ERR_UNAVAILABLE && wanted == CHORALE_DEVICE_AUTO)
        return CHORALE_OK;
    if (status == CHORALE_ERR_UNAVAILABLE)
        return fail(status, "config.device is %d, but %s", wanted, chorale_last_error());
    if (status != CHORALE_OK)
        return status;
    if (wanted >= count)
        return fail(CHORALE_ERR_UNAVAILABLE, "config.device is %d, but the last visible GPU is %d",
                    wanted, count - 1);
#ifdef CHORALE_WITH_CUDA
    if (wanted == CHORALE_DEVICE_AUTO)
        wanted = gpu_current_or(node_rank % count);
    exit_guard_install();
    status = gpu_open(wanted, device);
    device->node_rank = node_rank;
#endif
    return status;
}
