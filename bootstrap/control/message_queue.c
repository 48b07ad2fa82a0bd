#include "bootstrap/control/message_queue.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/backoff.h"

/* A send waits while more than this is on its way to the peer's process. */
#define MAX_BACKLOG_BYTES MIB

/* A large message starts with a frame that has a `struct announcement`, under the message's tag.
 * Its data follows in frames whose tag is the announcement's number. */
enum { ANNOUNCES = MESSAGE_REFUSED << 1, CONTINUES = MESSAGE_REFUSED << 2 };

struct announcement {
    uint64_t number, bytes;
};

/* A large message that has yet to arrive whole. */
struct partial {
    uint64_t number;
    size_t received_bytes;
    struct message *message;
    LIST_ENTRY(partial) link;
};

/* What is unmatched for one sender and tag: messages, or else refused receives. Never neither. */
struct unmatched {
    struct message_list messages;
    uint64_t skips;
};

struct message_queue {
    struct job *job;
    _Atomic uint64_t last_number;
    LIST_HEAD(, partial) partials; /* under the control lock */
    pthread_mutex_t lock;          /* over the table, which receivers poll */
    struct hash_table unmatched;
};

static bool is_refused(const struct message *message)
{
    return message->header.flags & MESSAGE_REFUSED;
}

/* Fails the job for a message that just one of its two ends has refused. */
static void diagnose_refusal(struct job *job, const struct message *message)
{
    const struct message_header *header = &message->header;
    bool by_sender = is_refused(message);
    char call[64] = "";
    if (header->tag == MESSAGE_TAG_GATHER)
        text_append(call, sizeof call, "chorale_bootstrap_allgather");
    else
        text_append(call, sizeof call, "chorale_bootstrap_%s with tag %" PRIu64,
                    by_sender ? "send" : "recv", header->tag);
    fault_raise(&job->fault, CHORALE_ERR_MISMATCH,
                "%s had its %s refused for a bad argument, but %s made the matching call",
                job_name(job, by_sender ? header->from : job->rank).text, call,
                job_name(job, by_sender ? job->rank : header->from).text);
}

static void discard_skipped(struct job *job, struct message *message)
{
    if (!is_refused(message))
        diagnose_refusal(job, message);
    message_free(message);
}

static uint64_t key_of(uint32_t peer, uint64_t tag)
{
    return tag * CHORALE_MAX_RANKS + peer;
}

/* Without the memory, it fails the job and returns NULL. */
static struct unmatched *find_or_add(struct message_queue *queue, uint64_t key)
{
    struct unmatched *unmatched = hash_table_find(&queue->unmatched, key);
    if (unmatched)
        return unmatched;
    unmatched = calloc(1, sizeof *unmatched);
    if (unmatched && hash_table_insert(&queue->unmatched, key, unmatched)) {
        STAILQ_INIT(&unmatched->messages);
        return unmatched;
    }
    free(unmatched);
    job_fail(queue->job, fail_memory("a message"));
    return NULL;
}

static struct message *pop(struct message_queue *queue, uint64_t key)
{
    struct unmatched *unmatched = hash_table_find(&queue->unmatched, key);
    struct message *message = unmatched ? STAILQ_FIRST(&unmatched->messages) : NULL;
    if (message)
        STAILQ_REMOVE_HEAD(&unmatched->messages, link);
    if (message && STAILQ_EMPTY(&unmatched->messages))
        free(hash_table_remove(&queue->unmatched, key));
    return message;
}

static void store(struct message_queue *queue, struct message *message)
{
    uint64_t key = key_of(message->header.from, message->header.tag);
    pthread_mutex_lock(&queue->lock);
    struct unmatched *unmatched = find_or_add(queue, key);
    if (!unmatched) {
        message_free(message);
    } else if (unmatched->skips) {
        discard_skipped(queue->job, message);
        if (!--unmatched->skips)
            free(hash_table_remove(&queue->unmatched, key));
    } else {
        STAILQ_INSERT_TAIL(&unmatched->messages, message, link);
    }
    pthread_mutex_unlock(&queue->lock);
}

