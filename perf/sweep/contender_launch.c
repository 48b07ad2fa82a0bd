/* The baseline for a call outside a graph: every rank launches a kernel that does nothing. */
#include <stdio.h>

#include "perf/sweep/contender.h"
#include "perf/sweep/device.h"

static bool is_loaded;

static void load(const struct options *options, const struct buffers *buffers,
                 char description[DESCRIPTION_BYTES])
{
    (void)options, (void)buffers;
    job_require(device_is_gpu(), "--vs launch needs GPU ranks");
    is_loaded = true;
    for (int local = 0; local < job.locals; local++) {
        device.select(local);
        is_loaded &= device.load_empty_kernel();
    }
    snprintf(description, DESCRIPTION_BYTES, "%s",
             is_loaded ? "every rank launches an empty kernel, never in a graph"
                       : "nothing, because this driver cannot compile PTX");
}

static void make_call(const struct call *call)
{
    (void)call;
    device.launch_empty_kernel();
}

static bool lacks(const struct call *call)
{
    return !is_loaded || call->in_place;
}

const struct contender contender_launch = {
    .name = "launch",
    .open = load,
    .call = make_call,
    .lacks = lacks,
    .is_unchecked = contender_is_never_checked,
};
