/* The tcp transport, which uses the two sockets that every net_conn has. A rank sends only on its
 * outgoing socket, so nothing is unread there at close, which would make the kernel discard
 * undelivered data. On a socket, each frame is followed by its bytes. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/uio.h>

#include "bootstrap/socket/socket.h"
#include "transports/core/net_conn.h"

#define FRAMES_PER_SEND 64
#define EVENTS_PER_POLL 32

/* Copying this much costs less than another system call. */
#define READ_AHEAD_BYTES (8 * KIB)

struct stream {
    size_t sent_bytes; /* of the next frame */
    struct frame incoming;
    size_t received_bytes; /* of that frame, and then of its bytes */
};

/* Created with the first link, so that a network without links holds no descriptor. */
struct tcp {
    int epoll_fd;
    char ahead[READ_AHEAD_BYTES];
};

static chorale_status create_state(struct net_context *ctx)
{
    struct tcp *tcp = malloc(sizeof *tcp);
    if (!tcp)
        return fail_memory("the tcp transport");
    fd_fill_standard();
    tcp->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (tcp->epoll_fd < 0) {
        chorale_status status = fail_errno("creating an epoll descriptor");
        free(tcp);
        return status;
    }
    ctx->state = tcp;
    return CHORALE_OK;
}

static void tcp_close(struct net_context *ctx)
{
    fd_close(&((struct tcp *)ctx->state)->epoll_fd);
    free(ctx->state);
}

static chorale_status tcp_attach(struct net_context *ctx, struct net_conn *conn,
                                 struct conn_info *own)
{
    (void)own;
    conn->state = calloc(1, sizeof(struct stream));
    if (!conn->state)
        return fail_memory("a link");
    return ctx->state ? CHORALE_OK : create_state(ctx);
}

static void tcp_detach(struct net_context *ctx, struct net_conn *conn)
{
    (void)ctx;
    free(conn->state);
}

static chorale_status tcp_join(struct net_context *ctx, struct net_conn *conn,
                               const struct conn_info *remote)
{
    (void)remote;
    const struct tcp *tcp = ctx->state;
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = conn};
    return epoll_ctl(tcp->epoll_fd, EPOLL_CTL_ADD, conn->in_fd, &event) == 0
               ? CHORALE_OK
               : fail_errno("watching a socket");
}

/* The next contiguous part of a frame after `done` bytes: of the header, or else of the data. */
static struct iovec rest_of(const struct net_conn *conn, const struct frame *frame, char *box,
                            size_t done)
{
    return done < sizeof *frame ? (struct iovec){(char *)frame + done, sizeof *frame - done}
                                : net_conn_locate(conn, frame, box, done - sizeof *frame);
}

/* Describes the rest of a frame in up to 3 vectors, and returns their count. */
static size_t fill_vectors(const struct net_conn *conn, const struct frame *frame, char *box,
                           size_t done, struct iovec *vectors)
{
    size_t count = 0;
    for (; done < sizeof *frame + frame->bytes; done += vectors[count++].iov_len)
        vectors[count] = rest_of(conn, frame, box, done);
    return count;
}

static bool tcp_send(struct net_context *ctx, struct net_conn *conn)
{
    struct stream *stream = conn->state;
    struct iovec vectors[3 * FRAMES_PER_SEND];
    struct msghdr message = {.msg_iov = vectors};
    const struct frame *frame;
    for (size_t i = 0; i < FRAMES_PER_SEND && (frame = net_conn_peek(conn, i)); i++)
        message.msg_iovlen +=
            fill_vectors(conn, frame, conn->link.outbox, i ? 0 : stream->sent_bytes,
                         vectors + message.msg_iovlen);
    ssize_t sent = sendmsg(conn->out_fd, &message, MSG_NOSIGNAL);
    if (sent < 0) {
        if (!socket_would_block())
            net_conn_break(ctx, conn, net_conn_fail_socket(errno));
        return false;
    }
    stream->sent_bytes += (size_t)sent;
    for (; (frame = net_conn_peek(conn, 0)) && stream->sent_bytes >= sizeof *frame + frame->bytes;
         conn->taken++) {
        stream->sent_bytes -= sizeof *frame + frame->bytes;
        net_conn_end_zero_copy(conn, frame, conn->link.outbox);
    }
    return true;
}

