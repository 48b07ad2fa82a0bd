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
    struct letter *first, **end;
    uint64_t skips;
};

struct mail {
    struct job *job;
    struct desk desk;
    _Atomic(struct connection *) connections; /* a list, which only grows */

    pthread_mutex_t lock;        /* over the rest */
    struct connection **by_peer; /* two each, for letters without descriptors and with them */
    struct hash_table queues;
};

/* How much of a letter the desk has. */
struct reading {
    struct envelope envelope;
    struct letter *letter; /* once the envelope is whole; it counts the descriptors so far */
    size_t bytes;          /* of the envelope, and then of the letter */
};

void letter_free(struct letter *letter)
{
    if (letter)
        fds_close(letter->fds, letter->envelope.fd_count);
    free(letter);
}

static size_t data_bytes(struct envelope envelope)
{
    return envelope.bytes == MAIL_REFUSED ? 0 : envelope.bytes;
}

static chorale_status letter_make(uint32_t peer, struct envelope envelope, struct letter **out)
{
    if (data_bytes(envelope) > CHORALE_MAX_MESSAGE_BYTES || envelope.fd_count > MOST_LETTER_FDS)
        return fail(CHORALE_ERR_PEER, "rank %u sent a broken message", peer);
    size_t room = round_up(data_bytes(envelope), sizeof(int));
    struct letter *letter = *out = malloc(sizeof *letter + room + envelope.fd_count * sizeof(int));
    if (!letter)
        return fail_memory("a message");
    *letter = (struct letter){
        {envelope.tag, envelope.bytes, 0}, peer, .fds = (int *)(letter->data + room)};
    return CHORALE_OK;
}

/* Fails the job for a letter that just one of its two ends has refused. */
static void blame_refusal(struct job *job, const struct letter *letter)
{
    bool by_sender = letter->envelope.bytes == MAIL_REFUSED;
    char call[64] = "";
    if (letter->envelope.tag == MAIL_TAG_GATHER)
        text_append(call, sizeof call, "chorale_bootstrap_allgather");
    else
        text_append(call, sizeof call, "chorale_bootstrap_%s with tag %" PRIu64,
                    by_sender ? "send" : "recv", letter->envelope.tag);
    fault_raise(&job->fault, CHORALE_ERR_MISMATCH,
                "%s had its %s refused for a bad argument, but %s made the matching call",
                job_name(job, by_sender ? letter->peer : job->rank).text, call,
                job_name(job, by_sender ? job->rank : letter->peer).text);
}

static void discard_skipped(struct job *job, struct letter *letter)
{
    if (letter->envelope.bytes != MAIL_REFUSED)
        blame_refusal(job, letter);
    letter_free(letter);
}

static uint64_t key_of(uint32_t peer, uint64_t tag)
{
    return tag * CHORALE_MAX_RANKS + peer;
}

/* Makes it if there is none. Without the memory, it fails the job and returns NULL. */
static struct queue *queue_for(struct mail *mail, uint64_t key)
{
    struct queue *queue = hash_table_find(&mail->queues, key);
    if (queue)
        return queue;
    queue = malloc(sizeof *queue);
    if (queue && hash_table_insert(&mail->queues, key, queue)) {
        *queue = (struct queue){.end = &queue->first};
        return queue;
    }
    free(queue);
    job_fail(mail->job, fail_memory("a message"));
    return NULL;
}

static struct letter *dequeue(struct mail *mail, uint64_t key)
{
    struct queue *queue = hash_table_find(&mail->queues, key);
    struct letter *letter = queue ? queue->first : NULL;
    if (letter && !(queue->first = letter->next))
        free(hash_table_remove(&mail->queues, key));
    return letter;
}

