#include "test/support/famine.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

static atomic_long supply_left, refusals_left, live;
static atomic_bool has_refused;

void famine_begin(long supply, long refusals)
{
    has_refused = false;
    supply_left = supply;
    refusals_left = refusals;
}

bool famine_end(void)
{
    refusals_left = 0;
    return has_refused;
}

long famine_count_live(void)
{
    return live;
}

static bool refuses(void)
{
    if (refusals_left <= 0 || supply_left-- > 0)
        return false;
    refusals_left--;
    has_refused = true;
    errno = ENOMEM;
    return true;
}

#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(reallocarray);
WRAPPED(free);
WRAPPED(mmap);
WRAPPED(munmap);
WRAPPED(pthread_create);

static void *count(void *memory)
{
    live += memory && memory != MAP_FAILED;
    return memory;
}

void *__wrap_malloc(size_t bytes)
{
    return refuses() ? NULL : count(__real_malloc(bytes));
}

void *__wrap_calloc(size_t items, size_t bytes)
{
    return refuses() ? NULL : count(__real_calloc(items, bytes));
}

void *__wrap_reallocarray(void *old, size_t items, size_t bytes)
{
    void *memory = refuses() ? NULL : __real_reallocarray(old, items, bytes);
    return old ? memory : count(memory);
}

void __wrap_free(void *memory)
{
    live -= memory != NULL;
    __real_free(memory);
}

void *__wrap_mmap(void *address, size_t bytes, int access, int flags, int fd, off_t offset)
{
    return refuses() ? MAP_FAILED : count(__real_mmap(address, bytes, access, flags, fd, offset));
}

int __wrap_munmap(void *address, size_t bytes)
{
    live--;
    return __real_munmap(address, bytes);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument)
{
    return refuses() ? EAGAIN : __real_pthread_create(thread, attributes, run, argument);
}
