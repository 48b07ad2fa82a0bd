#include "transports/registration/exporter.h"

#include <chorale/device/detail/window.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/control/request.h"
#include "lib/device/exit_guard.h"
#include "lib/fd.h"

struct peer_request {
    struct request request;
    struct exporter *exporter;
    struct import_reply reply;
    bool is_open; /* its reply has yet to be passed on */
};

struct exporter {
    const struct peer_set *set;
    struct export_source source;
    struct work_queue worker;
    struct work_item item;
    atomic_bool is_queued, is_closing;
    atomic_bool has_changed[CHORALE_WINDOWS];

    /* The worker's. */
    uint32_t sent_keys[CHORALE_WINDOWS]; /* that the peers know */
    uint32_t window;                     /* the latest to have had its turn */
    uint32_t open_requests;
    char own_reason[IMPORT_REASON_BYTES]; /* why that window's handle is private, if it is */
    struct peer_request requests[];
};

static chorale_status schedule(struct exporter *exporter)
{
    if (exporter->is_closing || atomic_exchange(&exporter->is_queued, true))
        return CHORALE_OK;
    chorale_status status = work_queue_post(&exporter->worker, &exporter->item);
    if (status != CHORALE_OK)
        exporter->is_queued = false;
    return status;
}

static void on_end(struct request *request)
{
    struct exporter *exporter = ((struct peer_request *)request)->exporter;
    chorale_status status = schedule(exporter);
    if (status != CHORALE_OK)
        job_fail(exporter->set->job, status);
}

static void pass_on_reply(struct exporter *exporter, uint32_t index)
{
    struct peer_request *each = &exporter->requests[index];
    struct import_reply *reply = &each->reply;
    errno = each->request.error;
    if (each->request.error)
        snprintf(reply->reason, sizeof reply->reason, "it cannot be reached: %m");
    reply->reason[sizeof reply->reason - 1] = '\0';
    if (*reply->reason && *exporter->own_reason)
        memcpy(reply->reason, exporter->own_reason, sizeof reply->reason);
    exporter->source.on_reply(exporter->source.context, exporter->sent_keys[exporter->window],
                              index, reply);
    each->is_open = false;
    exporter->open_requests--;
}

/* A peer that this does not reach keeps the mapping until it closes. */
static void send_unmap(const struct peer_set *set, uint32_t key)
{
    struct import_request unmap = {.key = key};
    for (uint32_t i = 0; i < set->count; i++)
        message_post(set->job, set->peers[i],
                     &(struct outgoing){SERVICE_REGISTRATION, .data = &unmap, sizeof unmap});
}

static void send_map(struct exporter *exporter, uint32_t key)
{
    const struct peer_set *set = exporter->set;
    struct import_request map = {key, .maps = true};
    int fds[MAX_SEGMENTS];
    *exporter->own_reason = '\0';
    chorale_status status;
    if (exit_guard_enter(set->device)) {
        status = exporter->source.export(exporter->source.context, key, &map.handle, fds);
        exit_guard_leave(set->device);
    } else {
        status = fail(CHORALE_ERR_UNAVAILABLE, "this process is exiting");
    }
    if (status != CHORALE_OK)
        text_append(exporter->own_reason, sizeof exporter->own_reason, "%s", chorale_last_error());
    struct outgoing outgoing = {SERVICE_REGISTRATION, .data = &map, sizeof map, fds,
                                map.handle.fd_count};
    exporter->open_requests = set->count;
    for (uint32_t i = 0; i < set->count; i++) {
        struct peer_request *each = &exporter->requests[i];
        each->is_open = true;
        request_start(set->job, set->peers[i], outgoing, &each->reply, sizeof each->reply, NEVER,
                      &each->request);
    }
    fds_close(fds, map.handle.fd_count);
}

static void update_window(struct exporter *exporter)
{
    uint32_t key = exporter->source.key_in(exporter->source.context, exporter->window);
    uint32_t *sent_key = &exporter->sent_keys[exporter->window];
    if (key == *sent_key || fault_status(&exporter->set->job->fault) != CHORALE_OK)
        return;
    if (*sent_key != CHORALE_NO_KEY)
        send_unmap(exporter->set, *sent_key);
    *sent_key = key;
    if (key != CHORALE_NO_KEY)
        send_map(exporter, key);
}

static void advance(void *context, struct work_item *item)
{
    (void)item;
    struct exporter *exporter = context;
    exporter->is_queued = false;
    for (uint32_t i = 0; i < exporter->set->count; i++)
        if (exporter->requests[i].is_open && !exporter->requests[i].request.is_pending)
            pass_on_reply(exporter, i);
    for (uint32_t i = 0; i < CHORALE_WINDOWS && !exporter->open_requests; i++) {
        exporter->window = (exporter->window + 1) % CHORALE_WINDOWS;
        atomic_bool *has_changed = &exporter->has_changed[exporter->window];
        if (*has_changed && atomic_exchange(has_changed, false) && !exporter->is_closing)
            update_window(exporter);
    }
}

chorale_status exporter_post(struct exporter *exporter, uint32_t window)
{
    exporter->has_changed[window] = true;
    return schedule(exporter);
}

chorale_status exporter_open(const struct peer_set *set, struct export_source source,
                             struct exporter **out)
{
    struct exporter *exporter = *out =
        calloc(1, sizeof *exporter + set->count * sizeof *exporter->requests);
    if (!exporter)
        return fail_memory("the exporter");
    exporter->set = set;
    exporter->source = source;
    for (uint32_t i = 0; i < set->count; i++) {
        exporter->requests[i].request.on_end = on_end;
        exporter->requests[i].exporter = exporter;
    }
    work_queue_init(advance, exporter, &exporter->worker);
    return CHORALE_OK;
}

void exporter_close(struct exporter *exporter)
{
    if (!exporter)
        return;
    control_lock(); /* so that no reply is just scheduling the worker */
    exporter->is_closing = true;
    control_unlock();
    work_queue_close(&exporter->worker);
    for (uint32_t i = 0; i < exporter->set->count; i++)
        request_cancel(&exporter->requests[i].request);
    free(exporter);
}
