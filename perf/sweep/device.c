#include "perf/sweep/device.h"

#include <stdlib.h>
#include <string.h>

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

static void host_select(int local)
{
    (void)local;
}

struct local_rank local_ranks[MAX_LOCAL_RANKS];

struct device device = {
    .select = host_select,
    .allocate = host_allocate,
    .release = free,
    .allocate_pinned = host_allocate,
    .release_pinned = free,
    .copy = host_copy,
    .set = host_set,
    .is_idle = host_is_idle,
    .sync = host_sync,
};
