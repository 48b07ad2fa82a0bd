#include "perf/sweep/contender.h"

#include <unistd.h>

#include "perf/sweep/device.h"

/* For abort_contenders(), which takes no argument. */
static const struct options *running;

/* Killing a process whose kernels still wait can leave an MPS server unusable. So end this rank's
 * kernels, and give the other ranks time to notice and end theirs. */
static void abort_contenders(void)
{
    for (int i = 0; i < running->contender_count; i++)
        if (running->contenders[i]->abort)
            running->contenders[i]->abort();
    if (device_is_gpu())
        sleep(1);
}

bool contender_is_never_checked(const struct call *call)
{
    (void)call;
    return true;
}

void contenders_abort_on_failure(const struct options *options)
{
    running = options;
    job.before_abort = abort_contenders;
}
