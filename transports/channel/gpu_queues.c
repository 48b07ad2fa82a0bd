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
    for (size_t i = 0; i < CHORALE_COPY_QUEUES && result == CUDA_SUCCESS; i++) {
        result = driver.cuStreamCreate(&queues->streams[i], CU_STREAM_NON_BLOCKING);
        if (result == CUDA_SUCCESS)
            result = driver.cuEventCreate(&queues->events[i], CU_EVENT_DISABLE_TIMING);
    }
    gpu_leave(scope);
    return result == CUDA_SUCCESS ? open_view(queues) : driver_fail(result, "creating a stream");
}

static chorale_status start_copy(struct gpu_queues *queues, uint32_t queue, const void *from,
                                 size_t bytes, void *to)
{
    queues->busy_streams |= 1u << queue;
    queues->recorded_streams &= ~(1u << queue);
    struct gpu_scope scope = gpu_enter(queues->device);
    CUresult result =
        driver.cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, queues->streams[queue]);
    gpu_leave(scope);
    return driver_check(result, "starting a copy on a channel");
}

static CUresult poll_stream(struct gpu_queues *queues, uint32_t index)
{
    CUresult result = queues->recorded_streams >> index & 1
                          ? CUDA_SUCCESS
                          : driver.cuEventRecord(queues->events[index], queues->streams[index]);
    queues->recorded_streams |= 1u << index;
    return result == CUDA_SUCCESS ? driver.cuEventQuery(queues->events[index]) : result;
}

static chorale_status poll_copies(struct gpu_queues *queues)
{
    CUresult failure = CUDA_SUCCESS;
    struct gpu_scope scope = gpu_enter(queues->device);
    for (uint32_t i = 0; i < CHORALE_COPY_QUEUES; i++) {
        CUresult result = queues->busy_streams >> i & 1 ? poll_stream(queues, i) : CUDA_SUCCESS;
        if (result == CUDA_SUCCESS)
            queues->busy_streams &= ~(1u << i);
        else if (result != CUDA_ERROR_NOT_READY)
            failure = result;
    }
    gpu_leave(scope);
    if (failure != CUDA_SUCCESS)
        return driver_fail(failure, "copying on a channel");
    return queues->busy_streams ? CHORALE_IN_PROGRESS : CHORALE_OK;
}

static void queues_close(struct gpu_queues *queues)
{
    const struct device *device = queues->device;
    struct gpu_scope scope = gpu_enter(device);
    for (size_t i = 0; i < CHORALE_COPY_QUEUES && queues->streams[i]; i++) {
        if (queues->busy_streams >> i & 1)
            driver.cuStreamSynchronize(queues->streams[i]);
        driver.cuStreamDestroy(queues->streams[i]);
        if (queues->events[i])
            driver.cuEventDestroy(queues->events[i]);
    }
    gpu_leave(scope);
    fifo_close(device, &queues->view.fifo);
    device->ops->release(device, MEMORY_LOCAL, sizeof queues->view, queues->view_on_gpu);
    device->ops->release(device, MEMORY_HOST, STATUS_BYTES, queues->view.status);
}

const struct gpu_queues_ops cuda_queues_ops = {queues_open, queues_close, start_copy, poll_copies};
