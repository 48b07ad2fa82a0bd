#include "bootstrap/control/sender.h"

#include <errno.h>
#include <sys/epoll.h>

#include "lib/fd.h"

/* Less than any socket's buffer holds, so no frame has to wait unless one before it went past. */
#define CONGESTED_BYTES (16 * KIB)

#define BYTES_PER_ACK (16 * KIB)

void sender_init(struct event_source source, uint64_t process, struct sender *sender)
{
    *sender = (struct sender){.source = source, .process = process, .fd = -1};
    STAILQ_INIT(&sender->queue);
}

static bool is_tcp(const struct sender *sender)
{
    return sender->address.endpoint_count;
}

static void pause_attempts(const struct sender *sender)
{
    for (size_t i = 0; i < MAX_ENDPOINTS; i++)
        event_loop_remove(sender->connector.attempts[i].fd);
}

/* An attempt that the loop does not watch, or that has failed at once, is served by a hook. */
static void watch_attempts(struct sender *sender)
{
    bool any = false;
    for (size_t i = 0; i < MAX_ENDPOINTS; i++) {
        const struct pollfd *attempt = &sender->connector.attempts[i];
        if (attempt->fd >= 0)
            any |= event_loop_add(attempt->fd, attempt->events == POLLIN ? EPOLLIN : EPOLLOUT,
                                  &sender->source);
    }
    if (!any)
        event_loop_wake();
}

static void disconnect(struct sender *sender)
{
    if (sender->is_connecting) {
        pause_attempts(sender);
        connector_cancel(&sender->connector);
    }
    event_loop_close(&sender->fd);
    sender->is_connecting = sender->wants_room = sender->is_congested = sender->has_warned = false;
    sender->offset = 0;
    sender->unwritten = STAILQ_FIRST(&sender->queue); /* F2 */
    sender->written_bytes = sender->receipt_bytes = sender->unasked_bytes = 0;
    sender->progress_ns = clock_ns();
}

static void reset(struct sender *sender) /* F4 */
{
    if (sender->fd >= 0)
        socket_reset_on_close(sender->fd);
    disconnect(sender);
}

void sender_give_up(struct sender *sender, struct message_list *dropped)
{
    STAILQ_CONCAT(dropped, &sender->queue);
    sender->queued_bytes = 0;
    sender->has_lost_peer = true;
    reset(sender);
}

void sender_close(struct sender *sender)
{
    disconnect(sender);
    message_list_free(&sender->queue);
}

static struct message *dequeue(struct sender *sender)
{
    struct message *message = STAILQ_FIRST(&sender->queue);
    STAILQ_REMOVE_HEAD(&sender->queue, link);
    sender->queued_bytes -= FRAME_HEAD_BYTES + message->header.bytes;
    if (sender->unwritten == message)
        sender->unwritten = STAILQ_FIRST(&sender->queue);
    return message;
}

static void start_connecting(struct sender *sender) /* F1 */
{
    const struct message *first = STAILQ_FIRST(&sender->queue);
    struct hello hello = {.secret = first->secret,
                          .from = sender->process,
                          .to = first->header.destination,
                          .service = SERVICE_OF_FRAMES,
                          .tag = !is_tcp(sender)};
    connector_start(&sender->address, &hello, &sender->connector);
    sender->connector.is_prompt = sender->is_prompt;
    sender->is_connecting = true;
    sender->tries++;
    sender->error = 0;
    watch_attempts(sender);
}

/* A stopped peer would run out the socket's timeout once its buffer is full. The peer's own
 * connection to this process then still notices a cut. */
static void set_congested(struct sender *sender, bool is_congested)
{
    if (is_congested != sender->is_congested && is_tcp(sender))
        socket_set_peer_timeout(sender->fd, is_congested ? NEVER : settings_network_timeout_ns());
    sender->is_congested = is_congested;
}

