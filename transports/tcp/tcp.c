/* Any two ranks, over the wire's own sockets. A rank sends on the one that it has dialled, so it
 * has nothing unread there when it closes, which would make the kernel discard what it has yet to
 * deliver. On a socket, each frame is followed by its bytes. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/uio.h>

#include "bootstrap/socket/socket.h"
#include "transports/core/net_conn.h"

#define FRAMES_PER_SEND 64
#define EVENTS_PER_POLL 32

/* Copying so much costs less than another system call. */
#define READ_AHEAD_BYTES (8 * KIB)

struct stream {
    size_t sent_bytes; /* of the next frame */
    struct frame incoming;
    size_t received_bytes; /* of that frame, and then of its bytes */
};

struct tcp {
    int epoll_fd;
    char ahead[READ_AHEAD_BYTES];
};

static chorale_status tcp_open(struct fabric *fabric)
{
    struct tcp *tcp = fabric->state = malloc(sizeof *tcp);
    if (!tcp)
        return fail_memory("the tcp transport");
    tcp->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return tcp->epoll_fd < 0 ? fail_errno("creating an epoll descriptor") : CHORALE_OK;
}

static void tcp_close(struct fabric *fabric)
{
    fd_close(&((struct tcp *)fabric->state)->epoll_fd);
    free(fabric->state);
}

static chorale_status tcp_attach(struct fabric *fabric, struct wire *wire, struct greeting *own)
{
    (void)fabric, (void)own;
    wire->state = calloc(1, sizeof(struct stream));
    return wire->state ? CHORALE_OK : fail_memory("a link");
}

static void tcp_detach(struct fabric *fabric, struct wire *wire)
{
    (void)fabric;
    free(wire->state);
}

static chorale_status tcp_join(struct fabric *fabric, struct wire *wire,
                               const struct greeting *theirs)
{
    (void)theirs;
    const struct tcp *tcp = fabric->state;
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = wire};
    return epoll_ctl(tcp->epoll_fd, EPOLL_CTL_ADD, wire->in_fd, &event) == 0
               ? CHORALE_OK
               : fail_errno("watching a socket");
}

/* What is left of a frame after `done` bytes: of itself, or else of its bytes. */
static struct iovec rest_of(const struct wire *wire, const struct frame *frame, char *box,
                            size_t done)
{
    return done < sizeof *frame ? (struct iovec){(char *)frame + done, sizeof *frame - done}
                                : wire_locate(wire, frame, box, done - sizeof *frame);
}

/* Lists up to 3 vectors. */
static size_t list_rest(const struct wire *wire, const struct frame *frame, char *box, size_t done,
                        struct iovec *vectors)
{
    size_t count = 0;
    for (; done < sizeof *frame + frame->bytes; done += vectors[count++].iov_len)
        vectors[count] = rest_of(wire, frame, box, done);
    return count;
}

static bool tcp_send(struct fabric *fabric, struct wire *wire)
{
    struct stream *stream = wire->state;
    struct iovec vectors[3 * FRAMES_PER_SEND];
    struct msghdr message = {.msg_iov = vectors};
    const struct frame *frame;
    for (size_t i = 0; i < FRAMES_PER_SEND && (frame = wire_peek(wire, i)); i++)
        message.msg_iovlen += list_rest(wire, frame, wire->link.outbox, i ? 0 : stream->sent_bytes,
                                        vectors + message.msg_iovlen);
    ssize_t sent = sendmsg(wire->out_fd, &message, MSG_NOSIGNAL);
    if (sent < 0) {
        if (!socket_would_block())
            wire_break(fabric, wire, wire_fail_socket(errno));
        return false;
    }
    stream->sent_bytes += (size_t)sent;
    for (; (frame = wire_peek(wire, 0)) && stream->sent_bytes >= sizeof *frame + frame->bytes;
         wire->taken++) {
        stream->sent_bytes -= sizeof *frame + frame->bytes;
        wire_end_diversion(wire, frame, wire->link.outbox);
    }
    return true;
}

