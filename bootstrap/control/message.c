#include "bootstrap/control/message.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "bootstrap/control/sender.h"
#include "bootstrap/socket/listener.h"
#include "lib/backoff.h"
#include "lib/fd.h"

#define LINGER_NS (250 * MILLISECOND)

/* A listener that cannot accept for this many ticks fails all its jobs. */
#define MAX_FAILED_ACCEPTS 3

struct shared_listener {
    struct listen_address interfaces; /* as asked for, without ports */
    struct listen_address address;
    struct listener *listener;
    struct event_source source;
    struct event_hook hook;
    uint32_t failed_accepts; /* in a row. The listener is paused between them */
    struct peer_table peers;
    LIST_HEAD(, mailbox) mailboxes;
    LIST_ENTRY(shared_listener) link;
};

struct mailbox {
    struct job *job;
    uint64_t id;
    struct shared_listener *listener;
    struct handler {
        message_handler *handle;
        void *context;
    } handlers[SERVICE_COUNT];
    atomic_bool is_holding;
    bool is_leaving;
    struct message_list held;
    LIST_ENTRY(mailbox) link;
};

static LIST_HEAD(, shared_listener) listeners;
static struct hash_table mailboxes; /* by id */

static void forget_parents_jobs(void)
{
    LIST_INIT(&listeners);
    mailboxes = (struct hash_table){0};
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parents_jobs);
}

/* A job that is still starting may not know the ranks' names yet. */
static void fail_job(struct job *job, chorale_status status)
{
    if (job->ring)
        job_fail(job, status);
    else
        fault_raise(&job->fault, status, "pid %d failed: %s", getpid(), chorale_last_error());
}

/* For a failure of what they share, when it is not known which of them it concerns. */
static void fail_all_jobs(const struct shared_listener *shared, chorale_status status)
{
    char reason[MESSAGE_BYTES] = "";
    text_append(reason, sizeof reason, "%s", chorale_last_error());
    const struct mailbox *mailbox;
    LIST_FOREACH (mailbox, &shared->mailboxes, link)
        fail_job(mailbox->job, fail(status, "%s", reason));
}

static void dispatch(struct mailbox *mailbox, struct message *message)
{
    const struct message_header *header = &message->header;
    const struct handler *handler = &mailbox->handlers[header->service];
    if (!handler->handle && mailbox->is_holding) {
        STAILQ_INSERT_TAIL(&mailbox->held, message, link);
        return;
    }
    bool is_valid = header->from < mailbox->job->size;
    if (handler->handle && is_valid) {
        handler->handle(handler->context, message);
        return;
    }
    if (header->flags & MESSAGE_IS_REQUEST && is_valid) /* an empty reply is a refusal */
        message_post(mailbox->job, header->from,
                     &(struct outgoing){.service = SERVICE_REPLY,
                                        .tag = header->tag,
                                        .flags = MESSAGE_MUST_ARRIVE});
    message_free(message);
}

static enum delivery deliver(const struct message_header *header, struct sha256_digest signature,
                             const struct nonce *nonce, struct message *message)
{
    struct mailbox *mailbox = hash_table_find(&mailboxes, header->destination);
    enum delivery delivery =
        !mailbox ? DESTINATION_HAS_LEFT
        : signatures_match(signature, frame_sign(header, &mailbox->job->secret, nonce)) ? DELIVERED
                                                                                        : FORGED;
    if (delivery != DELIVERED || header->service < SERVICE_RING || header->service >= SERVICE_COUNT)
        message_free(message);
    else if (message)
        dispatch(mailbox, message);
    else
        fail_job(mailbox->job, fail_memory("a message"));
    return delivery;
}

static void report_undelivered(const struct message_header *header, int error)
{
    const struct mailbox *mailbox = hash_table_find(&mailboxes, header->source);
    if (mailbox && header->to < mailbox->job->size)
        job_fail(mailbox->job, job_fail_to_connect(mailbox->job, header->to, error));
}

static chorale_status pass_connection(struct mailbox *mailbox, const struct hello *hello, int fd)
{
    bool is_known = hello->service < SERVICE_RING;
    struct message *message =
        is_known ? message_alloc(&(struct message_header){.tag = hello->tag,
                                                          .from = (uint32_t)hello->from,
                                                          .service = (uint8_t)hello->service,
                                                          .fd_count = 1})
                 : NULL;
    if (!message) {
        fd_close(&fd);
        return is_known ? fail_memory("a connection") : CHORALE_OK;
    }
    *message->fds = fd;
    dispatch(mailbox, message);
    return CHORALE_OK;
}

