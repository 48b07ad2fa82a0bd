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

static chorale_status tcp_open(struct net_context *net_context)
{
    struct tcp *tcp = net_context->state = malloc(sizeof *tcp);
    if (!tcp)
        return fail_memory("the tcp transport");
    tcp->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return tcp->epoll_fd < 0 ? fail_errno("creating an epoll descriptor") : CHORALE_OK;
}

static void tcp_close(struct net_context *net_context)
{
    fd_close(&((struct tcp *)net_context->state)->epoll_fd);
    free(net_context->state);
}

static chorale_status tcp_attach(struct net_context *net_context, struct net_conn *net_conn,
                                 struct conn_info *own)
{
    (void)net_context, (void)own;
    net_conn->state = calloc(1, sizeof(struct stream));
    return net_conn->state ? CHORALE_OK : fail_memory("a link");
}

static void tcp_detach(struct net_context *net_context, struct net_conn *net_conn)
{
    (void)net_context;
    free(net_conn->state);
}

static chorale_status tcp_join(struct net_context *net_context, struct net_conn *net_conn,
                               const struct conn_info *theirs)
{
    (void)theirs;
    const struct tcp *tcp = net_context->state;
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = net_conn};
    return epoll_ctl(tcp->epoll_fd, EPOLL_CTL_ADD, net_conn->in_fd, &event) == 0
               ? CHORALE_OK
               : fail_errno("watching a socket");
}

/* What is left of a frame after `done` bytes: of itself, or else of its bytes. */
static struct iovec rest_of(const struct net_conn *net_conn, const struct frame *frame, char *box,
                            size_t done)
{
    return done < sizeof *frame ? (struct iovec){(char *)frame + done, sizeof *frame - done}
                                : net_conn_locate(net_conn, frame, box, done - sizeof *frame);
}

/* Lists up to 3 vectors. */
static size_t list_rest(const struct net_conn *net_conn, const struct frame *frame, char *box,
                        size_t done, struct iovec *vectors)
{
    size_t count = 0;
    for (; done < sizeof *frame + frame->bytes; done += vectors[count++].iov_len)
        vectors[count] = rest_of(net_conn, frame, box, done);
    return count;
}

static bool tcp_send(struct net_context *net_context, struct net_conn *net_conn)
{
    struct stream *stream = net_conn->state;
    struct iovec vectors[3 * FRAMES_PER_SEND];
    struct msghdr message = {.msg_iov = vectors};
    const struct frame *frame;
    for (size_t i = 0; i < FRAMES_PER_SEND && (frame = net_conn_peek(net_conn, i)); i++)
        message.msg_iovlen += list_rest(net_conn, frame, net_conn->link.outbox,
                                        i ? 0 : stream->sent_bytes, vectors + message.msg_iovlen);
    ssize_t sent = sendmsg(net_conn->out_fd, &message, MSG_NOSIGNAL);
    if (sent < 0) {
        if (!socket_would_block())
            net_conn_break(net_context, net_conn, net_conn_fail_socket(errno));
        return false;
    }
    stream->sent_bytes += (size_t)sent;
    for (;
         (frame = net_conn_peek(net_conn, 0)) && stream->sent_bytes >= sizeof *frame + frame->bytes;
         net_conn->taken++) {
        stream->sent_bytes -= sizeof *frame + frame->bytes;
        net_conn_end_zero_copy(net_conn, frame, net_conn->link.outbox);
    }
    return true;
}

/* Counts bytes that have been put in their place. False if their frame makes no sense. */
static bool count_received(const struct net_context *net_context, struct net_conn *net_conn,
                           size_t bytes)
{
    struct stream *stream = net_conn->state;
    const struct frame *frame = &stream->incoming;
    stream->received_bytes += bytes;
    if (stream->received_bytes == sizeof *frame &&
        net_context_admit(net_context, frame) != net_conn)
        return false;
    if (stream->received_bytes == sizeof *frame + frame->bytes) {
        net_conn_end_zero_copy(net_conn, frame, net_conn->link.inbox);
        net_conn_publish(net_conn, frame);
        stream->received_bytes = 0;
    }
    return true;
}

/* Reads the rest of a frame straight into its place, and a little of what follows. Returns the
 * bytes read, or -1 with errno set. */
static ssize_t receive_once(const struct net_context *net_context, struct net_conn *net_conn,
                            bool *may_have_more)
{
    struct tcp *tcp = net_context->state;
    struct stream *stream = net_conn->state;
    struct iovec vectors[3] = {
        rest_of(net_conn, &stream->incoming, net_conn->link.inbox, stream->received_bytes)};
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = 1};
    size_t known = vectors->iov_len;
    if (stream->received_bytes >= sizeof(struct frame)) {
        message.msg_iovlen = list_rest(net_conn, &stream->incoming, net_conn->link.inbox,
                                       stream->received_bytes, vectors);
        known = sizeof(struct frame) + stream->incoming.bytes - stream->received_bytes;
    }
    vectors[message.msg_iovlen++] = (struct iovec){tcp->ahead, sizeof tcp->ahead};
    ssize_t got = recvmsg(net_conn->in_fd, &message, 0);
    *may_have_more = got == (ssize_t)(known + sizeof tcp->ahead);
    if (got <= 0)
        return got;
    size_t direct = min_u64((size_t)got, known), ahead = (size_t)got - direct;
    bool is_sound = count_received(net_context, net_conn, direct);
    for (size_t at = 0; is_sound && at < ahead;) {
        struct iovec rest =
            rest_of(net_conn, &stream->incoming, net_conn->link.inbox, stream->received_bytes);
        size_t bytes = min_u64(rest.iov_len, ahead - at);
        memcpy(rest.iov_base, tcp->ahead + at, bytes);
        at += bytes;
        is_sound = count_received(net_context, net_conn, bytes);
    }
    errno = EPROTO;
    return is_sound ? got : -1;
}

static bool receive_from(const struct net_context *net_context, struct net_conn *net_conn)
{
    const struct tcp *tcp = net_context->state;
    bool moved = false, may_have_more = true;
    ssize_t got = 1;
    while (may_have_more && (got = receive_once(net_context, net_conn, &may_have_more)) > 0)
        moved = net_conn->has_received = true;
    if (got > 0 || (got < 0 && socket_would_block()))
        return moved;
    net_conn_note_input_end(net_context, net_conn, got < 0 ? errno : 0);
    epoll_ctl(tcp->epoll_fd, EPOLL_CTL_DEL, net_conn->in_fd, NULL);
    return moved;
}

static bool tcp_receive(struct net_context *net_context)
{
    const struct tcp *tcp = net_context->state;
    struct epoll_event events[EVENTS_PER_POLL];
    int ready = epoll_wait(tcp->epoll_fd, events, EVENTS_PER_POLL, 0);
    bool moved = false;
    for (int i = 0; i < ready; i++)
        moved |= receive_from(net_context, events[i].data.ptr);
    return moved;
}

static bool tcp_holds_back(struct net_context *net_context, struct net_conn *net_conn)
{
    (void)net_context;
    return socket_unsent_bytes(net_conn->out_fd);
}

static const struct net_ops tcp_ops = {.has_zero_copy = true,
                                       .open = tcp_open,
                                       .attach = tcp_attach,
                                       .join = tcp_join,
                                       .send = tcp_send,
                                       .receive = tcp_receive,
                                       .holds_back = tcp_holds_back,
                                       .detach = tcp_detach,
                                       .close = tcp_close};

const struct transport tcp_transport = {
    .name = "tcp", .serves_cpu = true, .serves_gpu = true, .net = &tcp_ops};