/* Counts bytes that have been put in their place. False if their frame makes no sense. */
static bool count_received(const struct fabric *fabric, struct wire *wire, size_t bytes)
{
    struct stream *stream = wire->state;
    const struct frame *frame = &stream->incoming;
    stream->received_bytes += bytes;
    if (stream->received_bytes == sizeof *frame && fabric_admit(fabric, frame) != wire)
        return false;
    if (stream->received_bytes == sizeof *frame + frame->bytes) {
        wire_end_diversion(wire, frame, wire->link.inbox);
        wire_publish(wire, frame);
        stream->received_bytes = 0;
    }
    return true;
}

/* Reads the rest of a frame straight into its place, and a little of what follows. Returns the
 * bytes read, or -1 with errno set. */
static ssize_t receive_once(const struct fabric *fabric, struct wire *wire, bool *may_have_more)
{
    struct tcp *tcp = fabric->state;
    struct stream *stream = wire->state;
    struct iovec vectors[3] = {
        rest_of(wire, &stream->incoming, wire->link.inbox, stream->received_bytes)};
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = 1};
    size_t known = vectors->iov_len;
    if (stream->received_bytes >= sizeof(struct frame)) {
        message.msg_iovlen =
            list_rest(wire, &stream->incoming, wire->link.inbox, stream->received_bytes, vectors);
        known = sizeof(struct frame) + stream->incoming.bytes - stream->received_bytes;
    }
    vectors[message.msg_iovlen++] = (struct iovec){tcp->ahead, sizeof tcp->ahead};
    ssize_t got = recvmsg(wire->in_fd, &message, 0);
    *may_have_more = got == (ssize_t)(known + sizeof tcp->ahead);
    if (got <= 0)
        return got;
    size_t direct = min_u64((size_t)got, known), ahead = (size_t)got - direct;
    bool is_sound = count_received(fabric, wire, direct);
    for (size_t at = 0; is_sound && at < ahead;) {
        struct iovec rest =
            rest_of(wire, &stream->incoming, wire->link.inbox, stream->received_bytes);
        size_t bytes = min_u64(rest.iov_len, ahead - at);
        memcpy(rest.iov_base, tcp->ahead + at, bytes);
        at += bytes;
        is_sound = count_received(fabric, wire, bytes);
    }
    errno = EPROTO;
    return is_sound ? got : -1;
}

static bool receive_from(const struct fabric *fabric, struct wire *wire)
{
    const struct tcp *tcp = fabric->state;
    bool moved = false, may_have_more = true;
    ssize_t got = 1;
    while (may_have_more && (got = receive_once(fabric, wire, &may_have_more)) > 0)
        moved = wire->has_received = true;
    if (got > 0 || (got < 0 && socket_would_block()))
        return moved;
    wire_note_input_end(fabric, wire, got < 0 ? errno : 0);
    epoll_ctl(tcp->epoll_fd, EPOLL_CTL_DEL, wire->in_fd, NULL);
    return moved;
}

static bool tcp_receive(struct fabric *fabric)
{
    const struct tcp *tcp = fabric->state;
    struct epoll_event events[EVENTS_PER_POLL];
    int ready = epoll_wait(tcp->epoll_fd, events, EVENTS_PER_POLL, 0);
    bool moved = false;
    for (int i = 0; i < ready; i++)
        moved |= receive_from(fabric, events[i].data.ptr);
    return moved;
}

static bool tcp_holds_back(struct fabric *fabric, struct wire *wire)
{
    (void)fabric;
    return socket_unsent_bytes(wire->out_fd);
}

static const struct posted_ops tcp_ops = {.diverts = true,
                                          .open = tcp_open,
                                          .attach = tcp_attach,
                                          .join = tcp_join,
                                          .send = tcp_send,
                                          .receive = tcp_receive,
                                          .holds_back = tcp_holds_back,
                                          .detach = tcp_detach,
                                          .close = tcp_close};

const struct transport tcp_transport = {
    .name = "tcp", .serves_cpu = true, .serves_gpu = true, .posted = &tcp_ops};
