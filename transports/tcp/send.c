/* Writing frames to a peer's streams, which all of its links share. */
#include <errno.h>

#include "bootstrap/socket/socket.h"
#include "transports/tcp/state.h"

#define FRAMES_PER_SEND 64
#define MIN_STRIPED_BYTES (64 * KIB)

static struct stream *output_of(const struct net_sockets *sockets, uint32_t index)
{
    return &((struct tcp_peer *)sockets->transport_state)->outputs[index];
}

/* Returns the bytes written. */
static size_t write_vectors(const struct net_context *ctx, const struct net_sockets *sockets,
                            uint32_t index, struct iovec *vectors, size_t count, int flags)
{
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = count};
    ssize_t sent = sendmsg(sockets->out_fds[index], &message, flags | MSG_NOSIGNAL);
    if (sent < 0 && !socket_would_block())
        net_break_peer(ctx, sockets->peer, net_fail_socket(errno));
    return sent < 0 ? 0 : (size_t)sent;
}

/* Goes on with the frame that a stream has begun, even if that is another link's. Otherwise a link
 * that always has more to send would never leave the stream between frames for the others. */
static bool resume(const struct net_context *ctx, struct net_sockets *sockets, uint32_t index)
{
    struct stream *stream = output_of(sockets, index);
    struct net_conn *conn = stream->conn;
    struct iovec vectors[MAX_FRAME_VECTORS];
    size_t sent = write_vectors(
        ctx, sockets, index, vectors,
        frame_fill_vectors(conn, &stream->frame, conn->link.outbox, stream->done_bytes, vectors),
        0);
    stream->done_bytes += sent;
    if (stream->done_bytes == sizeof stream->frame + stream->frame.bytes) {
        net_conn_end_zero_copy(conn, &stream->frame, conn->link.outbox);
        conn->in_flight--;
        conn->partly_sent -= stream->frame.bytes != 0;
        stream->conn = NULL;
        sockets->is_in_frame &= index != 0;
    }
    return sent;
}

static bool is_striped(const struct net_conn *conn, const struct frame *frame)
{
    return conn->sockets->out_count > 1 && frame->bytes >= MIN_STRIPED_BYTES;
}

/* Whether another link is about to write to the first stream, so that both can share a packet. */
static bool has_follower(const struct net_context *ctx, const struct net_conn *conn)
{
    for (uint32_t kind = 0; kind < NET_LINK_KINDS; kind++) {
        const struct net_conn *other = ctx->conns[net_link_number(conn->link.peer, kind)];
        if (other && other != conn && other->is_open && other->taken < other->due &&
            !is_striped(other, net_conn_peek(other, 0)))
            return true;
    }
    return false;
}

/* Writes the link's next `count` frames to a stream that is between frames, as far as they fit. */
static bool write_frames(const struct net_context *ctx, struct net_conn *conn, uint32_t index,
                         size_t count)
{
    struct iovec vectors[MAX_FRAME_VECTORS * FRAMES_PER_SEND];
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        used +=
            frame_fill_vectors(conn, net_conn_peek(conn, i), conn->link.outbox, 0, vectors + used);
    size_t sent = write_vectors(ctx, conn->sockets, index, vectors, used,
                                !index && has_follower(ctx, conn) ? MSG_MORE : 0);
    for (size_t left = sent; left; conn->taken++) {
        const struct frame *frame = net_conn_peek(conn, 0);
        if (left < sizeof *frame + frame->bytes) {
            *output_of(conn->sockets, index) = (struct stream){conn, *frame, left};
            conn->sockets->is_in_frame |= index == 0;
            conn->in_flight++;
            conn->partly_sent += frame->bytes != 0;
            left = 0;
        } else {
            left -= sizeof *frame + frame->bytes;
            net_conn_end_zero_copy(conn, frame, conn->link.outbox);
        }
    }
    return sent;
}

static bool stripe_frame(const struct net_context *ctx, struct net_conn *conn)
{
    struct tcp_peer *peer = conn->sockets->transport_state;
    uint32_t streams = conn->sockets->out_count - 1;
    for (uint32_t tried = 0; tried < streams && conn->is_open; tried++) {
        uint32_t index = 1 + peer->turn++ % streams;
        if (!peer->outputs[index].conn && write_frames(ctx, conn, index, 1))
            return true;
    }
    return false;
}

/* Returns whether any frame has been taken. */
static bool send_next(const struct net_context *ctx, struct net_conn *conn)
{
    size_t count = 0;
    for (const struct frame *frame; count < FRAMES_PER_SEND &&
                                    (frame = net_conn_peek(conn, count)) &&
                                    !is_striped(conn, frame);)
        count++;
    if (!count)
        return stripe_frame(ctx, conn);
    net_setup_write(conn->sockets);
    return !conn->sockets->is_in_frame && STAILQ_EMPTY(&conn->sockets->setup_output) &&
           write_frames(ctx, conn, 0, count);
}

bool tcp_send(struct net_context *ctx, struct net_conn *conn)
{
    bool moved = false;
    for (uint32_t i = 0; i < conn->sockets->out_count && conn->is_open; i++)
        if (output_of(conn->sockets, i)->conn)
            moved |= resume(ctx, conn->sockets, i);
    while (conn->is_open && conn->taken < conn->due && send_next(ctx, conn))
        moved = true;
    return moved;
}