static void file(struct mail *mail, struct letter *letter)
{
    uint64_t key = key_of(letter->peer, letter->envelope.tag);
    pthread_mutex_lock(&mail->lock);
    struct queue *queue = queue_for(mail, key);
    if (!queue) {
        letter_free(letter);
    } else if (queue->skips) {
        discard_skipped(mail->job, letter);
        if (!--queue->skips)
            free(hash_table_remove(&mail->queues, key));
    } else {
        *queue->end = letter;
        queue->end = &letter->next;
    }
    pthread_mutex_unlock(&mail->lock);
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
    uint64_t *count = &reading->letter->envelope.fd_count;
    for (; *count < reading->envelope.fd_count; ++*count) {
        if (!socket_receive_fd(fd, 0, &reading->letter->fds[*count])) {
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
    struct mail *mail = context;
    struct reading *reading = (struct reading *)visitor->state;
    if (!reading->letter) {
        if (!read_on(visitor->fd, &reading->envelope, sizeof reading->envelope, &reading->bytes))
            return may_bring_more(mail->job, visitor->peer);
        reading->bytes = 0;
        chorale_status status = letter_make(visitor->peer, reading->envelope, &reading->letter);
        if (status != CHORALE_OK)
            return job_fail(mail->job, status) == CHORALE_OK;
    }
    if (read_descriptors(visitor->fd, reading) &&
        read_on(visitor->fd, reading->letter->data, data_bytes(reading->envelope),
                &reading->bytes)) {
        file(mail, reading->letter);
        *reading = (struct reading){0};
        return true;
    }
    return may_bring_more(mail->job, visitor->peer);
}

static void take_connection(void *context, const struct hello *hello, int fd)
{
    struct mail *mail = context;
    chorale_status status = desk_admit(&mail->desk, hello->from, fd, sizeof(struct reading));
    if (status != CHORALE_OK)
        job_fail(mail->job, status);
}

chorale_status mail_open(struct job *job)
{
    struct mail *mail = job->mail = malloc(sizeof *mail);
    if (!mail)
        return fail_memory("the mail");
    *mail = (struct mail){.job = job, .lock = PTHREAD_MUTEX_INITIALIZER};
    desk_init("chorale-mail", serve, mail, &mail->desk);
    control_set_taker(job->control, PURPOSE_MAIL, take_connection, mail);
    control_set_taker(job->control, PURPOSE_PARCEL, take_connection, mail);
    return CHORALE_OK;
}

static void forget_reading(void *reading)
{
    letter_free(((struct reading *)reading)->letter);
}

static void free_queue(void *context, void *queue)
{
    (void)context;
    for (struct letter *letter = ((struct queue *)queue)->first, *next; letter; letter = next) {
        next = letter->next;
        letter_free(letter);
    }
    free(queue);
}

void mail_close(struct mail *mail)
{
    if (!mail)
        return;
    desk_close(&mail->desk, forget_reading);
    hash_table_clear(&mail->queues, free_queue, NULL);
    for (struct connection *each = mail->connections, *next; each; each = next) {
        next = each->next;
        fd_close(&(int){each->fd});
        free(each);
    }
    free(mail->by_peer);
    free(mail);
}

/* NULL if there is no memory. */
static struct connection *find_connection(struct mail *mail, uint32_t peer, bool has_fds)
{
    pthread_mutex_lock(&mail->lock);
    if (!mail->by_peer)
        mail->by_peer = calloc(mail->job->size, 2 * sizeof(struct connection *));
    struct connection **place = mail->by_peer ? &mail->by_peer[2 * peer + has_fds] : NULL;
    if (place && !*place && (*place = malloc(sizeof **place))) {
        **place = (struct connection){PTHREAD_MUTEX_INITIALIZER, -1, peer, mail->connections};
        mail->connections = *place;
    }
    struct connection *connection = place ? *place : NULL;
    pthread_mutex_unlock(&mail->lock);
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
                              struct envelope envelope, const void *data, const int *fds)
{
    uint32_t peer = connection->peer;
    int fd = connection->fd;
    if (fd < 0) {
        chorale_status status =
            job_dial(job, peer, envelope.fd_count ? PURPOSE_PARCEL : PURPOSE_MAIL, &fd);
        if (status != CHORALE_OK)
            return status;
        socket_set_patience(fd, NEVER);
        connection->fd = fd;
    }
    bool is_well = write_all(job, fd, &envelope, sizeof envelope);
    for (uint64_t i = 0; is_well && i < envelope.fd_count;) {
        bool is_sent = socket_send_fd(fd, fds[i]);
        is_well = is_sent || await_room(job, fd);
        i += is_sent;
    }
    if (is_well && write_all(job, fd, data, data_bytes(envelope)))
        return CHORALE_OK;
    return fail(errno == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : CHORALE_ERR_PEER,
                "sending a message to %s: %m", job_name(job, peer).text);
}

static chorale_status keep(struct mail *mail, struct envelope envelope, const void *data)
{
    struct letter *letter;
    chorale_status status = letter_make(mail->job->rank, envelope, &letter);
    if (status != CHORALE_OK)
        return status;
    if (data_bytes(envelope))
        memcpy(letter->data, data, envelope.bytes);
    file(mail, letter);
    return fault_report(&mail->job->fault);
}

static bool is_excused(struct envelope envelope, chorale_status status)
{
    return status == CHORALE_ERR_PEER &&
           (envelope.tag >= MAIL_TAG_CHANNELS || envelope.bytes == MAIL_REFUSED) &&
           (errno == ECONNREFUSED || errno == ECONNRESET || errno == EPIPE);
}

chorale_status mail_send(struct mail *mail, uint32_t peer, struct envelope envelope,
                         const void *data, const int *fds)
{
    struct job *job = mail->job;
    struct connection *connection = find_connection(mail, peer, envelope.fd_count);
    if (!connection)
        return job_fail(job, fail_memory("a connection"));
    pthread_mutex_lock(&connection->lock);
    chorale_status status = fault_report(&job->fault);
    if (status == CHORALE_OK)
        status = peer == job->rank ? keep(mail, envelope, data)
                                   : deliver(job, connection, envelope, data, fds);
    if (is_excused(envelope, status))
        status = fault_report(&job->fault);
    if (status != CHORALE_OK) /* before another letter can follow half of this one */
        status = job_fail(job, status);
    pthread_mutex_unlock(&connection->lock);
    return status;
}

bool mail_flush(struct mail *mail, uint64_t deadline_ns)
{
    struct job *job = mail->job;
    for (const struct connection *each = mail->connections; each; each = each->next) {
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

struct letter *mail_take(struct mail *mail, uint32_t peer, uint64_t tag)
{
    pthread_mutex_lock(&mail->lock);
    bool may_have_gaps = fault_status(&mail->job->fault) != CHORALE_OK;
    struct letter *letter = may_have_gaps ? NULL : dequeue(mail, key_of(peer, tag));
    pthread_mutex_unlock(&mail->lock);
    if (!letter || letter->envelope.bytes != MAIL_REFUSED)
        return letter;
    blame_refusal(mail->job, letter);
    letter_free(letter);
    return NULL;
}

void mail_skip(struct mail *mail, uint32_t peer, uint64_t tag)
{
    pthread_mutex_lock(&mail->lock);
    struct letter *letter = dequeue(mail, key_of(peer, tag));
    struct queue *queue = letter ? NULL : queue_for(mail, key_of(peer, tag));
    if (letter)
        discard_skipped(mail->job, letter);
    if (queue)
        queue->skips++;
    pthread_mutex_unlock(&mail->lock);
}
