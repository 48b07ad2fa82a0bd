/* The state of the tcp transport. On a socket, each frame is followed by its bytes.
 *
 * The first stream to a peer carries credits, which keep their order there, and small pieces. With
 * further streams, large pieces take those in turn, because a network may limit each flow, and a
 * receiver spreads flows over its cores. A small piece then never queues behind a large one. */
#ifndef TRANSPORTS_TCP_STATE_H
#define TRANSPORTS_TCP_STATE_H

#include "transports/core/net_conn.h"

/* Copying this much costs less than another system call. */
#define READ_AHEAD_BYTES (8 * KIB)

/* The frame that a stream is in the middle of. */
struct stream {
    struct net_conn *conn; /* NULL between frames, and until an incoming frame is checked */
    struct frame frame;
    size_t done_bytes; /* of the frame, and then of its bytes */
};

struct input {
    struct stream stream;
    struct net_sockets *sockets;
    uint32_t index;
};

/* The `transport_state` of a peer's sockets. */
struct tcp_peer {
    struct stream outputs[MAX_STREAMS];
    struct input inputs[MAX_STREAMS];
    uint32_t offered_streams; /* 0 until a link has large pieces */
    uint32_t turn;
};

/* Created with the first link, so that a network without links holds no descriptor. */
struct tcp {
    int epoll_fd;
    uint32_t striped_peers;
    char ahead[READ_AHEAD_BYTES];
};

/* The next contiguous part of a frame after `done` bytes: of the header, or else of the data. */
static inline struct iovec frame_rest(const struct net_conn *conn, const struct frame *frame,
                                      char *box, size_t done)
{
    return done < sizeof *frame ? (struct iovec){(char *)frame + done, sizeof *frame - done}
                                : net_conn_locate(conn, frame, box, done - sizeof *frame);
}

#define MAX_FRAME_VECTORS 3

/* Describes all the rest of a frame, and returns the number of vectors. */
static inline size_t frame_fill_vectors(const struct net_conn *conn, const struct frame *frame,
                                        char *box, size_t done, struct iovec *vectors)
{
    size_t count = 0;
    for (; done < sizeof *frame + frame->bytes; done += vectors[count++].iov_len)
        vectors[count] = frame_rest(conn, frame, box, done);
    return count;
}

bool tcp_send(struct net_context *ctx, struct net_conn *conn);
bool tcp_receive(struct net_context *ctx);

#endif
