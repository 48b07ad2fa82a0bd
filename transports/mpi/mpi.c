/* The mpi transport, for networks that only the site's MPI can drive. It calls MPI through the
 * carrier, a table of send and receive callbacks that the MPI front end supplies.
 *
 * Each rank has two tags of its own. Frames arrive under the first, from any peer. A frame's bytes
 * arrive under the second, and their receive is posted once the frame has said where they go. */
#include <stdlib.h>
#include <string.h>

#include "transports/core/net_conn.h"

#define RING_OPS 64

/* The conn_info of this transport. */
struct mpi_info {
    int address, tag;
};

/* Operations that have been started, in order. */
struct op_ring {
    uint64_t started, ended;
    struct mpi_op {
        struct frame frame;
        uint64_t ticket;
        bool is_static; /* its buffer is never freed */
    } ops[RING_OPS];
};

/* The next two structs are never freed while the carrier may still be using them. */
struct outgoing {
    struct mpi_info peer;
    struct op_ring ring;
    uint64_t confirmed; /* operations */
};

struct incoming {
    int tag;
    bool is_receive_posted;
    struct mpi_op next;
    struct op_ring ring;
};

static chorale_status mpi_recommend(const struct settings *settings)
{
    (void)settings;
    return fail(CHORALE_ERR_UNAVAILABLE, "it is used only if it is named");
}

static chorale_status mpi_open(struct net_context *ctx)
{
    /* A credit may arrive after its receiver has closed, so tags are never reused. */
    static _Atomic uint64_t tags_used;
    const struct carrier_ref *carrier_ref = ctx->carrier_ref;
    if (!carrier_ref->carrier.send)
        return fail(CHORALE_ERR_UNAVAILABLE, "%s",
                    *carrier_ref->reason ? carrier_ref->reason
                                         : "the communicator, or its first parent, must come from "
                                           "chorale_comm_init_mpi() with this transport named");
    uint64_t tag = atomic_fetch_add(&tags_used, 2);
    if (tag >= (uint64_t)carrier_ref->carrier.largest_tag)
        return fail(CHORALE_ERR_UNAVAILABLE, "this process has used all of MPI's tags");
    struct incoming *incoming = ctx->state = calloc(1, sizeof *incoming);
    if (!incoming)
        return fail_memory("the mpi transport");
    incoming->tag = (int)tag;
    return CHORALE_OK;
}

static chorale_status mpi_attach(struct net_context *ctx, struct net_conn *conn,
                                 struct conn_info *own)
{
    struct mpi_info info = {ctx->carrier_ref->address, ((struct incoming *)ctx->state)->tag};
    memcpy(own->data, &info, own->bytes = sizeof info);
    conn->state = calloc(1, sizeof(struct outgoing));
    return conn->state ? CHORALE_OK : fail_memory("a link");
}

static chorale_status mpi_join(struct net_context *ctx, struct net_conn *conn,
                               const struct conn_info *remote)
{
    (void)ctx;
    memcpy(&((struct outgoing *)conn->state)->peer, remote->data, sizeof(struct mpi_info));
    return CHORALE_OK;
}

/* Retires the oldest operation if it has completed, and returns its frame. */
static chorale_status end_oldest(const chorale_carrier *carrier, struct op_ring *ring,
                                 const struct frame **frame)
{
    if (ring->ended == ring->started)
        return CHORALE_IN_PROGRESS;
    struct mpi_op *op = &ring->ops[ring->ended % RING_OPS];
    chorale_status status = carrier->test(carrier->context, &op->ticket);
    ring->ended += status != CHORALE_IN_PROGRESS;
    *frame = &op->frame;
    return status;
}

enum message_kind { MESSAGE_FRAME, MESSAGE_DATA, MESSAGE_CONFIRMATION };

static chorale_status start_send(const chorale_carrier *carrier, struct net_conn *conn,
                                 const struct frame *frame, enum message_kind kind)
{
    static const char nothing;
    struct outgoing *out = conn->state;
    struct mpi_op *op = &out->ring.ops[out->ring.started % RING_OPS];
    *op = (struct mpi_op){.frame = *frame, .is_static = kind == MESSAGE_CONFIRMATION};
    const char *buffer = kind == MESSAGE_FRAME  ? (char *)&op->frame
                         : kind == MESSAGE_DATA ? frame_data(frame, conn->link.outbox)
                                                : &nothing;
    chorale_status status = carrier->send(
        carrier->context, buffer, kind == MESSAGE_FRAME ? sizeof *frame : frame->bytes,
        out->peer.address, out->peer.tag + (kind != MESSAGE_FRAME), kind == MESSAGE_CONFIRMATION,
        &op->ticket);
    out->ring.started += status == CHORALE_OK;
    return status;
}

static bool mpi_send(struct net_context *ctx, struct net_conn *conn)
{
    const chorale_carrier *carrier = &ctx->carrier_ref->carrier;
    struct op_ring *ring = &((struct outgoing *)conn->state)->ring;
    uint64_t before = ring->started + ring->ended;
    chorale_status status = CHORALE_OK;
    const struct frame *frame;
    while (status == CHORALE_OK && ring->started - ring->ended + 2 <= RING_OPS &&
           (frame = net_conn_peek(conn, 0))) {
        status = start_send(carrier, conn, frame, MESSAGE_FRAME);
        if (status == CHORALE_OK && frame->bytes)
            status = start_send(carrier, conn, frame, MESSAGE_DATA);
        conn->taken += status == CHORALE_OK;
    }
    while (status == CHORALE_OK)
        status = end_oldest(carrier, ring, &frame);
    if (status != CHORALE_IN_PROGRESS)
        net_conn_break(ctx, conn, status);
    conn->in_flight = (uint32_t)(ring->started - ring->ended);
    return ring->started + ring->ended != before;
}

