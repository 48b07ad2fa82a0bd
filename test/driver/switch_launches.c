/* Runs the multicast kernels in the background, one after another on each GPU, with a host thread
 * for each block. Other kernels go to the mock driver, which does not run them. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "collectives/gpu/kernel/multicast.h"
#include "test/driver/switch.h"

#define MAX_BLOCKS 8

static char call_kernel, self_test_kernel; /* their addresses stand for them */

struct launch {
    struct queue *queue;
    int number;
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

static void *run_block(void *block)
{
    switch_run_block(block);
    return NULL;
}

static void *run_launch(void *argument)
{
    struct launch *launch = argument;
    struct switch_block blocks[MAX_BLOCKS];
    pthread_t threads[MAX_BLOCKS];
    await_launches(launch->queue, launch->number);
    for (uint32_t i = 0; i < launch->blocks; i++) {
        blocks[i] = (struct switch_block){launch->is_self_test, i, &launch->arguments};
        if (pthread_create(&threads[i], NULL, run_block, &blocks[i]))
            abort();
    }
    for (uint32_t i = 0; i < launch->blocks; i++)
        pthread_join(threads[i], NULL);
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
    if (strcmp(name, "chorale_multicast") == 0)
        *function = (CUfunction)&call_kernel;
    else if (strcmp(name, "chorale_multicast_self_test") == 0)
        *function = (CUfunction)&self_test_kernel;
    else
        return BELOW(cuModuleGetFunction)(function, module, name);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    *value = switch_has_old_kernels ? 80 : 90;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra)
{
    bool is_self_test = function == (CUfunction)&self_test_kernel;
    if (!is_self_test && function != (CUfunction)&call_kernel)
        return BELOW(cuLaunchKernelEx)(config, function, arguments, extra);
    MAY_FAIL();
    NEED_CONTEXT();
    size_t bytes = is_self_test ? sizeof(struct self_test_args) : sizeof(struct multicast_args);
    if (config->gridDimX > MAX_BLOCKS ||
        config->blockDimX != (is_self_test ? SELF_TEST_ROWS : MULTICAST_THREADS))
        return mock_error(__func__, "too many blocks, or blocks of the wrong size");
    CUresult result = mock_check_stream(__func__, config->hStream);
    if (result != CUDA_SUCCESS)
        return result;
    struct queue *queue = &queues[mock_current()->ordinal];
    queue->stream = config->hStream;
    queue->last =
        (struct launch){.queue = queue, .is_self_test = is_self_test, .blocks = config->gridDimX};
    memcpy(&queue->last.arguments, arguments[0], bytes);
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
