/* Runs the multicast kernels on the emulator, in the background and one after another on each GPU.
 * Other kernels go to the mock driver, which does not run them. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "collectives/gpu/kernel/multicast.h"
#include "test/driver/switch.h"
#include "test/kernels/emulator.h"

/* A launch sleeps so that those of other GPUs get the emulator. */
#define STEPS_PER_SLEEP 16

struct launch {
    struct queue *queue;
    int number;
    const struct host_kernel *kernel;
    bool is_self_test;
    uint32_t blocks;
    union {
        struct multicast_args call;
        struct self_test_args self_test;
    } arguments;
};

static struct queue {
    atomic_int launched, finished, calls;
    _Atomic(CUstream) stream; /* of the last launch */
    struct launch last;
} queues[MOCK_GPUS];

bool switch_has_old_kernels;

static void await_launches(const struct queue *queue, int count)
{
    while (queue->finished < count)
        usleep(100);
}

static void *run_launch(void *argument)
{
    struct launch *launch = argument;
    struct grid *grid =
        grid_create(launch->kernel, launch->blocks,
                    launch->is_self_test ? SELF_TEST_ROWS : SWITCH_MULTICAST_THREADS,
                    (void *[]){&launch->arguments});
    await_launches(launch->queue, launch->number);
    for (int steps = 1; !grid_step(grid, false); steps++)
        if (steps % STEPS_PER_SLEEP == 0)
            usleep(10);
    grid_destroy(grid);
    launch->queue->finished++;
    free(launch);
    return NULL;
}

static void launch_last(struct queue *queue)
{
    pthread_t thread;
    struct launch *launch = malloc(sizeof *launch);
    if (!launch)
        abort();
    *launch = queue->last;
    launch->number = queue->launched++;
    queue->calls += !launch->is_self_test;
    if (pthread_create(&thread, NULL, run_launch, launch))
        abort();
    pthread_detach(thread);
}

int switch_launches(int ordinal)
{
    return queues[ordinal].calls;
}

void switch_replay(int ordinal)
{
    launch_last(&queues[ordinal]);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    MAY_FAIL();
    return BELOW(cuModuleLoadData)(module, image);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    MAY_FAIL();
    *function = (CUfunction)host_kernel_find(name);
    return *function ? CUDA_SUCCESS : BELOW(cuModuleGetFunction)(function, module, name);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    *value = switch_has_old_kernels ? 80 : 90;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra)
{
    const struct host_kernel *kernel = host_kernel_of(function);
    if (!kernel)
        return BELOW(cuLaunchKernelEx)(config, function, arguments, extra);
    MAY_FAIL();
    NEED_CONTEXT();
    bool is_self_test = kernel == host_kernel_find("chorale_multicast_self_test");
    if (!config->gridDimX ||
        config->blockDimX != (is_self_test ? SELF_TEST_ROWS : MULTICAST_THREADS))
        return mock_error(__func__, "no blocks, or blocks of the wrong size");
    CUresult result = mock_check_stream(__func__, config->hStream);
    if (result != CUDA_SUCCESS)
        return result;
    struct queue *queue = &queues[mock_current()->ordinal];
    queue->stream = config->hStream;
    queue->last = (struct launch){
        .queue = queue, .kernel = kernel, .is_self_test = is_self_test, .blocks = config->gridDimX};
    memcpy(&queue->last.arguments, arguments[0], kernel->argument_bytes[0]);
    launch_last(queue);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    NEED_CONTEXT();
    const struct queue *queue = &queues[mock_current()->ordinal];
    await_launches(queue, queue->launched);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    NEED_CONTEXT();
    if (stream == queues[mock_current()->ordinal].stream)
        cuCtxSynchronize();
    MAY_FAIL();
    return BELOW(cuStreamSynchronize)(stream);
}

CUresult cuEventQuery(CUevent event)
{
    NEED_CONTEXT();
    const struct queue *queue = &queues[mock_current()->ordinal];
    return queue->finished == queue->launched ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
