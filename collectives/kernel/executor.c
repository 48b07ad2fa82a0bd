/* The kernel executor: its resources, and the order of its launches across streams. */
#include "collectives/kernel/executor.h"

#include <stdlib.h>

#include "bootstrap/control.h"
#include "collectives/exec/blame.h"
#include "collectives/kernel/launch.h"
#include "collectives/kernel/watchdog.h"
#include "lib/gpu_debris.h"

/* Flags wrap and halves are scrubbed within every communicator's first calls, instead of only after
 * hours in which no test would see it. */
#define FIRST_PACKET_CALL (UINT32_MAX - 15)

/* Launches that must run in the order made: the eager ones, or those of one capture. */
struct chain {
    CUevent event; /* follows the latest */
    bool has_begun;
    unsigned long long capture_id, stream_id;
};

struct gpu {
    struct launcher launcher;
    struct watchdog watchdog;
    void *memory; /* the workers' states, the links, the tallies and the seats */
    size_t memory_bytes;

    struct chain eager, captured;
    CUevent junction; /* joins the streams of a batch's transfers */
    struct gpu *next;
};

/* Those of the whole process that are built. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct gpu *all_gpus;

static chorale_status start_workers(const struct launcher *launcher)
{
    const struct workshop *shop = launcher->shop;
    struct worker_state *states = calloc(shop->layout.workers, sizeof *states);
    if (!states)
        return fail_memory("the workers' states");
    for (uint32_t i = 0; i < shop->layout.workers; i++)
        states[i] = (struct worker_state){shop->layout.first_count, FIRST_PACKET_CALL, false};
    chorale_status status = gpu_copy(&shop->device, states, shop->layout.workers * sizeof *states,
                                     launcher->home.workers);
    free(states);
    return status;
}

static chorale_status allocate_state(struct gpu *gpu)
{
    struct launcher *launcher = &gpu->launcher;
    const struct device *device = &launcher->shop->device;
    const struct roster *roster = &launcher->shop->planner.roster;
    uint32_t workers = launcher->shop->layout.workers;
    size_t seats_bytes =
        roster->seats ? (size_t)roster->rows * roster->row_seats * sizeof *roster->seats : 0;
    gpu->memory_bytes = workers * sizeof(struct worker_state) +
                        roster->entry_count * sizeof(struct chorale_link) + sizeof(struct tallies) +
                        seats_bytes;
    void *watch = NULL;
    chorale_status status =
        device->ops->allocate(device, MEMORY_HOST, sizeof(struct watch), &watch);
    gpu->watchdog = (struct watchdog){
        .job = &launcher->shop->job, .watch = watch, .may_use_mps = device->may_use_mps};
    if (status == CHORALE_OK)
        status = device->ops->allocate(device, MEMORY_LOCAL, gpu->memory_bytes, &gpu->memory);
    if (status != CHORALE_OK)
        return status;
    launcher->home = (struct kernel_home){.watch = watch, .workers = gpu->memory};
    launcher->links = (struct chorale_link *)(launcher->home.workers + workers);
    launcher->home.tallies = (struct tallies *)(launcher->links + roster->entry_count);
    launcher->seats = (uint32_t *)(launcher->home.tallies + 1);
    launcher->fifo.abort = &launcher->home.watch->released;
    if (seats_bytes)
        status = gpu_copy(device, roster->seats, seats_bytes, launcher->seats);
    return status == CHORALE_OK ? start_workers(launcher) : status;
}

static chorale_status build(struct gpu *gpu)
{
    struct workshop *shop = gpu->launcher.shop;
    CUresult result = driver.cuEventCreate(&gpu->eager.event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS)
        result = driver.cuEventCreate(&gpu->captured.event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS)
        result = driver.cuEventCreate(&gpu->junction, CU_EVENT_DISABLE_TIMING);
    chorale_status status = driver_check(result, "creating an event");
    if (status == CHORALE_OK)
        status = kernels_load(&shop->device, &gpu->launcher.kernels);
    if (status == CHORALE_OK)
        status = allocate_state(gpu);
    if (status == CHORALE_OK)
        status = launcher_upload_links(&gpu->launcher);
    if (status == CHORALE_OK && shop->links.network)
        status =
            network_open_fifo(shop->links.network, shop->layout.first_count, &gpu->launcher.fifo);
    if (status != CHORALE_OK)
        return status;
    control_set_tick(shop->job.control, watchdog_tick, &gpu->watchdog);
    blame_begin(&shop->job, &gpu->watchdog.watch->journal);
    pthread_mutex_lock(&list_lock);
    gpu->next = all_gpus;
    all_gpus = gpu;
    pthread_mutex_unlock(&list_lock);
    return CHORALE_OK;
}

static chorale_status kernel_open(struct workshop *shop, void **state)
{
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return fail_memory("the kernel executor");
    gpu->launcher.shop = shop;
    *state = gpu;
    struct gpu_visit visit = gpu_enter(&shop->device);
    chorale_status status = build(gpu);
    gpu_leave(visit);
    return status;
}

/* Gives 0 unless the stream is being captured. */
static CUresult get_capture_id(CUstream stream, unsigned long long *capture_id)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
#if CUDA_VERSION >= 13000
    CUresult result = driver.cuStreamGetCaptureInfo(stream, &capture, &id, NULL, NULL, NULL, NULL);
