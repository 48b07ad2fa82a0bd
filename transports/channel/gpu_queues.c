#include "lib/device/gpu.h"
#include "transports/channel/queues.h"
#include "transports/core/fifo.h"

#define STATUS_BYTES (sizeof(struct chorale_hub_status) + CHORALE_MAX_CHANNELS * sizeof(uint64_t))

static chorale_status open_view(struct dock *dock)
{
    const struct device *device = dock->device;
    struct chorale_hub *view = &dock->view;
    void *page = NULL;
    chorale_status status = device->ops->allocate(device, MEMORY_HOST, STATUS_BYTES, &page);
    if (status != CHORALE_OK)
        return status;
    view->status = page;
    dock->peer_states = (uint64_t *)(view->status + 1);
    view->fifo.abort = &view->status->has_failed;
    status = fifo_open(device, 0, &view->fifo);
    if (status == CHORALE_OK)
        status = device->ops->allocate(device, MEMORY_LOCAL, sizeof *view, &dock->view_on_gpu);
    return status == CHORALE_OK ? gpu_copy(device, view, sizeof *view, dock->view_on_gpu) : status;
}

static chorale_status dock_open(const struct device *device, struct dock *dock)
{
    dock->device = device;
    CUresult result = CUDA_SUCCESS;
    struct gpu_scope visit = gpu_enter(device);
    for (size_t i = 0; i < CHORALE_COPY_QUEUES && result == CUDA_SUCCESS; i++)
        result = driver.cuStreamCreate(&dock->queues[i], CU_STREAM_NON_BLOCKING);
    gpu_leave(visit);
    return result == CUDA_SUCCESS ? open_view(dock) : driver_fail(result, "creating a stream");
}

static chorale_status start_copy(struct dock *dock, uint32_t queue, const void *from, size_t bytes,
                                 void *to)
{
    dock->busy_queues |= 1u << queue;
    struct gpu_scope visit = gpu_enter(dock->device);
    CUresult result =
        driver.cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, dock->queues[queue]);
    gpu_leave(visit);
    return driver_check(result, "starting a copy on a channel");
}

static CUresult drain_queues(struct dock *dock)
{
    CUresult first_failure = CUDA_SUCCESS;
    struct gpu_scope visit = gpu_enter(dock->device);
    for (; dock->busy_queues; dock->busy_queues &= dock->busy_queues - 1) {
        CUresult result =
            driver.cuStreamSynchronize(dock->queues[__builtin_ctz(dock->busy_queues)]);
        first_failure = first_failure == CUDA_SUCCESS ? result : first_failure;
    }
    gpu_leave(visit);
    return first_failure;
}

static chorale_status finish_copies(struct dock *dock)
{
    return driver_check(drain_queues(dock), "copying on a channel");
}

static void dock_close(struct dock *dock)
{
    const struct device *device = dock->device;
    drain_queues(dock);
    struct gpu_scope visit = gpu_enter(device);
    for (size_t i = 0; i < CHORALE_COPY_QUEUES && dock->queues[i]; i++)
        driver.cuStreamDestroy(dock->queues[i]);
    gpu_leave(visit);
    fifo_close(device, &dock->view.fifo);
    device->ops->release(device, MEMORY_LOCAL, sizeof dock->view, dock->view_on_gpu);
    device->ops->release(device, MEMORY_HOST, STATUS_BYTES, dock->view.status);
}

const struct dock_ops cuda_dock_ops = {dock_open, dock_close, start_copy, finish_copies};
