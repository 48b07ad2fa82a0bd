#include "lib/device/deferred_free.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "lib/base.h"
#include "lib/host.h"

#define POLL_NS (20 * MILLISECOND)
#define EXIT_WAIT_NS (2 * SECOND)

/* Each keeps the primary context alive. */
struct debris {
    CUcontext context;
    CUdevice handle;
    void (*release)(struct gpu_buffer);
    struct gpu_buffer gpu_buffer;
    const struct device *owner; /* until that has given up all that it had */
    struct debris *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over this paragraph */
static struct debris *heap;                              /* the newest first */
static bool (*guard)(CUcontext);
static bool is_watched, is_exiting;

static atomic_int threads;

/* The threads that are launching on a GPU, and those that are freeing there, exclude each other. */
static struct users {
    _Alignas(64) atomic_int launchers;
    atomic_int freers;
} gpus[64];

static struct users *users_of(CUdevice handle)
{
    return &gpus[(unsigned)handle % LENGTH(gpus)];
}

void deferred_free_pause(const struct device *device)
{
    struct users *users = users_of(device->handle);
    users->launchers++;
    while (users->freers)
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND / 10}, NULL);
}

void deferred_free_resume(const struct device *device)
{
    users_of(device->handle)->launchers--;
}

void deferred_free_set_guard(bool (*is_busy)(CUcontext))
{
    pthread_mutex_lock(&lock);
    guard = is_busy;
    pthread_mutex_unlock(&lock);
}

/* With the lock. Puts the chosen debris before `taken`, the oldest first. */
static struct debris *move_debris(CUcontext context, bool waits_for_gpu, struct debris *taken)
{
    for (struct debris **link = &heap, *debris; (debris = *link);) {
        if (debris->context != context || debris->owner ||
            debris->gpu_buffer.waits_for_gpu != waits_for_gpu) {
            link = &debris->next;
            continue;
        }
        *link = debris->next;
        debris->next = taken;
        taken = debris;
    }
    return taken;
}

/* With the lock. Returns NULL if the GPU is busy.
 *
 * The guard cannot see users' kernels, or a graph that is not ordered, so the debris whose release
 * waits for them comes first. cuCtxSynchronize() would wait too, but it would invalidate any
 * capture that another thread has open. */
static struct debris *take_debris(CUcontext context, CUdevice handle)
{
    struct users *users = users_of(handle);
    users->freers++;
    struct gpu_scope visit = gpu_enter(&(struct device){.context = context});
    bool is_busy = users->launchers || (guard && guard(context));
    gpu_leave(visit);
    struct debris *taken =
        is_busy ? NULL : move_debris(context, true, move_debris(context, false, NULL));
    users->freers -= !taken;
    return taken;
}

static void free_debris(struct debris *debris)
{
    for (struct debris *next; debris; debris = next) {
        next = debris->next;
        struct gpu_scope visit = gpu_enter(&(struct device){.context = debris->context});
        debris->release(debris->gpu_buffer);
        gpu_leave(visit);
        driver.cuDevicePrimaryCtxRelease(debris->handle);
        users_of(debris->handle)->freers -= !next;

        free(debris);
    }
}

static void watch_heap(void);

/* Freeing may block, so it first hands its watch to another thread. */
static void *run(void *unused)
{
    struct debris *taken = NULL;
    for (bool goes_on = true; goes_on;) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        pthread_mutex_lock(&lock);
        CUcontext tried = NULL;
        for (struct debris *each = is_exiting ? NULL : heap; each; each = each->next)
            if (each->context != tried &&
                (taken = take_debris(tried = each->context, each->handle)))
                break;
        goes_on = is_watched = heap && !taken && !is_exiting;
        watch_heap();
        pthread_mutex_unlock(&lock);
    }
    free_debris(taken);
    threads--;
    return unused;
}

/* No thread should be in the driver while that is torn down. */
static void stop_at_exit(void)
{
    if (!threads)
        return;
    pthread_mutex_lock(&lock);
    is_exiting = true;
    pthread_mutex_unlock(&lock);
    for (uint64_t deadline_ns = deadline_after(EXIT_WAIT_NS); threads && clock_ns() < deadline_ns;)
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
}

static void forget_threads(void)
{
    threads = 0;
}

/* Registered this late, the handler runs before the driver's own. */
static void register_handlers(void)
{
    atexit(stop_at_exit);
    pthread_atfork(NULL, NULL, forget_threads);
}

/* With the lock. Without a thread, the debris stays until the next attempt. It keeps
 * chorale_last_error() unless that happens. */
static void watch_heap(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (is_watched || !heap || is_exiting)
        return;
    pthread_once(&once, register_handlers);
    pthread_t thread;
    is_watched = host_start_thread("chorale-free", run, NULL, &thread) == CHORALE_OK;
    threads += is_watched;
    if (is_watched)
        pthread_detach(thread);
}

void gpu_free_later(const struct device *device, void (*release)(struct gpu_buffer),
                    struct gpu_buffer gpu_buffer)
{
    if (device->phase == DEVICE_OPEN) {
        struct gpu_scope visit = gpu_enter(device);
        release(gpu_buffer);
        gpu_leave(visit);
        return;
    }

    /* If it cannot be noted it is lost, since kernels may still be using it. */
    struct debris *debris = malloc(sizeof *debris);
    CUcontext context;
    if (!debris || driver.cuDevicePrimaryCtxRetain(&context, device->handle) != CUDA_SUCCESS) {
        free(debris);
        return;
    }
    pthread_mutex_lock(&lock);
    *debris = (struct debris){context, device->handle, release, gpu_buffer, device, heap};
    heap = debris;

    pthread_mutex_unlock(&lock);
}

void gpu_free_deferred(const struct device *device)
{
    pthread_mutex_lock(&lock);
    for (struct debris *each = heap; each; each = each->next)
        each->owner = each->owner == device ? NULL : each->owner;
    struct debris *taken = heap && device->phase != DEVICE_ABANDONED
                               ? take_debris(device->context, device->handle)
                               : NULL;
    watch_heap();
    pthread_mutex_unlock(&lock);
    free_debris(taken);
}
