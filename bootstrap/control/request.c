#include "bootstrap/control/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "lib/backoff.h"

struct requests {
    uint64_t last_number;
    LIST_HEAD(, request) pending;
};

static void finish(struct request *request, int error)
{
    watch_stop(&request->watch);
    LIST_REMOVE(request, link);
    request->error = error;
    void (*on_end)(struct request *) = error == ECANCELED ? NULL : request->on_end;
    request->is_pending = false; /* a request without a callback may be freed from now on */
    if (on_end)
        on_end(request);
}

static void take_reply(void *context, struct message *message)
{
    const struct message_header *header = &message->header;
    struct request *request;
    LIST_FOREACH (request, &((struct requests *)context)->pending, link)
        if (request->number == header->tag && request->peer == header->from)
            break;
    if (request && header->bytes == request->reply_bytes)
        memcpy(request->reply, message->data, header->bytes);
    if (request)
        finish(request, header->bytes == request->reply_bytes ? 0 : ECONNREFUSED);
    message_free(message);
}

chorale_status requests_open(struct job *job)
{
    job->requests = calloc(1, sizeof *job->requests);
    if (!job->requests)
        return fail_memory("the list of requests");
    message_set_handler(job, SERVICE_REPLY, take_reply, job->requests);
    return CHORALE_OK;
}

void requests_close(struct job *job)
{
    free(job->requests);
}

static void take_loss(struct watch *watch, const struct peer_loss *loss)
{
    finish((struct request *)watch, loss->error ? loss->error : ECONNREFUSED);
}

void request_start(const struct job *job, uint32_t peer, struct outgoing outgoing, void *reply,
                   size_t reply_bytes, uint64_t timeout_ns, struct request *request)
{
    control_lock();
    request->watch.on_loss = take_loss;
    request->peer = peer;
    request->reply = reply;
    request->reply_bytes = reply_bytes;
    request->number = outgoing.tag = ++job->requests->last_number;
    request->deadline_ns = deadline_after(timeout_ns);
    request->is_pending = true;
    LIST_INSERT_HEAD(&job->requests->pending, request, link);
    outgoing.flags = MESSAGE_IS_REQUEST | MESSAGE_BOUNCES;
    if (message_post(job, peer, &outgoing) != CHORALE_OK ||
        message_watch(job, peer, &request->watch) != CHORALE_OK)
        finish(request, errno == EMFILE ? EMFILE : ENOMEM);
    control_unlock();
}

static void finish_if_pending(struct request *request, int error)
{
    control_lock();
    if (request->is_pending)
        finish(request, error);
    control_unlock();
}

bool request_poll(struct request *request)
{
    if (request->is_pending && clock_ns() >= request->deadline_ns)
        finish_if_pending(request, ETIMEDOUT);
    return !request->is_pending;
}

bool request_wait(struct request *request, uint64_t deadline_ns)
{
    for (struct backoff backoff = {0}; !request_poll(request); backoff_pause(&backoff))
        if (clock_ns() >= deadline_ns)
            return false;
    return true;
}

void request_cancel(struct request *request)
{
    finish_if_pending(request, ECANCELED);
}

void request_reply(struct job *job, struct message *message, const void *reply, size_t bytes)
{
    chorale_status status =
        message_post(job, message->header.from,
                     &(struct outgoing){SERVICE_REPLY, message->header.tag, reply, bytes,
                                        .flags = MESSAGE_MUST_ARRIVE});
    if (status != CHORALE_OK)
        job_fail(job, status);
    message_free(message);
}
