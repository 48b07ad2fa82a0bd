#include "transports/registration/importer.h"

#include <stdlib.h>

#include "bootstrap/control/request.h"
#include "lib/device/exit_guard.h"

struct imported_region {
    struct work_item item;
    uint32_t kind; /* of its handle */
    struct region region;
};

struct importer {
    const struct peer_set *set;
    struct work_queue worker, unmapper;
    struct hash_table regions; /* by peer and key; the worker's */
};

static uint64_t name_region(uint32_t peer, uint32_t key)
{
    return (uint64_t)peer << 32 | key;
}

static void release(void *context, void *value)
{
    const struct peer_set *set = ((struct importer *)context)->set;
    struct imported_region *imported = value;
    set->ops->unmap(set->device, imported->kind, &imported->region);
    free(imported);
}

static void unmap(void *context, struct work_item *item)
{
    const struct device *device = ((struct importer *)context)->set->device;
    if (!exit_guard_enter(device))
        return;
    release(context, item);
    exit_guard_leave(device);
}

/* Unmapping may wait for this rank's kernels, which may be waiting for the rank that asks. So it is
 * left to a queue that nobody waits for. */
static void unmap_key(struct importer *importer, uint32_t peer, uint32_t key)
{
    struct imported_region *imported = hash_table_find(&importer->regions, name_region(peer, key));
    if (imported && work_queue_post(&importer->unmapper, &imported->item) == CHORALE_OK)
        hash_table_remove(&importer->regions, name_region(peer, key));
}

static chorale_status map_key(struct importer *importer, const struct message *message,
                              uint64_t *shift)
{
    const struct import_request *request = (const struct import_request *)message->data;
    uint64_t name = name_region(message->header.from, request->key);
    if (message->lacks_fds)
        return fail(CHORALE_ERR_SYSTEM, "its process has run out of descriptors");
    if (request->handle.fd_count != message->header.fd_count ||
        request->handle.fd_count > MAX_SEGMENTS || hash_table_find(&importer->regions, name))
        return fail(CHORALE_ERR_PEER, "the request is broken");
    struct imported_region *imported = malloc(sizeof *imported);
    if (!imported || !hash_table_insert(&importer->regions, name, imported)) {
        free(imported);
        return fail_memory("a mapping");
    }
    *imported = (struct imported_region){.kind = request->handle.kind};
    const struct peer_set *set = importer->set;
    chorale_status status =
        set->ops->map(set->device, &request->handle, message->fds, &imported->region);
    *shift = (uintptr_t)imported->region.address - request->handle.base;
    if (status != CHORALE_OK)
        free(hash_table_remove(&importer->regions, name));
    return status;
}

/* If the status is a failure, the peer stages its calls. */
static void reply(struct importer *importer, struct message *message, chorale_status status,
                  uint64_t shift)
{
    struct import_reply answer = {.shift = shift};
    if (status != CHORALE_OK)
        text_append(answer.reason, sizeof answer.reason, "%s", chorale_last_error());
    if (message->header.flags & MESSAGE_IS_REQUEST)
        request_reply(importer->set->job, message, &answer, sizeof answer);
    else
        message_free(message);
}

static void serve(void *context, struct work_item *item)
{
    const struct device *device = ((struct importer *)context)->set->device;
    struct message *message = (struct message *)item;
    const struct import_request *request = (const struct import_request *)message->data;
    uint64_t shift = 0;
    chorale_status status = CHORALE_OK;
    if (!request->maps) {
        unmap_key(context, message->header.from, request->key);
    } else if (exit_guard_enter(device)) {
        status = map_key(context, message, &shift);
        exit_guard_leave(device);
    } else {
        status = fail(CHORALE_ERR_UNAVAILABLE, "its process is exiting");
    }
    reply(context, message, status, shift);
}

static void pass_to_worker(void *context, struct message *message)
{
    struct importer *importer = context;
    chorale_status status = message->header.bytes == sizeof(struct import_request)
                                ? work_queue_post(&importer->worker, &message->item)
                                : fail(CHORALE_ERR_PEER, "the request is broken");
    if (status != CHORALE_OK)
        reply(importer, message, status, 0);
}

chorale_status importer_open(const struct peer_set *set, struct importer **out)
{
    struct importer *importer = *out = calloc(1, sizeof *importer);
    if (!importer)
        return fail_memory("the importer");
    importer->set = set;
    work_queue_init(serve, importer, &importer->worker);
    work_queue_init(unmap, importer, &importer->unmapper);
    message_set_handler(set->job, SERVICE_REGISTRATION, pass_to_worker, importer);
    return CHORALE_OK;
}

void importer_close(struct importer *importer)
{
    if (!importer)
        return;
    message_set_handler(importer->set->job, SERVICE_REGISTRATION, NULL, NULL);
    work_queue_close(&importer->worker);
    work_queue_close(&importer->unmapper);
    hash_table_clear(&importer->regions, release, importer);
    free(importer);
}
