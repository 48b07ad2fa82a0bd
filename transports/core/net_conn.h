/* A net_conn is one end of a network link: two boxes, and a queue of frames to copy from this
 * rank's outbox to the same offset in the peer's inbox.
 *
 * A frame's bytes arrive before its semaphore is set. Frames without bytes, which are credits, keep
 * their order; others may overtake each other, so that a transport can stripe them.
 *
 * Each end sets itself up, and never blocks on the other:
 *
 *   W1 Connect to the peer, unless an earlier link has; see net_sockets.h. Attach to the transport,
 *      and send a conn_info; see net_setup.h.
 *   W2 A rank that gets one creates its end if it has none, so the application need make
 *      no call.
 *   W3 Join with the peer's conn_info, and acknowledge it.
 *
 * An end is open once it has done W3 and has the peer's acknowledgement. A stopped peer that is
 * being probed counts as having left, until it replies. */
#ifndef TRANSPORTS_CORE_NET_CONN_H
#define TRANSPORTS_CORE_NET_CONN_H

#include <chorale/device/detail/fifo.h>
#include <sys/uio.h>

#include "transports/core/box_pool.h"
#include "transports/core/carrier.h"
#include "transports/core/link_needs.h"
#include "transports/core/net_region.h"
#include "transports/core/net_setup.h"
#include "transports/core/transport.h"

/* The last bytes of every box are the transport's own. */
#define BOX_TAIL_BYTES 16

static inline size_t net_box_bytes(const struct net_box_needs *needs)
{
    return round_up(needs->bytes + BOX_TAIL_BYTES, 4 * KIB);
}

/* Each slot can have one frame of data and one credit queued. */
static inline size_t net_queue_length(const struct net_box_needs *needs)
{
    size_t queue_length = 1;
    while (queue_length < 2 * (size_t)needs->slots)
        queue_length *= 2;
    return queue_length;
}

/* What a transport sends to the other end of a link, such as addresses and keys. */
struct conn_info {
    uint64_t bytes;
    _Alignas(8) char data[MAX_CONN_INFO_BYTES];
};

/* The part of a network that its transport sees. */
struct net_context {
    const struct transport *transport;
    struct job *job;
    const struct device *device;
    const struct carrier_ref *carrier_ref;
    enum service service; /* in the hellos of its sockets */
    uint32_t tag;         /* the same; it differs between the networks that start-up tries */
    bool may_use_gpu_memory, is_tested_first;
    _Atomic(struct net_conn *) *conns; /* by net_link_number() */
    struct net_conn **active;          /* the head of the list that net_progress() visits */
    struct message_list *setup_frames; /* that have arrived */

    /* The transport may set the rest. */
    void *state;
    enum memory_kind box_memory;          /* MEMORY_HOST to begin with */
    struct chorale_nic_route *nic_routes; /* in GPU memory, by link, if kernels post to the NIC */
    bool boxes_are_in_use; /* by operations that could not be cancelled, so never freed */
    uint64_t port_bits;    /* the rank's own among the node's ports; like ports share a rail */
    char route[400];       /* for the log, as in " over mlx5_0:1" */
    char drawback[256];    /* why it is slower than the hardware allows, if it is */
};

struct net_conn {
    struct chorale_link link; /* the outbox follows the inbox */
    size_t box_bytes;
    struct box_memory memory; /* of both boxes */
    enum memory_kind memory_kind;
    struct net_conn *next, *next_active;
    bool is_active;

    struct net_sockets *sockets; /* NULL until net_progress() first sees the link */

    /* The transport owns these four. */
    void *state;
    struct net_nic_queue nic_queue;
    uint32_t partly_sent; /* frames with bytes that it has taken, and has not passed on in full */
    uint32_t in_flight;   /* operations that have started and must be polled to completion */

    bool has_sent_info, has_joined, is_acked, is_open;
    struct message *remote_info; /* from W2 until W3 */

    bool is_finished;     /* the peer has left, and nothing is lost */
    bool is_unreachable;  /* the peer is, and `error_text` says why */
    uint64_t fails_at_ns; /* 0 unless the link is broken */
    chorale_status status;
    char error_text[MESSAGE_BYTES];

    uint32_t zero_copy_range_count;
    struct chorale_zero_copy_range zero_copy_ranges[2 * CHORALE_MAX_DEPTH];

