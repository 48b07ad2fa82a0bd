#include "perf/sweep/gpu.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "perf/sweep/device.h"
#include "perf/sweep/job.h"

static void require(cudaError_t error, const char *action)
{
    if (error != cudaSuccess)
        job_die("%s: %s", action, cudaGetErrorString(error));
}

static _Thread_local const struct local_rank *current;

static void gpu_select(int local)
{
    if (!current || current->ordinal != local_ranks[local].ordinal)
        require(cudaSetDevice(local_ranks[local].ordinal), "selecting the GPU");
    current = &local_ranks[local];
}

static void *allocated(cudaError_t error, void *memory)
{
    if (error == cudaErrorMemoryAllocation)
        return NULL;
    require(error, "allocating memory");
    return memory;
}

static void *gpu_allocate(size_t bytes)
{
    void *memory = NULL;
    cudaError_t error = cudaMalloc(&memory, bytes);
    return allocated(error, memory);
}

static void *gpu_allocate_pinned(size_t bytes)
{
    void *memory = NULL;
    cudaError_t error = cudaMallocHost(&memory, bytes);
    return allocated(error, memory);
}

static void gpu_release(void *memory)
{
    require(cudaFree(memory), "freeing GPU memory");
}

static void gpu_release_pinned(void *memory)
{
    require(cudaFreeHost(memory), "freeing pinned memory");
}

static void gpu_copy(void *to, const void *from, size_t bytes)
{
    if (bytes)
        require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, current->stream), "copying");
}

static void gpu_set(void *to, int byte, size_t bytes)
{
    if (bytes)
        require(cudaMemsetAsync(to, byte, bytes, current->stream), "filling GPU memory");
}

static bool gpu_is_idle(void)
{
    cudaError_t state = cudaStreamQuery(current->stream);
    if (state == cudaErrorNotReady)
        return false;
    require(state, "running on the GPU");
    return true;
}

static void gpu_sync(void)
{
    require(cudaStreamSynchronize(current->stream), "running on the GPU");
}

static void gpu_capture_begin(void)
{
    /* Thread-local, so that a library's own threads may go on calling CUDA. */
    require(cudaStreamBeginCapture(current->stream, cudaStreamCaptureModeThreadLocal),
            "starting a graph capture");
}

static device_graph gpu_capture_end(void)
{
    cudaGraph_t captured = NULL;
    cudaGraphExec_t graph = NULL;
    require(cudaStreamEndCapture(current->stream, &captured), "ending a graph capture");
    require(cudaGraphInstantiateWithFlags(&graph, captured, 0), "instantiating a graph");
    require(cudaGraphDestroy(captured), "destroying a graph");
    return graph;
}

static void gpu_replay(device_graph graph)
{
    require(cudaGraphLaunch(graph, current->stream), "launching a graph");
}

static void gpu_release_graph(device_graph graph)
{
    require(cudaGraphExecDestroy(graph), "destroying a graph");
}

/* Launched through the driver, as the library's kernels are: the runtime would add its own time. */
static CUfunction empty_kernels[MAX_LOCAL_RANKS];
static __typeof__(cuLaunchKernel) *launch_kernel;

static void *driver_function(const char *name)
{
    void *function = NULL;
    require(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableLegacyStream, NULL),
            name);
    if (!function)
        job_die("the CUDA driver has no %s", name);
    return function;
}

static bool gpu_load_empty_kernel(void)
{
    static const char ptx[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                              ".visible .entry empty()\n{\nret;\n}\n";
    __typeof__(cuModuleLoadData) *load = driver_function("cuModuleLoadData");
    __typeof__(cuModuleGetFunction) *find = driver_function("cuModuleGetFunction");
    launch_kernel = driver_function("cuLaunchKernel");
    CUmodule module;
    return load(&module, ptx) == CUDA_SUCCESS &&
           find(&empty_kernels[current - local_ranks], module, "empty") == CUDA_SUCCESS;
}

static void gpu_launch_empty_kernel(void)
{
    CUresult result = launch_kernel(empty_kernels[current - local_ranks], 1, 1, 1, 1, 1, 1, 0,
                                    current->stream, NULL, NULL);
    if (result != CUDA_SUCCESS)
        job_die("launching an empty kernel: CUDA error %d", (int)result);
}

int gpu_count(const char **why)
{
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    *why = error == cudaSuccess ? "none is visible" : cudaGetErrorString(error);
    if (error == cudaSuccess)
        return count;
    if (error == cudaErrorNoDevice || error == cudaErrorStubLibrary)
        return 0;

    /* The runtime gives one error for a driver that is too old and for none at all. */
    int driver_version = 0;
    cudaDriverGetVersion(&driver_version);
    if (error == cudaErrorInsufficientDriver && driver_version == 0) {
        *why = "there is no CUDA driver";
        return 0;
    }
    return GPU_DRIVER_BROKEN;
}

void gpu_open(int ordinal, int local)
{
    struct cudaDeviceProp gpu;
    require(cudaSetDevice(ordinal), "selecting the GPU");
    require(cudaGetDeviceProperties(&gpu, ordinal), "querying the GPU");
    device = (struct device){
        .select = gpu_select,
        .allocate = gpu_allocate,
        .release = gpu_release,
        .allocate_pinned = gpu_allocate_pinned,
        .release_pinned = gpu_release_pinned,
        .copy = gpu_copy,
        .set = gpu_set,
        .is_idle = gpu_is_idle,
        .sync = gpu_sync,
        .capture_begin = gpu_capture_begin,
        .capture_end = gpu_capture_end,
        .replay = gpu_replay,
        .release_graph = gpu_release_graph,
        .load_empty_kernel = gpu_load_empty_kernel,
        .launch_empty_kernel = gpu_launch_empty_kernel,
    };
    struct local_rank *rank = &local_ranks[local];
    *rank = (struct local_rank){.ordinal = ordinal, .arch = 10 * gpu.major + gpu.minor};
    current = rank;
    snprintf(rank->name, sizeof rank->name, "%d [%04x:%02x:%02x] %.80s", ordinal, gpu.pciDomainID,
             gpu.pciBusID, gpu.pciDeviceID, gpu.name);
    require(cudaStreamCreateWithFlags(&rank->stream, cudaStreamNonBlocking), "creating a stream");
}