static chorale_status fail_broken(const struct message *frame)
{
    return fail(CHORALE_ERR_PEER, "rank %u sent a broken message", frame->header.from);
}

static chorale_status begin_partial(struct message_queue *queue, const struct message *frame)
{
    const struct announcement *announcement = (const struct announcement *)frame->data;
    if (frame->header.bytes != sizeof *announcement ||
        announcement->bytes > CHORALE_MAX_MESSAGE_BYTES)
        return fail_broken(frame);
    struct partial *partial = calloc(1, sizeof *partial);
    struct message_header header = {.tag = frame->header.tag,
                                    .from = frame->header.from,
                                    .bytes = (uint32_t)announcement->bytes};
    if (!partial || !(partial->message = message_alloc(&header))) {
        free(partial);
        return fail_memory("a message");
    }
    partial->number = announcement->number;
    LIST_INSERT_HEAD(&queue->partials, partial, link);
    return CHORALE_OK;
}

static chorale_status extend_partial(struct message_queue *queue, const struct message *frame)
{
    const struct message_header *header = &frame->header;
    struct partial *partial;
    LIST_FOREACH (partial, &queue->partials, link)
        if (partial->number == header->tag && partial->message->header.from == header->from)
            break;
    if (!partial || header->bytes > partial->message->header.bytes - partial->received_bytes)
        return fail_broken(frame);
    memcpy(partial->message->data + partial->received_bytes, frame->data, header->bytes);
    partial->received_bytes += header->bytes;
    if (partial->received_bytes == partial->message->header.bytes) {
        store(queue, partial->message);
        LIST_REMOVE(partial, link);
        free(partial);
    }
    return CHORALE_OK;
}

static void take_frame(void *context, struct message *frame)
{
    struct message_queue *queue = context;
    uint16_t flags = frame->header.flags;
    if (!frame->lacks_fds && !(flags & (ANNOUNCES | CONTINUES))) {
        store(queue, frame);
        return;
    }
    errno = EMFILE;
    chorale_status status = frame->lacks_fds
                                ? fail_errno("taking a descriptor from rank %u", frame->header.from)
                            : flags & ANNOUNCES ? begin_partial(queue, frame)
                                                : extend_partial(queue, frame);
    if (status != CHORALE_OK)
        job_fail(queue->job, status);
    message_free(frame);
}

chorale_status message_queue_open(struct job *job)
{
    struct message_queue *queue = job->messages = malloc(sizeof *queue);
    if (!queue)
        return fail_memory("the message queue");
    *queue = (struct message_queue){.job = job, .lock = PTHREAD_MUTEX_INITIALIZER};
    message_set_handler(job, SERVICE_QUEUE, take_frame, queue);
    return CHORALE_OK;
}

static void free_unmatched(void *context, void *unmatched)
{
    (void)context;
    message_list_free(&((struct unmatched *)unmatched)->messages);
    free(unmatched);
}

void message_queue_close(struct message_queue *queue)
{
    if (!queue)
        return;
    for (struct partial *each = LIST_FIRST(&queue->partials), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        message_free(each->message);
        free(each);
    }
    hash_table_clear(&queue->unmatched, free_unmatched, NULL);
    free(queue);
}

/* Returns whether the backlog has come down to `max_bytes`. */
static bool await_backlog(struct job *job, uint32_t peer, size_t max_bytes, uint64_t deadline_ns)
{
    struct backoff backoff = {0};
    for (uint64_t since_ns = 0;;) {
        struct backlog backlog = message_find_backlog(job, peer, SERVICE_QUEUE);
        if (backlog.bytes <= max_bytes)
            return true;
        if (backlog.since_ns != since_ns)
            backoff = (struct backoff){0};
        since_ns = backlog.since_ns;
        if (backoff_pause(&backoff) >= job->settings.timeout_ns)
            fault_raise(&job->fault, CHORALE_ERR_TIMEOUT,
                        "%s could not deliver its set-up messages to %s within CHORALE_TIMEOUT",
                        job_name(job, job->rank).text, job_name(job, backlog.rank).text);
        if (fault_status(&job->fault) != CHORALE_OK || clock_ns() >= deadline_ns)
            return false;
    }
}

