#include "bootstrap/control/receiver.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "lib/fd.h"

_Static_assert(sizeof((struct receiver *)0)->head == FRAME_HEAD_BYTES, "both ends agree");

bool receiver_open(struct receiver *receiver, int fd, const struct nonce *nonce)
{
    receiver->fd = fd;
    receiver->nonce = *nonce;
    receiver->is_complete = receiver->owes_ack = false;
    receiver->error = 0;

    if (!event_loop_add(fd, EPOLLIN, &receiver->source))
        receiver_close(receiver);
    return receiver->fd >= 0;
}

static void forget_frame(struct receiver *receiver)
{
    fds_close(receiver->fds, receiver->fd_count);
    message_free(receiver->message);
    receiver->message = NULL;
    receiver->head_bytes = receiver->data_bytes = receiver->fd_count = 0;
}

void receiver_close(struct receiver *receiver)
{
    event_loop_close(&receiver->fd);
    forget_frame(receiver);
}

/* These two return as recv() does. */

static ssize_t read_head(struct receiver *receiver)
{
    char *rest = (char *)&receiver->head + receiver->head_bytes;
    size_t bytes = sizeof receiver->head - receiver->head_bytes;
    ssize_t got =
        receiver->is_unix && !receiver->head_bytes
            ? socket_receive_with_fds(receiver->fd, rest, bytes, receiver->fds, &receiver->fd_count)
            : recv(receiver->fd, rest, bytes, 0);
    receiver->head_bytes += got > 0 ? (size_t)got : 0;
    return got;
}

static ssize_t read_data(struct receiver *receiver)
{
    char discarded[KIB];
    size_t bytes = receiver->head.header.bytes - receiver->data_bytes;
    ssize_t got = receiver->message
                      ? recv(receiver->fd, receiver->message->data + receiver->data_bytes, bytes, 0)
                      : recv(receiver->fd, discarded, min_u64(bytes, sizeof discarded), 0);
    receiver->data_bytes += got > 0 ? (size_t)got : 0;
    return got;
}

static void allocate_message(struct receiver *receiver)
{
    struct message_header header = receiver->head.header;
    bool lacks_fds = receiver->fd_count != header.fd_count;
    header.fd_count = lacks_fds ? 0 : header.fd_count;
    struct message *message = receiver->message = message_alloc(&header);
    if (!message)
        return;
    message->lacks_fds = lacks_fds;
    memcpy(message->fds, receiver->fds, header.fd_count * sizeof *message->fds);
    receiver->fd_count -= header.fd_count;
}

static enum receiver_event close_with(struct receiver *receiver, enum receiver_event event,
                                      int error)
{
    receiver->error = error;
    receiver_close(receiver);
    return event;
}

/* After a read that brought nothing. A Unix socket cannot be reset but by the end of its peer. */
static enum receiver_event stop_reading(struct receiver *receiver, ssize_t got)
{
    int error = receiver->error ? receiver->error : got ? errno : 0;
    if (got && socket_would_block())
        return RECEIVER_IDLE;
    receiver->is_complete &= !receiver->head_bytes;
    return close_with(receiver, error && !receiver->is_unix ? RECEIVER_BROKEN : RECEIVER_ENDED,
                      error);
}

static enum receiver_event read_frame(struct receiver *receiver)
{
    const struct message_header *header = &receiver->head.header;
    ssize_t got;
    while (receiver->head_bytes < sizeof receiver->head) {
        if ((got = read_head(receiver)) <= 0)
            return stop_reading(receiver, got);
        if (receiver->head_bytes < sizeof receiver->head)
            continue;
        if (header->flags & FRAME_CLOSES)
            return close_with(receiver, RECEIVER_CLOSED, 0);
        if (header->bytes > MAX_FRAME_BYTES)
            return close_with(receiver, RECEIVER_BROKEN, EPROTO);
        allocate_message(receiver);
    }
    while (receiver->data_bytes < header->bytes)
        if ((got = read_data(receiver)) <= 0)
            return stop_reading(receiver, got);
    return RECEIVER_MESSAGE;
}

enum receiver_event receiver_next(struct receiver *receiver, struct message **message)
{
    const struct message_header *header = &receiver->head.header;
    enum receiver_event event = RECEIVER_IDLE;
    while (receiver->fd >= 0 && (event = read_frame(receiver)) == RECEIVER_MESSAGE) {
        receiver->is_complete = !(header->flags & FRAME_MAY_NOT_BE_LAST);
        receiver->owes_ack |= (header->flags & FRAME_ASKS_FOR_ACK) != 0;
        bool is_new = header->sequence > receiver->sequence; /* F2 */
        if (is_new) {
            receiver->sequence = header->sequence;
            *message = receiver->message;
            receiver->message = NULL;
        }
        forget_frame(receiver);
        if (is_new)
            break;
    }
    return event;
}

/* A receipt that does not fit is dropped. That takes a sender which is stopped, and it then gets a
 * later acknowledgement, or a timeout in place of a bounce. */
static bool send_receipt(struct receiver *receiver, const struct message_header *receipt)
{
    ssize_t sent = send(receiver->fd, receipt, sizeof *receipt, MSG_NOSIGNAL);
    if (sent < 0 && !socket_would_block() && errno != EPIPE)
        receiver->error = errno; /* the send has taken it from the socket */
    if (sent > 0 && sent < (ssize_t)sizeof *receipt)
        shutdown(receiver->fd, SHUT_WR); /* which the sender takes for a reset */
    return sent == sizeof *receipt;
}

void receiver_bounce(struct receiver *receiver)
{
    send_receipt(receiver, &receiver->head.header);
}

void receiver_acknowledge(struct receiver *receiver)
{
    if (receiver->fd >= 0 && receiver->owes_ack)
        receiver->owes_ack =
            !send_receipt(receiver, &(struct message_header){.sequence = receiver->sequence});
}
