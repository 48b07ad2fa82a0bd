/* The entry point that gives users' kernels a multicast address. */
#include <chorale_channel.h>
#include <stdlib.h>

#include "collectives/api/checks.h"
#include "transports/registration/registry.h"

static chorale_status find_offset(const struct links *links, const void *memory, size_t bytes,
                                  uint64_t *offset)
{
    const struct multicast *multicast = &links->multicast;
    uint32_t key = registry_find_key(links->registry, memory, bytes);
    struct chorale_window window;
    chorale_status status = links->device->ops->copy(
        links->device, &multicast->windows[key % CHORALE_WINDOWS], sizeof window, &window);
    bool is_bound = status == CHORALE_OK && key != CHORALE_NO_KEY && window.key == key;
    *offset = is_bound ? (uintptr_t)memory + window.shift : 0;
    return status;
}

/* The switch uses one offset for all ranks. */
static chorale_status agree(chorale_comm *comm, const void *memory, size_t bytes, void **all)
{
    struct exec_context *ctx = &comm->ctx;
    uint64_t own[] = {0, bytes}, (*each)[2] = calloc(ctx->job.size, sizeof *each);
    chorale_status status =
        each ? find_offset(&ctx->links, memory, bytes, own) : fail_memory("a message");
    status = status == CHORALE_OK ? chorale_bootstrap_allgather(own, each, sizeof own, comm)
                                  : job_fail(&ctx->job, status);
    bool is_common = status == CHORALE_OK && own[0];
    for (uint32_t rank = 0; is_common && rank < ctx->job.size; rank++)
        is_common = each[rank][0] == own[0] && each[rank][1] == own[1];
    *all = is_common ? ctx->links.multicast.all + own[0] : NULL;
    free(each);
    return status;
}

chorale_status chorale_multicast_pointer(void *memory, size_t bytes, chorale_comm *comm, void **all)
{
    if (!all || !memory)
        return refuse_null(__func__, all ? "memory" : "all");
    *all = NULL;
    chorale_status status = comm_check(__func__, comm);
    if (status != CHORALE_OK || !comm->ctx.links.multicast.windows)
        return status;
    comm_ref(comm);
    status = agree(comm, memory, bytes, all);
    comm_unref(comm);
    return status;
}
