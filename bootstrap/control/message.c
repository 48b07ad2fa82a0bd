#include "bootstrap/control/message.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/control/control.h"
#include "bootstrap/control/desk.h"
#include "bootstrap/socket/socket.h"
#include "lib/backoff.h"
#include "lib/hash_table.h"

struct connection {
    pthread_mutex_t lock; /* held for a whole letter */
    atomic_int fd;
    uint32_t peer;
    struct connection *next;
};

/* What is unmatched for one sender and tag: letters, or else refused receives. Never neither. */
struct queue {
    struct message *first, **end;
    uint64_t skips;
};

struct messages {
    struct job *job;
    struct desk desk;
    _Atomic(struct connection *) connections; /* a list, which only grows */

    pthread_mutex_t lock;        /* over the rest */
    struct connection **by_peer; /* two each, for letters without descriptors and with them */
    struct hash_table queues;
};

/* How much of a letter the desk has. */
struct reading {
    struct message_header header;
    struct message *message; /* once the envelope is whole; it counts the descriptors so far */
    size_t bytes;            /* of the envelope, and then of the letter */
};

void message_free(struct message *message)
{
    if (message)
        fds_close(message->fds, message->header.fd_count);
    free(message);
}

static size_t data_bytes(struct message_header header)
{
    return header.bytes == MESSAGE_REFUSED ? 0 : header.bytes;
}

static chorale_status letter_make(uint32_t peer, struct message_header header, struct message **out)
{
    if (data_bytes(header) > CHORALE_MAX_MESSAGE_BYTES || header.fd_count > MAX_MESSAGE_FDS)
        return fail(CHORALE_ERR_PEER, "rank %u sent a broken message", peer);
    size_t room = round_up(data_bytes(header), sizeof(int));
    struct message *message = *out = malloc(sizeof *message + room + header.fd_count * sizeof(int));
    if (!message)
        return fail_memory("a message");
    *message =
        (struct message){{header.tag, header.bytes, 0}, peer, .fds = (int *)(message->data + room)};
    return CHORALE_OK;
}

/* Fails the job for a letter that just one of its two ends has refused. */
static void diagnose_refusal(struct job *job, const struct message *message)
{
    bool by_sender = message->header.bytes == MESSAGE_REFUSED;
    char call[64] = "";
    if (message->header.tag == MESSAGE_TAG_GATHER)
        text_append(call, sizeof call, "chorale_bootstrap_allgather");
    else
        text_append(call, sizeof call, "chorale_bootstrap_%s with tag %" PRIu64,
                    by_sender ? "send" : "recv", message->header.tag);
    fault_raise(&job->fault, CHORALE_ERR_MISMATCH,
                "%s had its %s refused for a bad argument, but %s made the matching call",
                job_name(job, by_sender ? message->peer : job->rank).text, call,
                job_name(job, by_sender ? job->rank : message->peer).text);
}

static void discard_skipped(struct job *job, struct message *message)
{
    if (message->header.bytes != MESSAGE_REFUSED)
        diagnose_refusal(job, message);
    message_free(message);
}

static uint64_t key_of(uint32_t peer, uint64_t tag)
{
    return tag * CHORALE_MAX_RANKS + peer;
}

/* Makes it if there is none. Without the memory, it fails the job and returns NULL. */
static struct queue *queue_for(struct messages *messages, uint64_t key)
{
    struct queue *queue = hash_table_find(&messages->queues, key);
    if (queue)
        return queue;
    queue = malloc(sizeof *queue);
    if (queue && hash_table_insert(&messages->queues, key, queue)) {
        *queue = (struct queue){.end = &queue->first};
        return queue;
    }
    free(queue);
    job_fail(messages->job, fail_memory("a message"));
    return NULL;
}

static struct message *dequeue(struct messages *messages, uint64_t key)
{
    struct queue *queue = hash_table_find(&messages->queues, key);
    struct message *message = queue ? queue->first : NULL;
    if (message && !(queue->first = message->next))
        free(hash_table_remove(&messages->queues, key));
    return message;
}

static void file(struct messages *messages, struct message *message)
{
    uint64_t key = key_of(message->peer, message->header.tag);
    pthread_mutex_lock(&messages->lock);
    struct queue *queue = queue_for(messages, key);
    if (!queue) {
        message_free(message);
    } else if (queue->skips) {
        discard_skipped(messages->job, message);
        if (!--queue->skips)
            free(hash_table_remove(&messages->queues, key));
    } else {
        *queue->end = message;
        queue->end = &message->next;
    }
    pthread_mutex_unlock(&messages->lock);
}

/* Returns whether *done has reached `bytes`. If not, errno says why, and is 0 at the stream's end.
 */
