/* CPU ranks on one node. A memfd leaves no file behind and is not limited by the size of /dev/shm.
 */
#include "transports/shm.h"

#include <sys/mman.h>
#include <unistd.h>

static chorale_status shm_map(const struct device *device, int fd, size_t arena_bytes,
                              size_t offset, size_t bytes, struct region *out)
{
    (void)device, (void)arena_bytes;
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    if (base == MAP_FAILED)
        return fail_errno("mapping %zu bytes of shared memory", bytes);
    *out = (struct region){.address = base, .base = base, .bytes = bytes};
    return CHORALE_OK;
}

static chorale_status shm_create(const struct device *device, size_t bytes, struct region *arena,
                                 int *fd)
{
    *fd = memfd_create("chorale", MFD_CLOEXEC);
    if (*fd < 0 || ftruncate(*fd, (off_t)bytes) != 0)
        return fail_errno("creating %zu bytes of shared memory", bytes);
    return shm_map(device, *fd, bytes, 0, bytes, arena);
}

static void shm_release(const struct device *device, struct region *region)
{
    (void)device;
    if (region->base)
        munmap(region->base, region->bytes);
    *region = (struct region){0};
}

const struct mapped_ops shm_ops = {shm_create, shm_map, shm_release};

const struct transport shm_transport = {.name = "shm", .serves_cpu = true, .mapped = &shm_ops};
