/* The copy floor, a baseline for memory traffic: all ranks copy the message once within their own
 * memory, at the same time. */
#include <stdio.h>

#include "perf/sweep/contender.h"
#include "perf/sweep/device.h"

static void describe(const struct options *options, const struct buffers *buffers,
                     char description[DESCRIPTION_BYTES])
{
    (void)options, (void)buffers;
    snprintf(description, DESCRIPTION_BYTES, "every rank copies the message once, with %s",
             device_is_gpu() ? "cudaMemcpyAsync" : "memcpy");
}

static void make_call(const struct call *call)
{
    device.copy(call->recv, call->send, call_bytes(call));
}

static bool lacks(const struct call *call)
{
    return call->in_place || call->collective->id == BARRIER;
}

const struct contender contender_copy = {
    .name = "copy",
    .can_be_captured = true,
    .open = describe,
    .call = make_call,
    .lacks = lacks,
    .is_unchecked = contender_is_never_checked,
};
