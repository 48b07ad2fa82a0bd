/* The queue of deferred frees and its threads, with the few driver calls that they make faked. */
#include <criterion/criterion.h>

#ifdef CHORALE_WITH_CUDA

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "lib/device/deferred_free.h"
#include "test/support/process.h"

enum { GPUS = 2, SEVERAL_POLLS_US = 100000 };

/* A fake GPU, whose address is also its context. */
static struct gpu {
    atomic_int references, frees_begun, frees_done;
    atomic_bool is_busy, stalls_frees;
} gpus[GPUS];

static CUresult retain(CUcontext *context, CUdevice handle)
{
    *context = (CUcontext)&gpus[handle];
    gpus[handle].references++;
    return CUDA_SUCCESS;
}

static CUresult release(CUdevice handle)
{
    gpus[handle].references--;
    return CUDA_SUCCESS;
}

static CUresult get_context(CUcontext *context)
{
    *context = NULL;
    return CUDA_SUCCESS;
}

static CUresult push_context(CUcontext context)
{
    (void)context;
    return CUDA_SUCCESS;
}

static CUresult exchange_mode(CUstreamCaptureMode *mode)
{
    *mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    return CUDA_SUCCESS;
}

static bool is_busy(CUcontext context)
{
    return ((struct gpu *)context)->is_busy;
}

static void fake_driver(void)
{
    driver.cuDevicePrimaryCtxRetain = retain;
    driver.cuDevicePrimaryCtxRelease = release;
    driver.cuCtxGetCurrent = driver.cuCtxPopCurrent = get_context;
    driver.cuCtxPushCurrent = push_context;
    driver.cuThreadExchangeStreamCaptureMode = exchange_mode;
    deferred_free_set_guard(is_busy);
}

TestSuite(deferred_free, .init = fake_driver, .timeout = 60);

static void free_buffer(struct gpu_buffer buffer)
{
    struct gpu *gpu = buffer.base;
    gpu->frees_begun++;
    while (gpu->stalls_frees)
        usleep(1000);
    gpu->frees_done++;
}

/* What aborting a communicator with one buffer does. */
static void abandon_device(int handle)
{
    struct device device = {
        .handle = handle, .context = (CUcontext)&gpus[handle], .phase = DEVICE_ABANDONED};
    gpu_free_later(&device, free_buffer, (struct gpu_buffer){.base = &gpus[handle]});
    gpu_free_deferred(&device);
}

static int count_free_threads(void)
{
    char names[1024];
    process_name_threads(names, sizeof names);
    int count = 0;
    for (const char *at = names; (at = strstr(at, "chorale-free")); at++)
        count++;
    return count;
}

#define AWAIT(condition) \
    do { \
        for (int ms = 0; ms < 10000 && !(condition); ms++) \
            usleep(1000); \
        cr_assert(condition); \
    } while (0)

Test(deferred_free, waits_for_kernels_and_launches_and_then_leaves_nothing)
{
    const struct device launcher = {.handle = 0};
    gpus[0].is_busy = true;
    abandon_device(0);
    usleep(SEVERAL_POLLS_US);
    deferred_free_pause(&launcher);
    gpus[0].is_busy = false;
    usleep(SEVERAL_POLLS_US);
    cr_assert_eq(gpus[0].frees_begun, 0);
    deferred_free_resume(&launcher);
    AWAIT(gpus[0].frees_done == 1 && !gpus[0].references && !count_free_threads());
}

Test(deferred_free, a_stalled_free_takes_one_thread_and_delays_no_other_gpu)
{
    gpus[0].stalls_frees = true;
    abandon_device(0);
    AWAIT(gpus[0].frees_begun == 1);
    for (int i = 0; i < 3; i++) {
        abandon_device(0);
        usleep(SEVERAL_POLLS_US);
        cr_assert_eq(count_free_threads(), 1);
    }
    abandon_device(1);
    AWAIT(gpus[1].frees_done == 1);
    gpus[0].stalls_frees = false;
    AWAIT(gpus[0].frees_done == 4 && !gpus[0].references && !count_free_threads());
}

#else

Test(deferred_free, needs_cuda)
{
    cr_skip_test("this build has no CUDA");
}

#endif