#else
    CUresult result = driver.cuStreamGetCaptureInfo(stream, &capture, &id, NULL, NULL, NULL);
#endif
    *capture_id = capture == CU_STREAM_CAPTURE_STATUS_NONE ? 0 : id + 1;
    return result;
}

/* Puts the next launch on `stream` behind the latest of its chain. */
static chorale_status begin_launch(struct gpu *gpu, CUstream stream, struct chain **out)
{
    unsigned long long capture_id, stream_id = (uintptr_t)stream;
    CUresult result = get_capture_id(stream, &capture_id);
    struct chain *chain = *out = capture_id ? &gpu->captured : &gpu->eager;
    /* Over time handles are reused, and one stands for each thread's own default stream. */
    if (result == CUDA_SUCCESS && !capture_id)
        result = driver.cuStreamGetId(stream, &stream_id);
    if (result == CUDA_SUCCESS && chain->has_begun && chain->capture_id == capture_id &&
        chain->stream_id != stream_id)
        result = driver.cuStreamWaitEvent(stream, chain->event, 0);
    *chain = (struct chain){chain->event, true, capture_id, stream_id};
    return driver_check(result, "using the call's stream");
}

static chorale_status end_launch(const struct chain *chain, CUstream stream)
{
    return driver_check(driver.cuEventRecord(chain->event, stream), "recording an event");
}

static chorale_status submit_call(struct gpu *gpu, const struct call *call)
{
    struct chain *chain;
    chorale_status status = begin_launch(gpu, call->stream, &chain);
    if (status == CHORALE_OK)
        status = launch_call(&gpu->launcher, call);
    return status == CHORALE_OK ? end_launch(chain, call->stream) : status;
}

static chorale_status join_streams(const struct gpu *gpu, CUstream earlier, CUstream later)
{
    CUresult result = driver.cuEventRecord(gpu->junction, earlier);
    if (result == CUDA_SUCCESS)
        result = driver.cuStreamWaitEvent(later, gpu->junction, 0);
    return driver_check(result, "joining the streams of a group");
}

/* The one launch goes on the first stream, and stands in the order of all of them. */
static chorale_status submit_transfers(struct gpu *gpu, const struct batch *batch)
{
    CUstream stream = batch->streams[0];
    struct chain *chain;
    chorale_status status = begin_launch(gpu, stream, &chain);
    for (uint32_t i = 1; i < batch->stream_count && status == CHORALE_OK; i++)
        status = join_streams(gpu, batch->streams[i], stream);
    if (status == CHORALE_OK)
        status = launch_transfers(&gpu->launcher, batch, stream);
    for (uint32_t i = 1; i < batch->stream_count && status == CHORALE_OK; i++)
        status = join_streams(gpu, stream, batch->streams[i]);
    return status == CHORALE_OK ? end_launch(chain, stream) : status;
}

