#include "lib/gpu_debris.h"

#include <stdlib.h>

/* Each keeps the primary context alive. */
struct debris {
    CUcontext context;
    bool may_be_in_use;
    void (*release)(struct remains);
    struct remains remains;
    struct debris *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct debris *heap;

void gpu_discard(const struct device *device, void (*release)(struct remains),
                 struct remains remains)
{
    bool may_be_in_use = device->phase == DEVICE_ABANDONED;
    struct debris *debris = device->phase == DEVICE_OPEN ? NULL : malloc(sizeof *debris);
    CUcontext context;
    if (debris && driver.cuDevicePrimaryCtxRetain(&context, device->handle) == CUDA_SUCCESS) {
        pthread_mutex_lock(&lock);
        *debris = (struct debris){context, may_be_in_use, release, remains, heap};
        heap = debris;
        pthread_mutex_unlock(&lock);
        return;
    }
    free(debris);
    struct gpu_visit visit = gpu_enter(device);
    if (may_be_in_use)
        driver.cuCtxSynchronize();
    release(remains);
    gpu_leave(visit);
}

static struct debris *take_debris(CUcontext context, bool *may_be_in_use)
{
    struct debris *taken = NULL;
    pthread_mutex_lock(&lock);
    for (struct debris **link = &heap, *debris; (debris = *link);) {
        if (debris->context != context) {
            link = &debris->next;
            continue;
        }
        *may_be_in_use |= debris->may_be_in_use;
        *link = debris->next;
        debris->next = taken;
        taken = debris;
    }
    pthread_mutex_unlock(&lock);
    return taken;
}

void gpu_clear_debris(const struct device *device)
{
    bool may_be_in_use = false;
    struct debris *debris = take_debris(device->context, &may_be_in_use);
    if (!debris)
        return;
    struct gpu_visit visit = gpu_enter(device);
    /* Released kernels may still be running, from graphs too, which no event of ours follows. */
    if (may_be_in_use)
        driver.cuCtxSynchronize();
    for (struct debris *next; debris; debris = next) {
        next = debris->next;
        debris->release(debris->remains);
        driver.cuDevicePrimaryCtxRelease(device->handle);
        free(debris);
    }
    gpu_leave(visit);
}
