#include "perf/sweep/device_open.h"

#include <assert.h>

#include "perf/sweep/gpu.h"

void device_open(int wanted, int local_count)
{
    for (int local = 0; local < local_count; local++)
        local_ranks[local] = (struct local_rank){.ordinal = CHORALE_DEVICE_HOST, .name = "host"};
    if (wanted == CHORALE_DEVICE_HOST)
        return;
    const char *why;
    int count = gpu_count(&why);
    job_require(count != GPU_DRIVER_BROKEN, "starting CUDA: %s; --device host runs without it",
                why);
    if (wanted == CHORALE_DEVICE_AUTO && job_all(count == 0))
        return;
    job_require(count > 0, "no GPU: %s; --device host runs on CPU ranks", why);
    job_require(wanted < count, "--device %d: the visible GPUs are 0 to %d", wanted, count - 1);
    assert(count > 0);
    for (int local = 0; local < local_count; local++)
        gpu_open(wanted >= 0 ? wanted : (job.node_process * local_count + local) % count, local);
    device.select(0);
}

void device_add_stream(int index, bool is_new)
{
    local_ranks[index] = local_ranks[0];
    local_ranks[index].stream = NULL;
    if (is_new && device_is_gpu())
        gpu_open(local_ranks[0].ordinal, index);
}