/* A send can complete while MPI still buffers its data. Messages are matched in order, so one more
 * synchronous send confirms all earlier ones. It goes to the tail of the box. */
static bool mpi_has_unsent(struct net_context *ctx, struct net_conn *conn)
{
    struct outgoing *out = conn->state;
    if (out->confirmed == out->ring.started)
        return false;
    struct frame last = {conn->box_bytes - BOX_TAIL_BYTES, 1, 1, net_conn_far_number(ctx, conn)};
    chorale_status status = start_send(&ctx->carrier_ref->carrier, conn, &last, MESSAGE_FRAME);
    if (status == CHORALE_OK)
        status = start_send(&ctx->carrier_ref->carrier, conn, &last, MESSAGE_CONFIRMATION);
    if (status != CHORALE_OK)
        net_conn_break(ctx, conn, status);
    out->confirmed = out->ring.started;
    conn->in_flight = (uint32_t)(out->ring.started - out->ring.ended);
    return true;
}

static chorale_status handle_frame(struct net_context *ctx, const struct frame *frame)
{
    const chorale_carrier *carrier = &ctx->carrier_ref->carrier;
    struct incoming *in = ctx->state;
    struct net_conn *conn = net_accept_frame(ctx, frame);
    if (!conn || !conn->has_joined)
        return fail(CHORALE_ERR_SYSTEM, "MPI has delivered a message that is not Chorale's");
    if (!frame->bytes) {
        net_conn_publish(conn, frame);
        return CHORALE_OK;
    }
    struct mpi_op *op = &in->ring.ops[in->ring.started % RING_OPS];
    op->frame = *frame;
    chorale_status status =
        carrier->receive(carrier->context, frame_data(frame, conn->link.inbox), frame->bytes,
                         ((struct outgoing *)conn->state)->peer.address, in->tag + 1, &op->ticket);
    in->ring.started += status == CHORALE_OK;
    return status;
}

static chorale_status poll_frame(struct net_context *ctx)
{
    const chorale_carrier *carrier = &ctx->carrier_ref->carrier;
    struct incoming *in = ctx->state;
    if (in->ring.started - in->ring.ended == RING_OPS)
        return CHORALE_IN_PROGRESS;
    chorale_status status = CHORALE_OK;
    if (!in->is_receive_posted)
        status = carrier->receive(carrier->context, &in->next.frame, sizeof in->next.frame,
                                  CHORALE_ANY_PEER, in->tag, &in->next.ticket);
    if (status == CHORALE_OK)
        status = carrier->test(carrier->context, &in->next.ticket);
    in->is_receive_posted = status == CHORALE_IN_PROGRESS;
    return status == CHORALE_OK ? handle_frame(ctx, &in->next.frame) : status;
}

static bool mpi_receive(struct net_context *ctx)
{
    struct incoming *in = ctx->state;
    bool moved = false;
    chorale_status status;
    while ((status = poll_frame(ctx)) == CHORALE_OK)
        moved = true;
    const struct frame *frame;
    if (status == CHORALE_IN_PROGRESS) {
        while ((status = end_oldest(&ctx->carrier_ref->carrier, &in->ring, &frame)) == CHORALE_OK) {
            net_conn_publish(ctx->conns[frame->from], frame);
            moved = true;
        }
    }
    if (status != CHORALE_IN_PROGRESS)
        net_break_all(ctx, status);
    return moved;
}

/* Returns whether the carrier has released the memory of all the operations. */
static bool cancel_all(struct net_context *ctx, struct op_ring *ring, bool are_receives)
{
    const chorale_carrier *carrier = &ctx->carrier_ref->carrier;
    bool is_clear = true;
    for (; ring->ended < ring->started; ring->ended++) {
        struct mpi_op *op = &ring->ops[ring->ended % RING_OPS];
        bool is_over =
            carrier->cancel(carrier->context, &op->ticket, are_receives) != CHORALE_IN_PROGRESS;
        is_clear &= is_over || op->is_static;
    }
    ctx->boxes_are_in_use |= !is_clear;
    return is_clear;
}

static void mpi_detach(struct net_context *ctx, struct net_conn *conn)
{
    struct outgoing *out = conn->state;
    if (cancel_all(ctx, &out->ring, false))
        free(out);
}

static void mpi_close(struct net_context *ctx)
{
    const chorale_carrier *carrier = &ctx->carrier_ref->carrier;
    struct incoming *in = ctx->state;
    cancel_all(ctx, &in->ring, true);
    if (!in->is_receive_posted ||
        carrier->cancel(carrier->context, &in->next.ticket, true) != CHORALE_IN_PROGRESS)
        free(in);
}

static const struct net_ops mpi_ops = {.needs_self_test = true,
                                       .open = mpi_open,
                                       .attach = mpi_attach,
                                       .join = mpi_join,
                                       .send = mpi_send,
                                       .receive = mpi_receive,
                                       .has_unsent = mpi_has_unsent,
                                       .detach = mpi_detach,
                                       .close = mpi_close};

const struct transport mpi_transport = {.name = "mpi",
                                        .cost = rdma_cost,
                                        .serves_cpu = true,
                                        .serves_gpu = true,
                                        .recommend = mpi_recommend,
                                        .net = &mpi_ops};
