#include "collectives/gpu/activity.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "bootstrap/control/event_loop.h"
#include "lib/device/deferred_free.h"

struct activity {
    CUcontext context;
    const struct watchdog *watchdog;
    CUevent *event;
    LIST_ENTRY(activity) link;

    /* Copies for `watchdog` and `event` to point to, once the communicator has been freed. */
    struct watchdog own_watchdog;
    CUevent own_event;

    /* Runs that watchdog on the control thread, as chorale-free may be blocked by these kernels. */
    struct event_hook hook;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, activity) activities;

/* With CHORALE_ORDER_GRAPHS=off a graph records no event, but a kernel that reports a long wait is
 * still running. */
static bool is_running(const struct activity *activity)
{
    return driver.cuEventQuery(*activity->event) == CUDA_ERROR_NOT_READY ||
           watchdog_has_stall(activity->watchdog);
}

static void tick(void *watchdog, bool is_tick)
{
    if (is_tick)
        watchdog_tick_after_close(watchdog);
}

static void free_closed(struct activity *activity)
{
    LIST_REMOVE(activity, link);
    control_lock();
    event_loop_remove_hook(&activity->hook);
    control_unlock();
    event_loop_unref();
    driver.cuEventDestroy(activity->own_event);
    free(activity);
}

static bool is_gpu_busy(CUcontext context)
{
    bool is_busy = false;
    pthread_mutex_lock(&lock);
    for (struct activity *each = LIST_FIRST(&activities), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        bool is_here = each->context == context;
        bool runs = is_here && is_running(each);
        is_busy |= runs;
        if (is_here && !runs && each->own_event)
            free_closed(each);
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
        activity->hook = (struct event_hook){.run = tick, .context = &activity->own_watchdog};
        event_loop_ref(); /* cannot fail, because the job still has a reference */
        control_lock();
        event_loop_add_hook(&activity->hook);
        control_unlock();
    } else {
        LIST_REMOVE(activity, link);
        free(activity);
    }
    pthread_mutex_unlock(&lock);
}
