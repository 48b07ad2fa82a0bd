/* The CUDA side of queues.h. */
#include "lib/device/gpu.h"
#include "transports/channel/queues.h"
#include "transports/core/fifo.h"

#define STATUS_BYTES (sizeof(struct chorale_hub_status) + CHORALE_MAX_CHANNELS * sizeof(uint64_t))

static chorale_status open_view(struct gpu_queues *queues)
{
    const struct device *device = queues->device;
    struct chorale_hub *view = &queues->view;
    void *page = NULL;
    chorale_status status = device->ops->allocate(device, MEMORY_HOST, STATUS_BYTES, &page);
    if (status != CHORALE_OK)
        return status;
    view->status = page;
    queues->peer_states = (uint64_t *)(view->status + 1);
    view->fifo.abort = &view->status->has_failed;
    status = fifo_open(device, 0, &view->fifo);
    if (status == CHORALE_OK)
        status = device->ops->allocate(device, MEMORY_LOCAL, sizeof *view, &queues->view_on_gpu);
    return status == CHORALE_OK ? gpu_copy(device, view, sizeof *view, queues->view_on_gpu)
                                : status;
}

static chorale_status queues_open(const struct device *device, struct gpu_queues *queues)
{
    queues->device = device;
    CUresult result = CUDA_SUCCESS;
    struct gpu_scope scope = gpu_enter(device);
    for (size_t i = 0; i < CHORALE_COPY_QUEUES && result == CUDA_SUCCESS; i++)
        result = driver.cuStreamCreate(&queues->streams[i], CU_STREAM_NON_BLOCKING);
    gpu_leave(scope);
    return result == CUDA_SUCCESS ? open_view(queues) : driver_fail(result, "creating a stream");
}

static chorale_status start_copy(struct gpu_queues *queues, uint32_t queue, const void *from,
                                 size_t bytes, void *to)
{
    queues->busy_streams |= 1u << queue;
    struct gpu_scope scope = gpu_enter(queues->device);
    CUresult result =
        driver.cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, queues->streams[queue]);
    gpu_leave(scope);
    return driver_check(result, "starting a copy on a channel");
}

static CUresult drain_queues(struct gpu_queues *queues)
{
    CUresult first_failure = CUDA_SUCCESS;
    struct gpu_scope scope = gpu_enter(queues->device);
    for (; queues->busy_streams; queues->busy_streams &= queues->busy_streams - 1) {
        CUresult result =
            driver.cuStreamSynchronize(queues->streams[__builtin_ctz(queues->busy_streams)]);
        first_failure = first_failure == CUDA_SUCCESS ? result : first_failure;
    }
    gpu_leave(scope);
    return first_failure;
}

static chorale_status finish_copies(struct gpu_queues *queues)
{
    return driver_check(drain_queues(queues), "copying on a channel");
}

static void queues_close(struct gpu_queues *queues)
{
    const struct device *device = queues->device;
    drain_queues(queues);
    struct gpu_scope scope = gpu_enter(device);
    for (size_t i = 0; i < CHORALE_COPY_QUEUES && queues->streams[i]; i++)
        driver.cuStreamDestroy(queues->streams[i]);
    gpu_leave(scope);
    fifo_close(device, &queues->view.fifo);
    device->ops->release(device, MEMORY_LOCAL, sizeof queues->view, queues->view_on_gpu);
    device->ops->release(device, MEMORY_HOST, STATUS_BYTES, queues->view.status);
}

const struct gpu_queues_ops cuda_queues_ops = {queues_open, queues_close, start_copy,
                                               finish_copies};
