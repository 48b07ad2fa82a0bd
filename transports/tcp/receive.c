/* Reading frames from the peers' streams, straight into their places. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "bootstrap/socket/socket.h"
#include "transports/tcp/state.h"

#define EVENTS_PER_POLL 32

static char *inbox_of(const struct stream *stream)
{
    return stream->conn ? stream->conn->link.inbox : NULL;
}

static bool is_in_setup_frame(const struct input *input)
{
    return input->sockets->setup_input && !input->index;
}

static struct iovec next_target(const struct input *input)
{
    const struct stream *stream = &input->stream;
    return is_in_setup_frame(input)
               ? net_setup_target(input->sockets)
               : frame_rest(stream->conn, &stream->frame, inbox_of(stream), stream->done_bytes);
}

/* Accounts for bytes that are now in place. Returns false if their frame is invalid. */
static bool advance(const struct net_context *ctx, struct input *input, size_t bytes)
{
    struct stream *stream = &input->stream;
    const struct frame *frame = &stream->frame;
    if (is_in_setup_frame(input)) {
        net_setup_advance(input->sockets, bytes, ctx->setup_frames);
        return true;
    }
    stream->done_bytes += bytes;
    if (stream->done_bytes < sizeof *frame)
        return true;
    if (frame->offset == SETUP_FRAME && !input->index) {
        stream->done_bytes = 0;
        return net_setup_begin(input->sockets, frame, ctx->setup_frames);
    }
    if (!stream->conn && frame->from / NET_LINK_KINDS == input->sockets->peer)
        stream->conn = net_accept_frame(ctx, frame);
    if (!stream->conn)
        return false;
    if (stream->done_bytes == sizeof *frame + frame->bytes) {
        net_conn_end_zero_copy(stream->conn, frame, inbox_of(stream));
        net_conn_publish(stream->conn, frame);
        *stream = (struct stream){0};
    }
    return true;
}

/* Reads the rest of a frame into its place, and a little of what follows. Returns the bytes read,
 * or -1 with errno set. */
static ssize_t receive_once(const struct net_context *ctx, struct input *input, bool *may_have_more)
{
    struct tcp *tcp = ctx->state;
    struct stream *stream = &input->stream;
    struct iovec vectors[MAX_FRAME_VECTORS] = {next_target(input)};
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = 1};
    size_t known = vectors->iov_len;
    if (stream->conn) {
        message.msg_iovlen = frame_fill_vectors(stream->conn, &stream->frame, inbox_of(stream),
                                                stream->done_bytes, vectors);
        known = sizeof stream->frame + stream->frame.bytes - stream->done_bytes;
    }
    vectors[message.msg_iovlen++] = (struct iovec){tcp->ahead, sizeof tcp->ahead};
    ssize_t got = recvmsg(input->sockets->in_fds[input->index], &message, 0);
    *may_have_more = got == (ssize_t)(known + sizeof tcp->ahead);
    if (got <= 0)
        return got;
    size_t direct = min_u64((size_t)got, known), ahead = (size_t)got - direct;
    bool is_valid = advance(ctx, input, direct);
    for (size_t at = 0; is_valid && at < ahead;) {
        struct iovec target = next_target(input);
        size_t bytes = min_u64(target.iov_len, ahead - at);
        memcpy(target.iov_base, tcp->ahead + at, bytes);
        at += bytes;
        is_valid = advance(ctx, input, bytes);
    }
    errno = EPROTO;
    return is_valid ? got : -1;
}

static bool receive_from(const struct net_context *ctx, struct input *input)
{
    const struct tcp *tcp = ctx->state;
    bool moved = false, may_have_more = true;
    ssize_t got = 1;
    while (may_have_more && (got = receive_once(ctx, input, &may_have_more)) > 0)
        moved = true;
    if (got > 0 || (got < 0 && socket_would_block()))
        return moved;
    net_sockets_note_input_end(input->sockets, got < 0 ? errno : 0);
    net_activate_peer(ctx, input->sockets->peer);
    epoll_ctl(tcp->epoll_fd, EPOLL_CTL_DEL, input->sockets->in_fds[input->index], NULL);
    return moved;
}

bool tcp_receive(struct net_context *ctx)
{
    const struct tcp *tcp = ctx->state;
    struct epoll_event events[EVENTS_PER_POLL];
    int ready = epoll_wait(tcp->epoll_fd, events, EVENTS_PER_POLL, 0);
    bool moved = false;
    for (int i = 0; i < ready; i++)
        moved |= receive_from(ctx, events[i].data.ptr);
    return moved;
}
