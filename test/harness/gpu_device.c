#include "test/harness/gpu_device.h"

#include "test/harness/check.h"
#include "test/harness/device.h"

bool expect_cuda(cudaError_t error, const char *what)
{
    return expect(error == cudaSuccess, "%s: %s", what, cudaGetErrorString(error));
}

static const char *gpu_open(int rank)
{
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaSuccess) {
        gpu_device.ordinal = count ? rank % count : 0;
        error = cudaSetDevice(gpu_device.ordinal);
    }
    /* Non-blocking, so that the NULL stream cannot supply an order that the library must. */
    for (int i = 0; i < STREAMS - 1 && error == cudaSuccess; i++)
        error = cudaStreamCreateWithFlags(&gpu_device.streams[i], cudaStreamNonBlocking);
    return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}

static size_t gpu_free_bytes(void)
{
    size_t free_bytes = 0, total_bytes = 0;
    EXPECT_CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

static void *gpu_allocate(size_t bytes)
{
    void *memory = NULL;
    cudaError_t error = cudaMalloc(&memory, bytes);
    if (error != cudaSuccess)
        die("allocating %zu bytes on the GPU: %s", bytes, cudaGetErrorString(error));
    return memory;
}

static void gpu_release(void *memory, size_t bytes)
{
    (void)bytes;
    EXPECT_CUDA(cudaFree(memory));
}

static void gpu_copy(void *to, const void *from, size_t bytes, chorale_stream stream)
{
    EXPECT_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

static void gpu_copy_now(void *to, const void *from, size_t bytes)
{
    gpu_copy(to, from, bytes, gpu_device.streams[0]);
    EXPECT_CUDA(cudaStreamSynchronize(gpu_device.streams[0]));
}

static bool gpu_streams_are_idle(void)
{
    for (int i = 0; i < STREAMS; i++) {
        cudaError_t state = cudaStreamQuery(gpu_device.streams[i]);
        if (state == cudaErrorNotReady)
            return false;
        expect_cuda(state, "work on a stream");
    }
    return true;
}

struct device gpu_device = {
    .memory_kind = CHORALE_MEM_DEVICE,
    .open = gpu_open,
    .free_bytes = gpu_free_bytes,
    .allocate = gpu_allocate,
    .release = gpu_release,
    .copy = gpu_copy,
    .copy_now = gpu_copy_now,
    .streams_are_idle = gpu_streams_are_idle,
};
