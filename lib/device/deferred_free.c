#include "lib/device/deferred_free.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "lib/device/exit_guard.h"
#include "lib/host.h"

#define POLL_NS (20 * MILLISECOND)

/* A queued buffer. It holds a reference to its GPU's primary context. */
struct pending_free {
    CUcontext context;
    CUdevice handle;
    void (*release)(struct gpu_buffer);
    struct gpu_buffer buffer;
    const struct device *owner; /* NULL once the device has queued all of its buffers */
    LIST_ENTRY(pending_free) link;
};

LIST_HEAD(free_list, pending_free);

/* Launches and frees on one GPU exclude each other: each side counts itself in, and then reads the
 * other's count. */
static struct gpu {
    _Alignas(64) atomic_int launching;
    atomic_int freeing;
    struct free_list pending; /* newest first */
    bool has_thread;
} gpus[64];

/* Protects `guard`, and each GPU's `pending` and `has_thread`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool (*guard)(CUcontext);

static struct gpu *gpu_of(CUdevice handle)
{
    return &gpus[(unsigned)handle % LENGTH(gpus)];
}

static void sleep_ns(long ns)
{
    nanosleep(&(struct timespec){.tv_nsec = ns}, NULL);
}

void deferred_free_pause(const struct device *device)
{
    struct gpu *gpu = gpu_of(device->handle);
    gpu->launching++;
    while (gpu->freeing)
        sleep_ns(MILLISECOND / 10);
}

void deferred_free_resume(const struct device *device)
{
    gpu_of(device->handle)->launching--;
}

void deferred_free_set_guard(bool (*is_busy)(CUcontext))
{
    pthread_mutex_lock(&lock);
    guard = is_busy;
    pthread_mutex_unlock(&lock);
}

/* Moves the matching buffers to the front of `taken`, oldest first. */
static void take_buffers(struct gpu *gpu, CUcontext context, bool waits_for_gpu,
                         struct free_list *taken)
{
    for (struct pending_free *each = LIST_FIRST(&gpu->pending), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->context != context || each->owner || each->buffer.waits_for_gpu != waits_for_gpu)
            continue;
        LIST_REMOVE(each, link);
        LIST_INSERT_HEAD(taken, each, link);
    }
}

/* Frees the context's buffers, unless the GPU is busy. The caller holds the lock, which is dropped
 * while buffers are freed.
 *
 * The guard cannot see users' kernels, or a graph that is not ordered, so the buffers whose release
 * waits for those go first. cuCtxSynchronize() would wait too, but it would invalidate any capture
 * that another thread has open. */
static void free_if_idle(struct gpu *gpu, CUcontext context)
{
    const struct device device = {.context = context};
    struct free_list taken = LIST_HEAD_INITIALIZER(taken);
    gpu->freeing++;
    struct gpu_scope scope = gpu_enter(&device);
    if (!gpu->launching && !(guard && guard(context))) {
        take_buffers(gpu, context, false, &taken);
        take_buffers(gpu, context, true, &taken);
    }
    gpu_leave(scope);
    pthread_mutex_unlock(&lock);
    for (struct pending_free *each = LIST_FIRST(&taken), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        scope = gpu_enter(&device);
        each->release(each->buffer);
        gpu_leave(scope);
        driver.cuDevicePrimaryCtxRelease(each->handle);
        free(each);
    }
    gpu->freeing--;
    pthread_mutex_lock(&lock);
}

static void *free_thread(void *argument)
{
    const struct device any_gpu = {.ordinal = 0};
    struct gpu *gpu = argument;
    for (bool has_work = true; has_work;) {
        sleep_ns(POLL_NS);
        if (!exit_guard_enter(&any_gpu))
            break;
        pthread_mutex_lock(&lock);
        if (!LIST_EMPTY(&gpu->pending))
            free_if_idle(gpu, LIST_FIRST(&gpu->pending)->context);
        has_work = gpu->has_thread = !LIST_EMPTY(&gpu->pending);
        pthread_mutex_unlock(&lock);
        exit_guard_leave(&any_gpu);
    }
    return NULL;
}

/* The caller holds the lock. If the thread cannot start, the buffers stay queued until the next
 * attempt; only that failure overwrites chorale_last_error(). */
static void start_thread_if_needed(struct gpu *gpu)
{
    if (gpu->has_thread || LIST_EMPTY(&gpu->pending))
        return;
    pthread_t thread;
    if (host_start_thread("chorale-free", free_thread, gpu, &thread) != CHORALE_OK)
        return;
    gpu->has_thread = true;
    pthread_detach(thread);
}

void gpu_free_later(const struct device *device, void (*release)(struct gpu_buffer),
                    struct gpu_buffer buffer)
{
    if (device->phase == DEVICE_OPEN) {
        struct gpu_scope scope = gpu_enter(device);
        release(buffer);
        gpu_leave(scope);
        return;
    }

    /* A buffer that cannot be queued is leaked, since kernels may still be using it. */
    struct pending_free *entry = malloc(sizeof *entry);
    CUcontext context;
    if (!entry || driver.cuDevicePrimaryCtxRetain(&context, device->handle) != CUDA_SUCCESS) {
        free(entry);
        return;
    }
    *entry = (struct pending_free){context, device->handle, release, buffer, .owner = device};
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&gpu_of(device->handle)->pending, entry, link);
    pthread_mutex_unlock(&lock);
}

void gpu_free_deferred(const struct device *device)
{
    struct gpu *gpu = gpu_of(device->handle);
    struct pending_free *each;
    pthread_mutex_lock(&lock);
    LIST_FOREACH (each, &gpu->pending, link)
        if (each->owner == device)
            each->owner = NULL;
    if (!LIST_EMPTY(&gpu->pending) && device->phase != DEVICE_ABANDONED)
        free_if_idle(gpu, device->context);
    start_thread_if_needed(gpu);
    pthread_mutex_unlock(&lock);
}