static chorale_status kernel_submit(void *state, struct batch *batch)
{
    struct gpu *gpu = state;
    struct workshop *shop = gpu->launcher.shop;
    struct gpu_visit visit = gpu_enter(&shop->device);
    chorale_status status = CHORALE_OK;
    for (uint32_t i = 0; i < batch->call_count && status == CHORALE_OK; i++)
        status = submit_call(gpu, &batch->calls[i]);
    if (status == CHORALE_OK && batch->transfer_count)
        status = submit_transfers(gpu, batch);
    gpu_leave(visit);
    return status == CHORALE_OK ? status : job_fail(&shop->job, status);
}

static enum progress kernel_poll(void *state, uint64_t idle_ns)
{
    (void)idle_ns; /* the kernels time their own waits */
    struct gpu *gpu = state;
    struct workshop *shop = gpu->launcher.shop;
    struct gpu_visit visit = gpu_enter(&shop->device);
    CUresult result = driver.cuEventQuery(gpu->eager.event);
    gpu_leave(visit);
    watchdog_check_mismatch(&gpu->watchdog);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        job_fail(&shop->job, driver_fail(result, "waiting for the GPU"));
    /* An abort also ends kernels, but it raises the fault first. */
    bool done = result == CUDA_SUCCESS && fault_status(&shop->job.fault) == CHORALE_OK;
    return done ? PROGRESS_DONE : PROGRESS_NONE;
}

static chorale_status kernel_count_zero_copies(void *state, uint64_t *count)
{
    const struct launcher *launcher = &((struct gpu *)state)->launcher;
    return gpu_copy(&launcher->shop->device, &launcher->home.tallies->zero_copies, sizeof *count,
                    count);
}

static void kernel_release(void *state)
{
    watchdog_release(&((struct gpu *)state)->watchdog);
}

static void kernel_close(void *state)
{
    struct gpu *gpu = state;
    struct workshop *shop = gpu->launcher.shop;
    const struct device *device = &shop->device;
    control_set_tick(shop->job.control, NULL, NULL);
    blame_end(&shop->job);
    pthread_mutex_lock(&list_lock);
    for (struct gpu **link = &all_gpus; *link; link = &(*link)->next) {
        if (*link == gpu) {
            *link = gpu->next;
            break;
        }
    }
    pthread_mutex_unlock(&list_lock);
    if (gpu->watchdog.watch)
        kernel_release(gpu);
    struct gpu_visit visit = gpu_enter(device);
    CUevent events[] = {gpu->eager.event, gpu->captured.event, gpu->junction};
    for (size_t i = 0; i < LENGTH(events) && events[i]; i++)
        driver.cuEventDestroy(events[i]);
    gpu_leave(visit);
    device->ops->release(device, MEMORY_LOCAL, gpu->memory_bytes, gpu->memory);
    device->ops->release(device, MEMORY_HOST, sizeof(struct watch), gpu->watchdog.watch);
    free(gpu);
}

/* No event follows a graph's replay, but its kernels report their waits. */
static void kernel_tidy(const struct device *device)
{
    bool may_wait = false;
    struct gpu_visit visit = gpu_enter(device);
    pthread_mutex_lock(&list_lock);
    for (const struct gpu *gpu = all_gpus; gpu && !may_wait; gpu = gpu->next)
        may_wait = gpu->launcher.shop->device.context == device->context &&
                   (driver.cuEventQuery(gpu->eager.event) == CUDA_ERROR_NOT_READY ||
                    watchdog_sees_wait(&gpu->watchdog));
    pthread_mutex_unlock(&list_lock);
    gpu_leave(visit);
    if (!may_wait)
        gpu_clear_debris(device);
}

const struct executor_ops kernel_executor = {.tidy = kernel_tidy,
                                             .open = kernel_open,
                                             .submit = kernel_submit,
                                             .poll = kernel_poll,
                                             .count_zero_copies = kernel_count_zero_copies,
                                             .release = kernel_release,
                                             .close = kernel_close};