static bool read_on(int fd, void *data, size_t bytes, size_t *done)
{
    while (*done < bytes) {
        errno = 0;
        ssize_t got = recv(fd, (char *)data + *done, bytes - *done, 0);
        if (got <= 0)
            return false;
        *done += (size_t)got;
    }
    return true;
}

static bool read_descriptors(int fd, struct reading *reading)
{
    uint64_t *count = &reading->message->header.fd_count;
    for (; *count < reading->header.fd_count; ++*count) {
        if (!socket_receive_fd(fd, 0, &reading->message->fds[*count])) {
            errno = errno == ETIMEDOUT ? EAGAIN : errno == ECONNRESET ? 0 : errno;
            return false;
        }
    }
    return true;
}

/* After a read that fell short. A sender that has closed its end is the control thread's to report.
 */
static bool may_bring_more(struct job *job, uint32_t peer)
{
    int cause = errno;
    if (!cause || socket_would_block())
        return cause;
    if (cause == EMFILE)
        job_fail(job, fail_errno("taking a descriptor from rank %u", peer));
    else
        fault_raise(&job->fault, CHORALE_ERR_PEER,
                    "%s lost the connection that brings set-up messages from %s: %s",
                    job_name(job, job->rank).text, job_name(job, peer).text,
                    socket_describe_error(cause).text);
    return false;
}

static bool serve(void *context, struct visitor *visitor)
{
    struct messages *messages = context;
    struct reading *reading = (struct reading *)visitor->state;
    if (!reading->message) {
        if (!read_on(visitor->fd, &reading->header, sizeof reading->header, &reading->bytes))
            return may_bring_more(messages->job, visitor->peer);
        reading->bytes = 0;
        chorale_status status = letter_make(visitor->peer, reading->header, &reading->message);
        if (status != CHORALE_OK)
            return job_fail(messages->job, status) == CHORALE_OK;
    }
    if (read_descriptors(visitor->fd, reading) &&
        read_on(visitor->fd, reading->message->data, data_bytes(reading->header),
                &reading->bytes)) {
        file(messages, reading->message);
        *reading = (struct reading){0};
        return true;
    }
    return may_bring_more(messages->job, visitor->peer);
}

static void take_connection(void *context, const struct hello *hello, int fd)
{
    struct messages *messages = context;
    chorale_status status = desk_admit(&messages->desk, hello->from, fd, sizeof(struct reading));
    if (status != CHORALE_OK)
        job_fail(messages->job, status);
}

chorale_status messages_open(struct job *job)
{
    struct messages *messages = job->messages = malloc(sizeof *messages);
    if (!messages)
        return fail_memory("the mail");
    *messages = (struct messages){.job = job, .lock = PTHREAD_MUTEX_INITIALIZER};
    desk_init("chorale-mail", serve, messages, &messages->desk);
    control_set_handler(job->control, SERVICE_MESSAGE, take_connection, messages);
    control_set_handler(job->control, SERVICE_PARCEL, take_connection, messages);
    return CHORALE_OK;
}

static void forget_reading(void *reading)
{
    message_free(((struct reading *)reading)->message);
}

static void free_queue(void *context, void *queue)
{
    (void)context;
    for (struct message *message = ((struct queue *)queue)->first, *next; message; message = next) {
        next = message->next;
        message_free(message);
    }
    free(queue);
}

void messages_close(struct messages *messages)
{
    if (!messages)
        return;
    desk_close(&messages->desk, forget_reading);
    hash_table_clear(&messages->queues, free_queue, NULL);
    for (struct connection *each = messages->connections, *next; each; each = next) {
        next = each->next;
        fd_close(&(int){each->fd});
        free(each);
    }
    free(messages->by_peer);
    free(messages);
}

/* NULL if there is no memory. */
static struct connection *find_connection(struct messages *messages, uint32_t peer, bool has_fds)
{
    pthread_mutex_lock(&messages->lock);
    if (!messages->by_peer)
        messages->by_peer = calloc(messages->job->size, 2 * sizeof(struct connection *));
    struct connection **place = messages->by_peer ? &messages->by_peer[2 * peer + has_fds] : NULL;
    if (place && !*place && (*place = malloc(sizeof **place))) {
        **place = (struct connection){PTHREAD_MUTEX_INITIALIZER, -1, peer, messages->connections};
        messages->connections = *place;
    }
    struct connection *connection = place ? *place : NULL;
    pthread_mutex_unlock(&messages->lock);
    return connection;
}

/* After a send that has failed. Returns whether to try it again. */
static bool await_room(const struct job *job, int fd)
{
    struct pollfd polls[] = {{fd, POLLOUT, 0}, {job->fault.event_fd, POLLIN, 0}};
    return socket_would_block() &&
           socket_poll(polls, LENGTH(polls), deadline_after(job->settings.timeout_ns)) &&
           !polls[1].revents;
}