static chorale_status post_frame(struct job *job, uint32_t peer, const struct outgoing *frame,
                                 bool waits)
{
    chorale_status status = message_post(job, peer, frame);
    return status == CHORALE_OK && waits && !await_backlog(job, peer, MAX_BACKLOG_BYTES, NEVER)
               ? fault_report(&job->fault)
               : status;
}

static chorale_status post_frames(struct job *job, uint32_t peer, struct outgoing whole, bool waits)
{
    whole.service = SERVICE_QUEUE;
    whole.flags |= MESSAGE_MUST_ARRIVE;
    if (whole.bytes <= MAX_FRAME_BYTES)
        return post_frame(job, peer, &whole, waits);
    struct announcement announcement = {++job->messages->last_number, whole.bytes};
    struct outgoing frame = {SERVICE_QUEUE, whole.tag, &announcement, sizeof announcement,
                             .flags = whole.flags | ANNOUNCES};
    chorale_status status = post_frame(job, peer, &frame, waits);
    for (size_t done = 0; done < whole.bytes && status == CHORALE_OK; done += frame.bytes) {
        frame = (struct outgoing){
            SERVICE_QUEUE, announcement.number, (const char *)whole.data + done,
            min_u64(whole.bytes - done, MAX_FRAME_BYTES), .flags = whole.flags | CONTINUES};
        status = post_frame(job, peer, &frame, waits);
    }
    return status;
}

chorale_status message_enqueue(struct job *job, uint32_t peer, struct outgoing outgoing)
{
    return post_frames(job, peer, outgoing, false);
}

static chorale_status send_to_self(struct job *job, struct outgoing outgoing)
{
    struct message *message =
        message_alloc(&(struct message_header){.tag = outgoing.tag,
                                               .from = job->rank,
                                               .bytes = (uint32_t)outgoing.bytes,
                                               .flags = outgoing.flags});
    if (!message)
        return fail_memory("a message");
    if (outgoing.bytes)
        memcpy(message->data, outgoing.data, outgoing.bytes);
    store(job->messages, message);
    return fault_report(&job->fault);
}

chorale_status message_send(struct job *job, uint32_t peer, struct outgoing outgoing)
{
    /* A peer that has left may never miss a refusal, or a channel's request. */
    if (outgoing.tag < MESSAGE_TAG_CHANNELS && !(outgoing.flags & MESSAGE_REFUSED))
        outgoing.flags |= MESSAGE_BOUNCES;
    chorale_status status = fault_report(&job->fault);
    if (status == CHORALE_OK)
        status = peer == job->rank ? send_to_self(job, outgoing)
                                   : post_frames(job, peer, outgoing, true);
    return status == CHORALE_OK ? status : job_fail(job, status);
}

bool message_flush(struct job *job, uint64_t deadline_ns)
{
    return await_backlog(job, ANY_RANK, 0, deadline_ns);
}

struct message *message_dequeue(struct job *job, uint32_t peer, uint64_t tag)
{
    pthread_mutex_lock(&job->messages->lock);
    struct message *message = pop(job->messages, key_of(peer, tag));
    pthread_mutex_unlock(&job->messages->lock);
    return message;
}

/* A message that was dropped has failed the job before any later one was stored. */
struct message *message_take(struct job *job, uint32_t peer, uint64_t tag)
{
    struct message *message = message_dequeue(job, peer, tag);
    if (message && is_refused(message))
        diagnose_refusal(job, message);
    if (fault_status(&job->fault) == CHORALE_OK)
        return message;
    message_free(message);
    return NULL;
}

void message_skip(struct job *job, uint32_t peer, uint64_t tag)
{
    struct message_queue *queue = job->messages;
    pthread_mutex_lock(&queue->lock);
    struct message *message = pop(queue, key_of(peer, tag));
    struct unmatched *unmatched = message ? NULL : find_or_add(queue, key_of(peer, tag));
    if (message)
        discard_skipped(job, message);
    if (unmatched)
        unmatched->skips++;
    pthread_mutex_unlock(&queue->lock);
}