static void take_connection(struct shared_listener *shared, const struct hello *hello, int fd)
{
    struct mailbox *mailbox = hash_table_find(&mailboxes, hello->to);
    chorale_status status;
    if (hello->service == SERVICE_OF_FRAMES) {
        if ((status = peer_accept(&shared->peers, hello, fd)) != CHORALE_OK)
            fail_all_jobs(shared, status);
    } else if (!mailbox) {
        fd_close(&fd);
    } else if ((status = pass_connection(mailbox, hello, fd)) != CHORALE_OK) {
        fail_job(mailbox->job, status);
    }
}

static void serve_listener(void *context)
{
    struct shared_listener *shared = context;
    struct hello hello;
    int fd;
    chorale_status status = listener_next(shared->listener, &hello, &fd);
    if (fd >= 0)
        take_connection(shared, &hello, fd);
    shared->failed_accepts = status == CHORALE_OK ? 0 : shared->failed_accepts + 1;
    if (status == CHORALE_OK)
        return;
    event_loop_remove(listener_fd(shared->listener));
    if (shared->failed_accepts >= MAX_FAILED_ACCEPTS)
        fail_all_jobs(shared, status);
}

static void run_hook(void *context, bool is_tick)
{
    struct shared_listener *shared = context;
    if (is_tick)
        listener_sweep(shared->listener);
    if (is_tick && shared->failed_accepts)
        event_loop_add(listener_fd(shared->listener), EPOLLIN, &shared->source);
    peer_table_serve(&shared->peers, is_tick);
}

static const struct secret *find_secret(void *listener, uint64_t to)
{
    const struct mailbox *mailbox = hash_table_find(&mailboxes, to);
    return mailbox && mailbox->listener == listener ? &mailbox->job->secret : NULL;
}

static chorale_status open_listener(const struct listen_address *interfaces,
                                    struct shared_listener **out)
{
    LIST_FOREACH (*out, &listeners, link)
        if (memcmp(&(*out)->interfaces, interfaces, sizeof *interfaces) == 0)
            return CHORALE_OK;
    struct shared_listener *shared = calloc(1, sizeof *shared);
    if (!shared)
        return fail_memory("a listener");
    memcpy(&shared->interfaces, interfaces, sizeof *interfaces);
    shared->address = *interfaces;
    shared->address.unix_name = ANY_UNIX_NAME;
    shared->source = (struct event_source){serve_listener, shared};
    chorale_status status = listener_open(&shared->address, find_secret, shared, &shared->listener);
    if (status == CHORALE_OK &&
        !event_loop_add(listener_fd(shared->listener), EPOLLIN, &shared->source))
        status = fail_errno("watching a listener");
    if (status != CHORALE_OK) {
        listener_close(shared->listener);
        free(shared);
        return status;
    }
    shared->peers = (struct peer_table){.process = listen_address_id(&shared->address),
                                        .deliver = deliver,
                                        .report_undelivered = report_undelivered};
    shared->hook = (struct event_hook){.run = run_hook, .context = shared};
    event_loop_add_hook(&shared->hook);
    LIST_INSERT_HEAD(&listeners, shared, link);
    *out = shared;
    return CHORALE_OK;
}

/* The listener closes first, so that a peer which sees a connection end finds no other open. */
static void close_listener_if_unused(struct shared_listener *shared)
{
    if (!LIST_EMPTY(&shared->mailboxes))
        return;
    LIST_REMOVE(shared, link);
    event_loop_remove_hook(&shared->hook);
    event_loop_remove(listener_fd(shared->listener));
    listener_close(shared->listener);
    peer_table_close(&shared->peers);
    free(shared);
}

static chorale_status add_mailbox(struct job *job, struct shared_listener *shared,
                                  struct rank_info *self)
{
    static uint64_t last_id;
    struct mailbox *mailbox = malloc(sizeof *mailbox);
    if (!mailbox || !hash_table_insert(&mailboxes, ++last_id, mailbox)) {
        free(mailbox);
        close_listener_if_unused(shared);
        return fail_memory("a mailbox");
    }
    *mailbox = (struct mailbox){job, last_id, shared, .is_holding = true};
    STAILQ_INIT(&mailbox->held);
    LIST_INSERT_HEAD(&shared->mailboxes, mailbox, link);
    job->mailbox = mailbox;
    self->listen_address = shared->address;
    self->id = mailbox->id;
    return CHORALE_OK;
}

chorale_status mailbox_open(struct job *job, const struct job *parent, struct rank_info *self)
{
    struct listen_address interfaces;
    chorale_status status =
        parent ? CHORALE_OK : listen_address_from_interfaces(job->settings.ifname, &interfaces);
    if (status != CHORALE_OK || (status = event_loop_ref()) != CHORALE_OK)
        return status;
    control_lock();
    struct shared_listener *shared = parent ? parent->mailbox->listener : NULL;
    if (!parent)
        status = open_listener(&interfaces, &shared);
    if (status == CHORALE_OK)
        status = add_mailbox(job, shared, self);
    control_unlock();
    if (status != CHORALE_OK)
        event_loop_unref();
    return status;
}

