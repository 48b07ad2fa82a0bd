#include "collectives/gpu/activity.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "lib/device/deferred_free.h"

struct activity {
    CUcontext context;
    const struct watchdog *watchdog;
    CUevent *event;
    LIST_ENTRY(activity) link;

    /* Copies for `watchdog` and `event` to point to, once the communicator has been freed. */
    struct watchdog own_watchdog;
    CUevent own_event;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, activity) activities;

/* A graph that is not stream-ordered records no event, but its stalls still show that it runs. */
static bool is_running(const struct activity *activity)
{
    return driver.cuEventQuery(*activity->event) == CUDA_ERROR_NOT_READY ||
           watchdog_has_stall(activity->watchdog);
}

static bool is_gpu_busy(CUcontext context)
{
    bool is_busy = false;
    pthread_mutex_lock(&lock);
    for (struct activity *each = LIST_FIRST(&activities), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        bool is_here = each->context == context;
        if (is_here && each->own_event)
            watchdog_tick_after_close(&each->own_watchdog);
        bool runs = is_here && is_running(each);
        is_busy |= runs;
        if (is_here && !runs && each->own_event) {
            LIST_REMOVE(each, link);
            driver.cuEventDestroy(each->own_event);
            free(each);
        }
    }
    pthread_mutex_unlock(&lock);
    return is_busy;
}

chorale_status activity_open(const struct device *device, const struct watchdog *watchdog,
                             CUevent *event, struct activity **activity)
{
    *activity = malloc(sizeof **activity);
    if (!*activity)
        return fail_memory("the GPU executor");
    deferred_free_set_guard(is_gpu_busy);
    pthread_mutex_lock(&lock);
    **activity =
        (struct activity){.context = device->context, .watchdog = watchdog, .event = event};
    LIST_INSERT_HEAD(&activities, *activity, link);
    pthread_mutex_unlock(&lock);
    return CHORALE_OK;
}

void activity_close(struct activity *activity)
{
    if (!activity)
        return;
    pthread_mutex_lock(&lock);
    if (fault_status(&activity->watchdog->job->fault) != CHORALE_OK && is_running(activity)) {
        activity->own_watchdog = (struct watchdog){.status = activity->watchdog->status,
                                                   .peers = activity->watchdog->peers};
        activity->own_event = *activity->event;
        *activity->event = NULL;
        activity->watchdog = &activity->own_watchdog;
        activity->event = &activity->own_event;
    } else {
        LIST_REMOVE(activity, link);
        free(activity);
    }
    pthread_mutex_unlock(&lock);
}