static void sign_frame(struct sender *sender, struct message *message)
{
    struct message_header *header = &message->header;
    bool may_fill = socket_outstanding_bytes(sender->fd) + header->bytes > CONGESTED_BYTES;
    set_congested(sender, sender->is_congested || may_fill);
    header->flags &= ~FRAME_MAY_NOT_BE_LAST;
    sender->unasked_bytes += is_tcp(sender) ? FRAME_HEAD_BYTES + header->bytes : 0;
    if (sender->unasked_bytes >= BYTES_PER_ACK) {
        header->flags |= FRAME_ASKS_FOR_ACK;
        sender->unasked_bytes = 0;
    }
    if (may_fill || STAILQ_NEXT(message, link) || sender->has_lost_peer)
        header->flags |= FRAME_MAY_NOT_BE_LAST; /* F5 */
    message->signature = frame_sign(header, &message->secret, &sender->connector.hello.nonce);
}

/* Returns whether the frame is whole. If not, errno says why. */
static bool write_frame(struct sender *sender, struct message *message)
{
    if (!sender->written_bytes)
        sign_frame(sender, message);
    const char *frame = (const char *)message + offsetof(struct message, header);
    for (size_t bytes = FRAME_HEAD_BYTES + message->header.bytes; sender->written_bytes < bytes;) {
        ssize_t sent = socket_send_with_fds(sender->fd, frame + sender->written_bytes,
                                            bytes - sender->written_bytes, message->fds,
                                            sender->written_bytes ? 0 : message->header.fd_count);
        if (sent < 0)
            return false;
        sender->written_bytes += (size_t)sent;
        sender->offset += (size_t)sent;
    }
    sender->written_bytes = 0;
    sender->has_warned = message->header.flags & FRAME_MAY_NOT_BE_LAST;
    message->end_offset = sender->offset;
    return true;
}

/* A frame with no message, sequence number or signature. The socket must not be congested. */
static bool send_empty_frame(struct sender *sender, uint16_t flags)
{
    struct message empty = {.header.flags = flags};
    if (!socket_send(sender->fd, (char *)&empty + offsetof(struct message, header),
                     FRAME_HEAD_BYTES, 0))
        return false;
    sender->offset += FRAME_HEAD_BYTES;
    sender->has_warned = flags & FRAME_MAY_NOT_BE_LAST;
    return true;
}

/* A broken socket shows when it is read. Any other error, such as too many descriptors in flight,
 * is tried again on the next tick. */
static void write_queue(struct sender *sender)
{
    while (sender->unwritten && write_frame(sender, sender->unwritten)) {
        sender->unwritten->was_written = true;
        sender->progress_ns = clock_ns();
        sender->unwritten = STAILQ_NEXT(sender->unwritten, link);
        if (!is_tcp(sender))
            message_free(dequeue(sender));
    }
    if (sender->unwritten && socket_was_cut(errno))
        sender->error = errno; /* the send has taken it from the socket */
    bool wants_room = sender->unwritten && socket_would_block();
    if (sender->unwritten && errno == ETOOMANYREFS && !sender->has_warned)
        send_empty_frame(sender, FRAME_MAY_NOT_BE_LAST);
    if (wants_room != sender->wants_room)
        event_loop_add(sender->fd, wants_room ? EPOLLIN | EPOLLOUT : EPOLLIN, &sender->source);
    sender->wants_room = wants_room;
}

void sender_resume(struct sender *sender)
{
    if (sender->fd >= 0)
        write_queue(sender);
    else if (!sender->is_connecting && !STAILQ_EMPTY(&sender->queue))
        start_connecting(sender);
}

void sender_push(struct sender *sender, struct message *message)
{
    /* Of the process, so that it only grows even if this sender replaces a forgotten one. */
    static uint64_t last_sequence;
    message->header.sequence = ++last_sequence;

    STAILQ_INSERT_TAIL(&sender->queue, message, link);
    sender->queued_bytes += FRAME_HEAD_BYTES + message->header.bytes;
    if (!sender->unwritten) {
        sender->unwritten = message;
        sender->progress_ns = clock_ns();
    }
    if (!sender->wants_room)
        sender_resume(sender);
}

