/* The shm transport: CPU ranks of one host map each other's inboxes from a memfd. */
#include "transports/shm/shm.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "lib/device/memory.h"
#include "lib/fd.h"

#define MEM_HANDLE_SHARED (MEM_HANDLE_PRIVATE + 1)

static chorale_status shm_map(const struct device *device, int fd, size_t arena_bytes,
                              size_t offset, size_t bytes, struct region *out)
{
    (void)device, (void)arena_bytes;
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    if (base == MAP_FAILED)
        return fail_errno("mapping %zu bytes of shared memory", bytes);
    madvise(base, bytes, MADV_DONTFORK); /* a forked child would keep the memory alive */
    *out = (struct region){.address = base, .base = base, .bytes = bytes};
    return CHORALE_OK;
}

static chorale_status shm_create(const struct device *device, size_t bytes, struct region *arena,
                                 int *fd)
{
    chorale_status status = host_create_shared(bytes, fd);
    return status == CHORALE_OK ? shm_map(device, *fd, bytes, 0, bytes, arena) : status;
}

static void shm_release(const struct device *device, struct region *region)
{
    (void)device;
    if (region->base)
        munmap(region->base, region->bytes);
    *region = (struct region){0};
}

const struct mapped_ops shm_ops = {.create = shm_create, .map = shm_map, .release = shm_release};

static chorale_status shm_export(const struct device *device, void *address, size_t bytes,
                                 struct mem_handle *handle, int *fds)
{
    (void)device;
    struct allocation allocation;
    if (!memory_find(address, bytes, &allocation) || allocation.fd < 0)
        return fail(CHORALE_ERR_UNAVAILABLE, "only large host allocations from this process's "
                                             "chorale_mem_alloc() can be shared between processes");
    if (allocation.private_pages)
        return fail(CHORALE_ERR_UNAVAILABLE, MEMORY_IS_PARTLY_PRIVATE);
    fd_fill_standard();
    *fds = fcntl(allocation.fd, F_DUPFD_CLOEXEC, 0);
    if (*fds < 0)
        return fail_errno("duplicating the allocation's descriptor");
    handle->kind = MEM_HANDLE_SHARED;
    handle->fd_count = 1;
    handle->base = (uintptr_t)allocation.base;
    handle->segment_bytes[0] = allocation.bytes;
    return CHORALE_OK;
}

static chorale_status shm_map_mem_handle(const struct device *device,
                                         const struct mem_handle *handle, const int *fds,
                                         struct region *out)
{
    if (handle->process == host_process_token()) {
        out->address = chorale_address(handle->base);
        return CHORALE_OK;
    }
    if (handle->kind != MEM_HANDLE_SHARED || handle->fd_count != 1)
        return fail(CHORALE_ERR_UNAVAILABLE, "it is private to its process");
    return shm_map(device, *fds, handle->segment_bytes[0], 0, handle->segment_bytes[0], out);
}

static void shm_unmap(const struct device *device, uint32_t kind, struct region *region)
{
    (void)kind;
    shm_release(device, region);
}

static bool shm_is_shared_in_process(const struct device *device, const void *address)
{
    (void)device, (void)address;
    return true;
}

static const struct ipc_ops shm_ipc_ops = {shm_export, shm_map_mem_handle, shm_unmap,
                                           shm_is_shared_in_process};

/* The cores' own speed is the limit. */
static struct link_cost shm_cost(struct path path)
{
    (void)path;
    return (struct link_cost){0};
}

const struct transport shm_transport = {
    .name = "shm", .cost = shm_cost, .serves_cpu = true, .mapped = &shm_ops, .ipc = &shm_ipc_ops};