static bool write_all(const struct job *job, int fd, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t sent = send(fd, (const char *)data + done, bytes - done, MSG_NOSIGNAL);
        if (sent < 0 && !await_room(job, fd))
            return false;
        done += sent < 0 ? 0 : (size_t)sent;
    }
    return true;
}

static chorale_status deliver(const struct job *job, struct connection *connection,
                              struct message_header header, const void *data, const int *fds)
{
    uint32_t peer = connection->peer;
    int fd = connection->fd;
    if (fd < 0) {
        chorale_status status =
            job_connect(job, peer, header.fd_count ? SERVICE_PARCEL : SERVICE_MESSAGE, &fd);
        if (status != CHORALE_OK)
            return status;
        socket_set_peer_timeout(fd, NEVER);
        connection->fd = fd;
    }
    bool is_well = write_all(job, fd, &header, sizeof header);
    for (uint64_t i = 0; is_well && i < header.fd_count;) {
        bool is_sent = socket_send_fd(fd, fds[i]);
        is_well = is_sent || await_room(job, fd);
        i += is_sent;
    }
    if (is_well && write_all(job, fd, data, data_bytes(header)))
        return CHORALE_OK;
    return fail(errno == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : CHORALE_ERR_PEER,
                "sending a message to %s: %m", job_name(job, peer).text);
}

static chorale_status keep(struct messages *messages, struct message_header header,
                           const void *data)
{
    struct message *message;
    chorale_status status = letter_make(messages->job->rank, header, &message);
    if (status != CHORALE_OK)
        return status;
    if (data_bytes(header))
        memcpy(message->data, data, header.bytes);
    file(messages, message);
    return fault_report(&messages->job->fault);
}

static bool is_excused(struct message_header header, chorale_status status)
{
    return status == CHORALE_ERR_PEER &&
           (header.tag >= MESSAGE_TAG_CHANNELS || header.bytes == MESSAGE_REFUSED) &&
           (errno == ECONNREFUSED || errno == ECONNRESET || errno == EPIPE);
}

chorale_status message_send(struct messages *messages, uint32_t peer, struct message_header header,
                            const void *data, const int *fds)
{
    struct job *job = messages->job;
    struct connection *connection = find_connection(messages, peer, header.fd_count);
    if (!connection)
        return job_fail(job, fail_memory("a connection"));
    pthread_mutex_lock(&connection->lock);
    chorale_status status = fault_report(&job->fault);
    if (status == CHORALE_OK)
        status = peer == job->rank ? keep(messages, header, data)
                                   : deliver(job, connection, header, data, fds);
    if (is_excused(header, status))
        status = fault_report(&job->fault);
    if (status != CHORALE_OK) /* before another letter can follow half of this one */
        status = job_fail(job, status);
    pthread_mutex_unlock(&connection->lock);
    return status;
}

bool messages_flush(struct messages *messages, uint64_t deadline_ns)
{
    struct job *job = messages->job;
    for (const struct connection *each = messages->connections; each; each = each->next) {
        struct backoff backoff = {0};
        for (size_t bytes, before = 0; (bytes = socket_unsent_bytes(each->fd)); before = bytes) {
            if (bytes != before)
                backoff = (struct backoff){0};
            if (backoff_pause(&backoff) >= job->settings.timeout_ns)
                fault_raise(&job->fault, CHORALE_ERR_TIMEOUT,
                            "%s could not deliver its last set-up messages to %s within "
                            "CHORALE_TIMEOUT",
                            job_name(job, job->rank).text, job_name(job, each->peer).text);
            if (fault_status(&job->fault) != CHORALE_OK || clock_ns() >= deadline_ns)
                return false;
        }
    }
    return true;
}

struct message *message_take(struct messages *messages, uint32_t peer, uint64_t tag)
{
    pthread_mutex_lock(&messages->lock);
    bool may_have_gaps = fault_status(&messages->job->fault) != CHORALE_OK;
    struct message *message = may_have_gaps ? NULL : dequeue(messages, key_of(peer, tag));
    pthread_mutex_unlock(&messages->lock);
    if (!message || message->header.bytes != MESSAGE_REFUSED)
        return message;
    diagnose_refusal(messages->job, message);
    message_free(message);
    return NULL;
}

void message_skip(struct messages *messages, uint32_t peer, uint64_t tag)
{
    pthread_mutex_lock(&messages->lock);
    struct message *message = dequeue(messages, key_of(peer, tag));
    struct queue *queue = message ? NULL : queue_for(messages, key_of(peer, tag));
    if (message)
        discard_skipped(messages->job, message);
    if (queue)
        queue->skips++;
    pthread_mutex_unlock(&messages->lock);
}