static enum sender_event fail_or_reset(struct sender *sender, int error)
{
    reset(sender);
    sender->error = error;
    if (connect_is_worth_retrying(error, sender->tries))
        return SENDER_RESET;
    sender->tries = 0;
    return SENDER_FAILED;
}

/* The rank whose secret was offered has left, so its first message bounces. */
static enum sender_event bounce_first(struct sender *sender, struct message_header *bounced)
{
    disconnect(sender);
    sender->tries = 0;
    struct message *message = dequeue(sender);
    *bounced = message->header;
    if (message->was_written)
        bounced->flags &= ~MESSAGE_MUST_ARRIVE; /* it may have arrived before a reset */
    message_free(message);
    return SENDER_BOUNCED;
}

static enum sender_event advance_connect(struct sender *sender, struct message_header *bounced)
{
    pause_attempts(sender);
    enum connect_state state = connector_advance(&sender->connector, &sender->fd);
    if (state == CONNECT_PENDING) {
        watch_attempts(sender);
        return SENDER_IDLE;
    }
    if (state == CONNECT_FAILED)
        return sender->connector.has_left ? bounce_first(sender, bounced)
                                          : fail_or_reset(sender, sender->connector.error);
    sender->is_connecting = false;
    sender->is_prompt = true;
    if (!event_loop_add(sender->fd, EPOLLIN, &sender->source))
        return fail_or_reset(sender, errno);
    write_queue(sender);
    return SENDER_IDLE;
}

static void take_acknowledgement(struct sender *sender, uint64_t sequence) /* F2 */
{
    while (STAILQ_FIRST(&sender->queue) != sender->unwritten &&
           STAILQ_FIRST(&sender->queue)->header.sequence <= sequence)
        message_free(dequeue(sender));
    if (STAILQ_EMPTY(&sender->queue))
        set_congested(sender, false);
    sender->tries = 0;
}

enum sender_event sender_serve(struct sender *sender, struct message_header *bounced)
{
    if (sender->is_connecting)
        return advance_connect(sender, bounced);
    if (sender->fd < 0)
        return SENDER_IDLE;
    while (socket_receive_more(sender->fd, &sender->receipt, sizeof sender->receipt,
                               &sender->receipt_bytes)) {
        sender->receipt_bytes = 0;
        *bounced = sender->receipt;
        if (bounced->destination)
            return SENDER_BOUNCED;
        take_acknowledgement(sender, bounced->sequence);
    }
    if (!socket_would_block())
        return fail_or_reset(sender, sender->error           ? sender->error
                                     : socket_was_cut(errno) ? errno
                                                             : ECONNRESET);
    write_queue(sender);
    return SENDER_IDLE;
}

bool sender_has_delivered(const struct sender *sender, const struct message *message)
{
    return sender->fd >= 0 &&
           (!sender->unwritten || message->header.sequence < sender->unwritten->header.sequence) &&
           message->end_offset + socket_outstanding_bytes(sender->fd) <= sender->offset;
}

void sender_tick(struct sender *sender)
{
    if (sender->fd < 0)
        return;
    sender->tries = 0;
    size_t outstanding = socket_outstanding_bytes(sender->fd);
    if (outstanding && socket_unsent_bytes(sender->fd) == outstanding) /* its window is shut */
        set_congested(sender, true);
    if (outstanding || sender->unwritten)
        return;
    set_congested(sender, false);
    if (sender->has_warned && !sender->has_lost_peer)
        send_empty_frame(sender, 0); /* F5 */
}

void sender_close_if_idle(struct sender *sender)
{
    if (sender->fd < 0 || sender->unwritten ||
        (is_tcp(sender) && socket_outstanding_bytes(sender->fd) > CONGESTED_BYTES))
        return;
    if (sender->unasked_bytes &&
        send_empty_frame(sender, FRAME_ASKS_FOR_ACK | FRAME_MAY_NOT_BE_LAST))
        sender->unasked_bytes = 0;
    if (STAILQ_EMPTY(&sender->queue) && send_empty_frame(sender, FRAME_CLOSES)) {
        disconnect(sender);
        sender->tries = 0;
    }
}
