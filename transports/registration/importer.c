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
    struct work_item chore;
    uint32_t kind; /* of its deed */
    struct region region;
};

struct importer {
    const struct peer_set *peer_set;
    struct desk desk;
    struct hash_table guests; /* by peer and key */
    struct work_queue unmapper;
};

static uint64_t name_guest(uint32_t peer, uint32_t key)
{
    return (uint64_t)peer << 32 | key;
}

static void release(void *context, void *value)
{
    const struct peer_set *peer_set = ((struct importer *)context)->peer_set;
    struct guest *guest = value;
    peer_set->ops->unmap(peer_set->device, guest->kind, &guest->region);
    free(guest);
}

static void unmap(void *context, struct work_item *chore)
{
    release(context, chore);
}

/* Unmapping may wait for this rank's kernels, which may be waiting for the rank that asks. So it is
 * left to a thread that nobody waits for. */
static void unmap_key(struct importer *importer, uint32_t peer, uint32_t key)
{
    struct guest *guest = hash_table_find(&importer->guests, name_guest(peer, key));
    if (guest && work_queue_post(&importer->unmapper, &guest->chore) == CHORALE_OK)
        hash_table_remove(&importer->guests, name_guest(peer, key));
}

static chorale_status map_key(struct importer *importer, uint32_t peer,
                              const struct share_request *request, const int *fds, uint64_t *shift)
{
    uint64_t name = name_guest(peer, request->key);
    if (hash_table_find(&importer->guests, name))
        return fail(CHORALE_ERR_PEER, "its key is in use");
    struct guest *guest = malloc(sizeof *guest);
    if (!guest || !hash_table_insert(&importer->guests, name, guest)) {
        free(guest);
        return fail_memory("a mapping");
    }
    *guest = (struct guest){.kind = request->mem_handle.kind};
    const struct peer_set *peer_set = importer->peer_set;
    chorale_status status =
        peer_set->ops->map(peer_set->device, &request->mem_handle, fds, &guest->region);
    *shift = (uintptr_t)guest->region.address - request->mem_handle.base;
    if (status != CHORALE_OK)
        free(hash_table_remove(&importer->guests, name));
    return status;
}

static bool serve(void *context, struct visitor *visitor)
{
    struct importer *importer = context;
    int fd = visitor->fd, fds[MAX_SEGMENTS];
    uint64_t deadline_ns = deadline_after(TRANSFER_NS);
    struct share_request request;
    if (!socket_receive(fd, &request, sizeof request, deadline_ns) ||
        request.mem_handle.fd_count > MAX_SEGMENTS)
        return false;
    uint32_t count = 0;
    while (count < request.mem_handle.fd_count && socket_receive_fd(fd, deadline_ns, &fds[count]))
        count++;
    bool is_whole = count == request.mem_handle.fd_count;
    struct share_reply reply = {0};
    if (is_whole && !request.maps)
        unmap_key(importer, visitor->peer, request.key);
    else if (is_whole &&
             map_key(importer, visitor->peer, &request, fds, &reply.shift) != CHORALE_OK)
        text_append(reply.obstacle, sizeof reply.obstacle, "%s", chorale_last_error());
    fds_close(fds, count);
    return is_whole && socket_send(fd, &reply, sizeof reply, deadline_after(TRANSFER_NS));
}

/* If this fails the peer sees a closed connection, and stages its calls. */
static void take_connection(void *context, const struct hello *hello, int fd)
{
    desk_admit(&((struct importer *)context)->desk, hello->from, fd, 0);
}

chorale_status importer_open(const struct peer_set *peer_set, struct importer **out)
{
    struct importer *importer = *out = calloc(1, sizeof *importer);
    if (!importer)
        return fail_memory("the mapper");
    importer->peer_set = peer_set;
    desk_init("chorale-mapper", serve, importer, &importer->desk);
    work_queue_init("chorale-unmap", unmap, importer, &importer->unmapper);
    control_set_handler(peer_set->job->control, SERVICE_SHARE, take_connection, importer);
    return CHORALE_OK;
}

void importer_close(struct importer *importer)
{
    if (!importer)
        return;
    control_set_handler(importer->peer_set->job->control, SERVICE_SHARE, NULL, NULL);
    desk_close(&importer->desk, NULL);
    work_queue_close(&importer->unmapper);
    hash_table_clear(&importer->guests, release, importer);
    free(importer);
}
