#include "test/support/alloc_failure.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

static atomic_long successes_left, failures_left, live;
static atomic_bool has_failed;

void alloc_failure_begin(long successes, long failures)
{
    has_failed = false;
    successes_left = successes;
    failures_left = failures;
}

bool alloc_failure_end(void)
{
    failures_left = 0;
    return has_failed;
}

long alloc_failure_count_live(void)
{
    return live;
}

static bool must_fail(void)
{
    if (failures_left <= 0 || successes_left-- > 0)
        return false;
    failures_left--;
    has_failed = true;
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
    return must_fail() ? NULL : count(__real_malloc(bytes));
}

void *__wrap_calloc(size_t items, size_t bytes)
{
    return must_fail() ? NULL : count(__real_calloc(items, bytes));
}

void *__wrap_reallocarray(void *old, size_t items, size_t bytes)
{
    void *memory = must_fail() ? NULL : __real_reallocarray(old, items, bytes);
    return old ? memory : count(memory);
}

void __wrap_free(void *memory)
{
    live -= memory != NULL;
    __real_free(memory);
}

void *__wrap_mmap(void *address, size_t bytes, int access, int flags, int fd, off_t offset)
{
    return must_fail() ? MAP_FAILED : count(__real_mmap(address, bytes, access, flags, fd, offset));
}

int __wrap_munmap(void *address, size_t bytes)
{
    live--;
    return __real_munmap(address, bytes);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument)
{
    return must_fail() ? EAGAIN : __real_pthread_create(thread, attributes, run, argument);
}
