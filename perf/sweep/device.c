#include "perf/sweep/device.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "perf/sweep/gpu.h"
#include "perf/sweep/job.h"

#define PAGE_BYTES 4096

static void *host_allocate(size_t bytes)
{
    void *memory;
    return posix_memalign(&memory, PAGE_BYTES, bytes) == 0 ? memory : NULL;
}

static void host_copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

static void host_set(void *to, int byte, size_t bytes)
{
    memset(to, byte, bytes);
}

static bool host_is_idle(void)
{
    return true;
}

static void host_sync(void)
{
}

static void host_enter(int local)
{
    (void)local;
}

struct station stations[MAX_LOCAL_RANKS];

struct device device = {
    .enter = host_enter,
    .allocate = host_allocate,
    .release = free,
    .allocate_pinned = host_allocate,
    .release_pinned = free,
    .copy = host_copy,
    .set = host_set,
    .is_idle = host_is_idle,
    .sync = host_sync,
};

void device_open(int wanted, int station_count)
{
    for (int local = 0; local < station_count; local++)
        stations[local] = (struct station){.ordinal = CHORALE_DEVICE_HOST, .name = "host"};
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
    for (int local = 0; local < station_count; local++)
        gpu_open(wanted >= 0 ? wanted : (job.node_process * station_count + local) % count, local);
    device.enter(0);
}

void device_add_stream(int index, bool is_own)
{
    stations[index] = stations[0];
    stations[index].stream = NULL;
    if (is_own && device_is_gpu())
        gpu_open(stations[0].ordinal, index);
}