/* Accounts for bytes that are now in place. Returns false if their frame is invalid. */
static bool advance_receive(const struct net_context *ctx, struct net_conn *conn, size_t bytes)
{
    struct stream *stream = conn->state;
    const struct frame *frame = &stream->incoming;
    stream->received_bytes += bytes;
    if (stream->received_bytes == sizeof *frame && net_accept_frame(ctx, frame) != conn)
        return false;
    if (stream->received_bytes == sizeof *frame + frame->bytes) {
        net_conn_end_zero_copy(conn, frame, conn->link.inbox);
        net_conn_publish(conn, frame);
        stream->received_bytes = 0;
    }
    return true;
}

/* Reads the rest of a frame straight into its place, and a little of what follows. Returns the
 * bytes read, or -1 with errno set. */
static ssize_t receive_once(const struct net_context *ctx, struct net_conn *conn,
                            bool *may_have_more)
{
    struct tcp *tcp = ctx->state;
    struct stream *stream = conn->state;
    struct iovec vectors[3] = {
        rest_of(conn, &stream->incoming, conn->link.inbox, stream->received_bytes)};
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = 1};
    size_t known = vectors->iov_len;
    if (stream->received_bytes >= sizeof(struct frame)) {
        message.msg_iovlen = fill_vectors(conn, &stream->incoming, conn->link.inbox,
                                          stream->received_bytes, vectors);
        known = sizeof(struct frame) + stream->incoming.bytes - stream->received_bytes;
    }
    vectors[message.msg_iovlen++] = (struct iovec){tcp->ahead, sizeof tcp->ahead};
    ssize_t got = recvmsg(conn->in_fd, &message, 0);
    *may_have_more = got == (ssize_t)(known + sizeof tcp->ahead);
    if (got <= 0)
        return got;
    size_t direct = min_u64((size_t)got, known), ahead = (size_t)got - direct;
    bool is_valid = advance_receive(ctx, conn, direct);
    for (size_t at = 0; is_valid && at < ahead;) {
        struct iovec rest =
            rest_of(conn, &stream->incoming, conn->link.inbox, stream->received_bytes);
        size_t bytes = min_u64(rest.iov_len, ahead - at);
        memcpy(rest.iov_base, tcp->ahead + at, bytes);
        at += bytes;
        is_valid = advance_receive(ctx, conn, bytes);
    }
    errno = EPROTO;
    return is_valid ? got : -1;
}

static bool receive_from(const struct net_context *ctx, struct net_conn *conn)
{
    const struct tcp *tcp = ctx->state;
    bool moved = false, may_have_more = true;
    ssize_t got = 1;
    while (may_have_more && (got = receive_once(ctx, conn, &may_have_more)) > 0)
        moved = conn->has_received = true;
    if (got > 0 || (got < 0 && socket_would_block()))
        return moved;
    net_conn_note_input_end(ctx, conn, got < 0 ? errno : 0);
    epoll_ctl(tcp->epoll_fd, EPOLL_CTL_DEL, conn->in_fd, NULL);
    return moved;
}

static bool tcp_receive(struct net_context *ctx)
{
    const struct tcp *tcp = ctx->state;
    struct epoll_event events[EVENTS_PER_POLL];
    int ready = epoll_wait(tcp->epoll_fd, events, EVENTS_PER_POLL, 0);
    bool moved = false;
    for (int i = 0; i < ready; i++)
        moved |= receive_from(ctx, events[i].data.ptr);
    return moved;
}

static bool tcp_has_unsent(struct net_context *ctx, struct net_conn *conn)
{
    (void)ctx;
    return socket_unsent_bytes(conn->out_fd);
}

static const struct net_ops tcp_ops = {.has_zero_copy = true,

                                       .attach = tcp_attach,
                                       .join = tcp_join,
                                       .send = tcp_send,
                                       .receive = tcp_receive,
                                       .has_unsent = tcp_has_unsent,
                                       .detach = tcp_detach,
                                       .close = tcp_close};

const struct transport tcp_transport = {
    .name = "tcp", .serves_cpu = true, .serves_gpu = true, .net = &tcp_ops};
