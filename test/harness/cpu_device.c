/* The `struct device` of a CPU rank. Each allocation ends at an inaccessible page. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/base.h"
#include "test/harness/check.h"
#include "test/harness/device.h"

/* The number that follows `key` at the start of a line of a file, or `otherwise`. */
static size_t number_in_file(const char *path, const char *key, size_t otherwise)
{
    FILE *file = fopen(path, "r");
    if (!file)
        return otherwise;
    size_t number = 0;
    char line[256];
    while (!number && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            number = strtoull(line + strlen(key), NULL, 10);
    fclose(file);
    return number ? number : otherwise;
}

static size_t cpu_free_bytes(void)
{
    size_t machine = number_in_file("/proc/meminfo", "MemAvailable:", 0) * KIB;
    size_t container = number_in_file("/sys/fs/cgroup/memory.max", "", machine);
    return container < machine ? container : machine;
}

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t whole_pages(size_t bytes)
{
    return (bytes + page_bytes() - 1) / page_bytes() * page_bytes();
}

static void *cpu_allocate(size_t bytes)
{
    size_t usable = whole_pages(bytes);
    char *pages = mmap(NULL, usable + page_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages, usable, PROT_READ | PROT_WRITE) != 0)
        die("mapping %zu bytes: %s", bytes, strerror(errno));
    madvise(pages, usable, MADV_HUGEPAGE);
    return pages + usable - bytes;
}

static void cpu_release(void *memory, size_t bytes)
{
    size_t usable = whole_pages(bytes);
    munmap((char *)memory + bytes - usable, usable + page_bytes());
}

static const char *cpu_open(int rank)
{
    (void)rank;
    cpu_device.ordinal = CHORALE_DEVICE_HOST;
    return NULL;
}

static void cpu_copy_now(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

static void cpu_copy(void *to, const void *from, size_t bytes, chorale_stream stream)
{
    (void)stream;
    cpu_copy_now(to, from, bytes);
}

static bool cpu_streams_are_idle(void)
{
    return true;
}

struct device cpu_device = {
    .memory_kind = CHORALE_MEM_HOST,
    .open = cpu_open,
    .free_bytes = cpu_free_bytes,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .copy = cpu_copy,
    .copy_now = cpu_copy_now,
    .streams_are_idle = cpu_streams_are_idle,
};
