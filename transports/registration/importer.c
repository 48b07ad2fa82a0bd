/* The side of share.h that maps other ranks' memory. */
#include <stdlib.h>

#include "bootstrap/control/control.h"
#include "bootstrap/control/desk.h"
#include "bootstrap/socket/socket.h"
#include "lib/hash_table.h"
#include "lib/work_queue.h"
#include "transports/registration/protocol.h"

/* For a peer to finish a request that it has begun. */
#define TRANSFER_NS (30 * SECOND)

struct guest {
    struct chore chore;
    uint32_t kind; /* of its deed */
    struct region region;
};

struct mapper {
    const struct circle *circle;
    struct desk desk;
    struct hash_table guests; /* by peer and key */
    struct clerk unmapper;
};

static uint64_t name_guest(uint32_t peer, uint32_t key)
{
    return (uint64_t)peer << 32 | key;
}

static void release(void *context, void *value)
{
    const struct circle *circle = ((struct mapper *)context)->circle;
    struct guest *guest = value;
    circle->ops->unmap(circle->device, guest->kind, &guest->region);
    free(guest);
}

static void unmap(void *context, struct chore *chore)
{
    release(context, chore);
}

/* Unmapping may wait for this rank's kernels, which may be waiting for the rank that asks. So it is
 * left to a thread that nobody waits for. */
static void unmap_key(struct mapper *mapper, uint32_t peer, uint32_t key)
{
    struct guest *guest = hash_table_find(&mapper->guests, name_guest(peer, key));
    if (guest && clerk_post(&mapper->unmapper, &guest->chore) == CHORALE_OK)
        hash_table_remove(&mapper->guests, name_guest(peer, key));
}

static chorale_status map_key(struct mapper *mapper, uint32_t peer,
                              const struct share_request *request, const int *fds, uint64_t *shift)
{
    uint64_t name = name_guest(peer, request->key);
    if (hash_table_find(&mapper->guests, name))
        return fail(CHORALE_ERR_PEER, "its key is in use");
    struct guest *guest = malloc(sizeof *guest);
    if (!guest || !hash_table_insert(&mapper->guests, name, guest)) {
        free(guest);
        return fail_memory("a mapping");
    }
    *guest = (struct guest){.kind = request->deed.kind};
    const struct circle *circle = mapper->circle;
    chorale_status status = circle->ops->map(circle->device, &request->deed, fds, &guest->region);
    *shift = (uintptr_t)guest->region.address - request->deed.base;
    if (status != CHORALE_OK)
        free(hash_table_remove(&mapper->guests, name));
    return status;
}

static bool serve(void *context, struct visitor *visitor)
{
    struct mapper *mapper = context;
    int fd = visitor->fd, fds[MAX_SEGMENTS];
    uint64_t deadline_ns = deadline_after(TRANSFER_NS);
    struct share_request request;
    if (!socket_receive(fd, &request, sizeof request, deadline_ns) ||
        request.deed.fd_count > MAX_SEGMENTS)
        return false;
    uint32_t count = 0;
    while (count < request.deed.fd_count && socket_receive_fd(fd, deadline_ns, &fds[count]))
        count++;
    bool is_whole = count == request.deed.fd_count;
    struct share_reply reply = {0};
    if (is_whole && !request.maps)
        unmap_key(mapper, visitor->peer, request.key);
    else if (is_whole && map_key(mapper, visitor->peer, &request, fds, &reply.shift) != CHORALE_OK)
        text_append(reply.obstacle, sizeof reply.obstacle, "%s", chorale_last_error());
    fds_close(fds, count);
    return is_whole && socket_send(fd, &reply, sizeof reply, deadline_after(TRANSFER_NS));
}

/* If this fails the peer sees a closed connection, and stages its calls. */
static void take_connection(void *context, const struct hello *hello, int fd)
{
    desk_admit(&((struct mapper *)context)->desk, hello->from, fd, 0);
}

chorale_status mapper_open(const struct circle *circle, struct mapper **out)
{
    struct mapper *mapper = *out = calloc(1, sizeof *mapper);
    if (!mapper)
        return fail_memory("the mapper");
    mapper->circle = circle;
    desk_init("chorale-mapper", serve, mapper, &mapper->desk);
    clerk_init("chorale-unmap", unmap, mapper, &mapper->unmapper);
    control_set_taker(circle->job->control, PURPOSE_SHARE, take_connection, mapper);
    return CHORALE_OK;
}

void mapper_close(struct mapper *mapper)
{
    if (!mapper)
        return;
    control_set_taker(mapper->circle->job->control, PURPOSE_SHARE, NULL, NULL);
    desk_close(&mapper->desk, NULL);
    clerk_close(&mapper->unmapper);
    hash_table_clear(&mapper->guests, release, mapper);
    free(mapper);
}