    uint32_t max_held_credits;
    uint32_t undrained; /* pieces that have arrived, and for which no credit is posted yet */
    /* Counts of frames. Those up to `due` must be sent now, and any after it are held credits. */
    uint64_t posted, due, taken;
    size_t queue_length; /* a power of two */
    struct frame queue[];
};

static inline uint32_t net_link_number(uint32_t peer, uint32_t kind)
{
    return peer * NET_LINK_KINDS + kind;
}

static inline uint32_t net_conn_kind(const struct net_conn *conn)
{
    return conn->link.posted_to % NET_LINK_KINDS;
}

/* ---- For transports ---- */

/* The `from` of the frames that this end sends. */
static inline uint32_t net_conn_far_number(const struct net_context *ctx,
                                           const struct net_conn *conn)
{
    return net_link_number(ctx->job->rank, net_conn_kind(conn));
}

/* The connection with a number that has come from a peer, or NULL. */
static inline struct net_conn *net_find_conn(const struct net_context *ctx, uint32_t number)
{
    return number < net_link_number(ctx->job->size, 0) ? ctx->conns[number] : NULL;
}

/* The frame `ahead` places after the next one to send, or NULL. */
static inline const struct frame *net_conn_peek(const struct net_conn *conn, uint64_t ahead)
{
    uint64_t index = conn->taken + ahead;
    return index < conn->posted ? &conn->queue[index & (conn->queue_length - 1)] : NULL;
}

static inline char *frame_data(const struct frame *frame, char *box)
{
    return box + frame->offset + sizeof frame->value;
}

/* The write that must arrive before a frame, or NULL. */
static inline const struct net_write *net_conn_find_write(const struct net_conn *conn,
                                                          const struct frame *frame)
{
    const struct chorale_link_writes *writes = conn->link.writes;
    if (!writes || !frame->bytes)
        return NULL;
    const struct net_slot_write *slot = &writes->slots[frame->offset / writes->slot_stride];
    return slot->offset == frame->offset && slot->value == frame->value && slot->write.bytes
               ? &slot->write
               : NULL;
}

/* Returns the contiguous part of a frame's bytes that starts at `done`: in the box, or in a user's
 * buffer if a zero-copy range covers it. End the range once the whole frame has passed. */
struct iovec net_conn_locate(const struct net_conn *conn, const struct frame *frame, char *box,
                             size_t done);
void net_conn_end_zero_copy(struct net_conn *conn, const struct frame *frame, char *box);

/* Returns the connection that a received frame is for, or NULL if the frame names none or is out of
 * bounds. Call it once for each frame. */
struct net_conn *net_accept_frame(const struct net_context *ctx, const struct frame *frame);

/* Sets the semaphore of a frame whose bytes have arrived in host memory. */
void net_conn_publish(const struct net_conn *conn, const struct frame *frame);

/* The same, for a transport that keeps no order: a credit that a later one has overtaken is
 * dropped. */
void net_conn_publish_unordered(const struct net_conn *conn, const struct frame *frame);

/* Marks the link broken, for the reason in chorale_last_error(). The job then fails, unless the
 * peer turns out to have left with all its data. */
void net_conn_break(const struct net_context *ctx, struct net_conn *conn, chorale_status status);

/* Has net_progress() visit the peer's links, because the state of its sockets has changed. */
void net_activate_peer(const struct net_context *ctx, uint32_t peer);

/* Breaks all links to one peer. */
void net_break_peer(const struct net_context *ctx, uint32_t peer, chorale_status status);

/* Breaks every link, for a failure that no single peer has caused. */
void net_break_all(const struct net_context *ctx, chorale_status status);

/* Has net_progress() visit the connection until it is open and has nothing to do. */
void net_conn_activate(const struct net_context *ctx, struct net_conn *conn);

/* ---- For net.c and net_progress.c ---- */

/* The tag of a set-up frame. */
static inline uint32_t net_setup_tag(uint32_t kind, bool is_ack)
{
    return 2 * kind + is_ack;
}

/* Queues a frame. */
void net_conn_post(const struct net_context *ctx, struct net_conn *conn, struct frame frame);

/* Takes the next steps of W1 and W3. Returns whether there were any. */
bool net_conn_set_up(struct net_context *ctx, struct net_conn *conn);

/* Checks a connection that has work or is not open. Returns true if the job must fail with its
 * `error_text`. */
bool net_conn_check_failure(const struct net_context *ctx, struct net_conn *conn);

void net_conn_close(struct net_context *ctx, struct net_conn *conn);

#endif
