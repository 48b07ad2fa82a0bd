#include "lib/device/host_memory.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/host.h"
#include "lib/status.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* MADV_DONTFORK keeps a child from inheriting the mapping if its fork skips the handlers. */
static chorale_status map_file(const struct allocation *allocation, char *pages, size_t bytes,
                               int sharing)
{
    if (mmap(pages, bytes, READ_WRITE, sharing | MAP_FIXED, allocation->fd,
             pages - allocation->base) == MAP_FAILED)
        return fail_errno("mapping %zu bytes", bytes);
    madvise(pages, bytes, MADV_DONTFORK);
    return CHORALE_OK;
}

chorale_status host_memory_map(struct allocation *allocation)
{
    size_t bytes = allocation->bytes = round_up(allocation->bytes, (size_t)getpagesize());
    /* Linux grants a shared mapping of any size, so a private mapping tests the size first. */
    void *base = mmap(NULL, bytes, READ_WRITE, ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return fail_errno("allocating %zu bytes", bytes);
    allocation->base = base;
    /* Without a descriptor the memory still works, through staging. So allocations leave half of
     * the descriptor limit for sockets and links. */
    if (host_create_shared(bytes, &allocation->fd) == CHORALE_OK &&
        allocation->fd >= sysconf(_SC_OPEN_MAX) / 2)
        fd_close(&allocation->fd);
    if (fd_keep_from_children(allocation->fd) < 0)
        return CHORALE_OK;
    return map_file(allocation, base, bytes, MAP_SHARED);
}

chorale_status host_memory_make_private(struct allocation *allocation, char *pages, size_t bytes)
{
    size_t page_bytes = (size_t)getpagesize();
    if (!allocation->private_pages &&
        !(allocation->private_pages = calloc(allocation->bytes / page_bytes, sizeof(bool))))
        return fail_memory("a list of pages");
    bool *is_private = allocation->private_pages + (size_t)(pages - allocation->base) / page_bytes;
    /* Mapping a private page again would lose what has been stored in it since. */
    for (size_t first = 0, end = 0; first < bytes / page_bytes; first = ++end) {
        while (end < bytes / page_bytes && !is_private[end])
            end++;
        chorale_status status = end == first ? CHORALE_OK
                                             : map_file(allocation, pages + first * page_bytes,
                                                        (end - first) * page_bytes, MAP_PRIVATE);
        if (status != CHORALE_OK)
            return status;
        /* A private page shows the file until its first store, so make a store that changes no
         * value. */
        for (size_t page = first; page < end; page++) {
            __atomic_fetch_or((volatile char *)pages + page * page_bytes, 0, __ATOMIC_SEQ_CST);
            is_private[page] = true;
        }
    }
    return CHORALE_OK;
}

struct pages {
    char *start;
    size_t bytes;
};

/* A small pinned allocation shares its pages with others. */
static struct pages pages_of(const struct allocation *allocation)
{
    size_t page_bytes = (size_t)getpagesize(), head = (uintptr_t)allocation->base % page_bytes;
    return (struct pages){allocation->base - head, round_up(head + allocation->bytes, page_bytes)};
}

/* Linux overcommits, so too large a snapshot would call up the OOM killer, and not fail. */
static bool host_has_room_for(uint64_t bytes)
{
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return true;
    uint64_t available_kib = UINT64_MAX;
    const char label[] = "MemAvailable:";
    for (char line[128]; available_kib == UINT64_MAX && fgets(line, sizeof line, file);)
        if (strncmp(line, label, strlen(label)) == 0)
            available_kib = strtoull(line + strlen(label), NULL, 10);
    fclose(file);
    return bytes / KIB <= available_kib;
}

/* Skips the file's holes, since reading one would fill it. */
static bool copy_data(const struct allocation *allocation, char *to)
{
    for (off_t end = 0;;) {
        off_t start = lseek(allocation->fd, end, SEEK_DATA);
        if (start < 0)
            return errno == ENXIO;
        end = lseek(allocation->fd, start, SEEK_HOLE);
        if (end < 0 || (size_t)end > allocation->bytes)
            return false;
        memcpy(to + start, allocation->base + start, (size_t)(end - start));
    }
}

static char *take_snapshot(const struct allocation *allocation)
{
    struct pages pages = pages_of(allocation);
    struct stat file;
    size_t data_bytes =
        fstat(allocation->fd, &file) == 0 ? (size_t)file.st_blocks * S_BLKSIZE : pages.bytes;
    if (!host_has_room_for(data_bytes))
        return NULL;
    char *snapshot = mmap(NULL, pages.bytes, READ_WRITE, ANONYMOUS, -1, 0);
    if (snapshot == MAP_FAILED)
        return NULL;
    if (data_bytes < pages.bytes) /* a huge page would fill the holes around its data */
        madvise(snapshot, pages.bytes, MADV_NOHUGEPAGE);
    if (allocation->fd < 0)
        return memcpy(snapshot, pages.start, pages.bytes);
    if (copy_data(allocation, snapshot))
        return snapshot;
    munmap(snapshot, pages.bytes);
    return NULL;
}

void host_memory_prepare_fork(struct allocation *allocation)
{
    allocation->snapshot = take_snapshot(allocation);
    if (allocation->fd >= 0) /* so that no other fork handler maps something there in the child */
        madvise(allocation->base, allocation->bytes, MADV_DOFORK);
}

void host_memory_resume_parent(struct allocation *allocation)
{
    host_unmap(allocation->snapshot, pages_of(allocation).bytes);
    if (allocation->fd >= 0)
        madvise(allocation->base, allocation->bytes, MADV_DONTFORK);
}

void host_memory_enter_child(struct allocation *allocation)
{
    struct pages pages = pages_of(allocation);
    allocation->fd = -1; /* see fd_keep_from_children() */
    if (allocation->snapshot && mremap(allocation->snapshot, pages.bytes, pages.bytes,
                                       MREMAP_MAYMOVE | MREMAP_FIXED, pages.start) != MAP_FAILED)
        return;
    host_unmap(allocation->snapshot, pages.bytes);
    /* Without a snapshot the range stays reserved, so that freeing the allocation unmaps nothing
     * else. */
    if (mmap(pages.start, pages.bytes, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        mprotect(pages.start, pages.bytes, PROT_NONE);
}