void mailbox_close(struct job *job)
{
    struct mailbox *mailbox = job->mailbox;
    if (!mailbox)
        return;
    control_lock();
    hash_table_remove(&mailboxes, mailbox->id);
    LIST_REMOVE(mailbox, link);
    close_listener_if_unused(mailbox->listener);
    control_unlock();
    event_loop_unref();
    message_list_free(&mailbox->held);
    free(mailbox);
    job->mailbox = NULL;
}

static void dispatch_held(struct mailbox *mailbox)
{
    struct message_list held = STAILQ_HEAD_INITIALIZER(held);
    STAILQ_CONCAT(&held, &mailbox->held);
    for (struct message *message; (message = STAILQ_FIRST(&held)); dispatch(mailbox, message))
        STAILQ_REMOVE_HEAD(&held, link);
}

void message_set_handler(struct job *job, enum service service, message_handler *handle,
                         void *context)
{
    control_lock();
    job->mailbox->handlers[service] = (struct handler){handle, context};
    dispatch_held(job->mailbox);
    control_unlock();
}

void mailbox_stop_holding(struct job *job)
{
    control_lock();
    job->mailbox->is_holding = false;
    dispatch_held(job->mailbox);
    control_unlock();
}

static struct route route_to(const struct job *job, uint32_t peer)
{
    const struct rank_info *info = &job->ranks[peer];
    return (struct route){
        {.source = job->mailbox->id, .destination = info->id, .from = job->rank, .to = peer},
        &job->secret,
        &info->listen_address,
        job_can_pass_fds(job, peer),
        job->mailbox->is_holding};
}

static chorale_status copy_fds(const struct outgoing *outgoing, struct message *message)
{
    if (outgoing->fd_count)
        fd_fill_standard();
    for (size_t i = 0; i < outgoing->fd_count; i++) {
        message->fds[i] = fd_keep_from_children(fcntl(outgoing->fds[i], F_DUPFD_CLOEXEC, 0));
        if (message->fds[i] < 0)
            return fail_errno("copying a descriptor");
    }
    return CHORALE_OK;
}

chorale_status message_post(const struct job *job, uint32_t peer, const struct outgoing *outgoing)
{
    struct route route = route_to(job, peer);
    struct message_header header = route.header;
    header.tag = outgoing->tag;
    header.bytes = (uint32_t)outgoing->bytes;
    header.service = outgoing->service;
    header.fd_count = (uint8_t)outgoing->fd_count;
    header.flags = outgoing->flags;
    struct message *message = message_alloc(&header);
    chorale_status status = message ? copy_fds(outgoing, message) : fail_memory("a message");
    if (status != CHORALE_OK) {
        message_free(message);
        return status;
    }
    if (outgoing->bytes)
        memcpy(message->data, outgoing->data, outgoing->bytes);
    control_lock();
    status = peer_send(&job->mailbox->listener->peers, &route, message);
    control_unlock();
    return status;
}

chorale_status message_watch(const struct job *job, uint32_t peer, struct watch *watch)
{
    watch->route = route_to(job, peer);
    return peer_watch(&job->mailbox->listener->peers, watch);
}

struct backlog message_find_backlog(const struct job *job, uint32_t peer, uint8_t service)
{
    struct route route = route_to(job, peer == ANY_RANK ? job->rank : peer);
    control_lock();
    struct backlog backlog =
        peer_find_backlog(&job->mailbox->listener->peers, peer == ANY_RANK ? NULL : &route,
                          job->mailbox->id, service);
    control_unlock();
    return backlog;
}

static bool is_last_to_leave(struct mailbox *own)
{
    const struct mailbox *other;
    control_lock();
    own->is_leaving = true;
    LIST_FOREACH (other, &own->listener->mailboxes, link)
        if (!other->is_leaving)
            break;
    control_unlock();
    return !other;
}

static bool holds_back_goodbyes(const struct shared_listener *shared)
{
    control_lock();
    bool is_backed_up = peer_table_is_backed_up(&shared->peers, SERVICE_RING);
    control_unlock();
    return is_backed_up;
}

/* The time runs from when the peer began to lag, so many jobs do not each wait for it in turn. */
void message_linger(const struct job *job)
{
    struct backoff backoff = {0};
    for (;; backoff_pause(&backoff)) {
        struct backlog backlog = message_find_backlog(job, ANY_RANK, ANY_SERVICE);
        if (!backlog.bytes || clock_ns() - backlog.since_ns > LINGER_NS)
            break;
    }
    if (!is_last_to_leave(job->mailbox))
        return;
    uint64_t deadline_ns = deadline_after(job_peer_timeout_ns(job));
    while (holds_back_goodbyes(job->mailbox->listener) && clock_ns() < deadline_ns &&
           fault_status(&job->fault) == CHORALE_OK)
        backoff_pause(&backoff);
}
