#include "lib/device/exit_guard.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "lib/backoff.h"
#include "lib/clock.h"

#define MAX_WAIT_NS (2 * SECOND)

static atomic_bool is_exiting;
static atomic_int threads_inside;

bool exit_guard_enter(const struct device *device)
{
    if (!device_is_gpu(device))
        return true;
    threads_inside++;
    if (!is_exiting)
        return true;
    threads_inside--;
    return false;
}

void exit_guard_leave(const struct device *device)
{
    threads_inside -= device_is_gpu(device);
}

static void wait_for_threads(void)
{
    is_exiting = true;
    uint64_t deadline_ns = deadline_after(MAX_WAIT_NS);
    for (struct backoff backoff = {0}; threads_inside && clock_ns() < deadline_ns;)
        backoff_pause(&backoff);
}

static void forget_parents_threads(void)
{
    threads_inside = 0;
}

static void install(void)
{
    pthread_atfork(NULL, NULL, forget_parents_threads);
    atexit(wait_for_threads);
}

void exit_guard_install(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
}
