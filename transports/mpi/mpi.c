/* Any two ranks, over a front's carrier, for fabrics that only the site's MPI can drive.
 *
 * Each rank has two tags of its own. Frames come under the first, from any peer. A frame's bytes
 * come under the second, and their receive is started when the frame has said where they go. */
#include <stdlib.h>
#include <string.h>

#include "transports/core/net_conn.h"

#define WINDOW 64

struct card {
    int address, tag;
};

/* Transfers that have been started, in order. */
struct window {
    uint64_t started, ended;
    struct errand {
        struct frame frame;
        uint64_t ticket;
        bool is_static; /* its buffer */
    } errands[WINDOW];
};

/* These two are never freed if the carrier may still be using them. */
struct outgoing {
    struct card peer;
    struct window window;
    uint64_t confirmed; /* transfers */
};

struct incoming {
    int tag;
    bool is_listening;
    struct errand next;
    struct window window;
};

static chorale_status mpi_recommend(void)
{
    return fail(CHORALE_ERR_UNAVAILABLE, "it is used only if it is named");
}

static chorale_status mpi_open(struct net_context *net_context)
{
    /* A credit may arrive after its taker has left, so no tag is ever used again. */
    static _Atomic uint64_t tags_used;
    const struct carrier_ref *carrier_ref = net_context->carrier_ref;
    if (!carrier_ref->carrier.send)
        return fail(CHORALE_ERR_UNAVAILABLE, "%s",
                    *carrier_ref->obstacle
                        ? carrier_ref->obstacle
                        : "the communicator, or its first parent, must come from "
                          "chorale_comm_init_mpi() with this transport named");
    uint64_t tag = atomic_fetch_add(&tags_used, 2);
    if (tag >= (uint64_t)carrier_ref->carrier.largest_tag)
        return fail(CHORALE_ERR_UNAVAILABLE, "this process has used all of MPI's tags");
    struct incoming *incoming = net_context->state = calloc(1, sizeof *incoming);
    if (!incoming)
        return fail_memory("the mpi transport");
    incoming->tag = (int)tag;
    return CHORALE_OK;
}

static chorale_status mpi_attach(struct net_context *net_context, struct net_conn *net_conn,
                                 struct conn_info *own)
{
    struct card card = {net_context->carrier_ref->address,
                        ((struct incoming *)net_context->state)->tag};
    memcpy(own->data, &card, own->bytes = sizeof card);
    net_conn->state = calloc(1, sizeof(struct outgoing));
    return net_conn->state ? CHORALE_OK : fail_memory("a link");
}

static chorale_status mpi_join(struct net_context *net_context, struct net_conn *net_conn,
                               const struct conn_info *theirs)
{
    (void)net_context;
    memcpy(&((struct outgoing *)net_conn->state)->peer, theirs->data, sizeof(struct card));
    return CHORALE_OK;
}

/* Ends the oldest transfer if it is over, and gives its frame. */
static chorale_status end_oldest(const chorale_carrier *carrier, struct window *window,
                                 const struct frame **frame)
{
    if (window->ended == window->started)
        return CHORALE_IN_PROGRESS;
    struct errand *errand = &window->errands[window->ended % WINDOW];
    chorale_status status = carrier->test(carrier->context, &errand->ticket);
    window->ended += status != CHORALE_IN_PROGRESS;
    *frame = &errand->frame;
    return status;
}

enum cargo { CARGO_FRAME, CARGO_BYTES, CARGO_CONFIRMATION };

static chorale_status start_send(const chorale_carrier *carrier, struct net_conn *net_conn,
                                 const struct frame *frame, enum cargo cargo)
{
    static const char nothing;
    struct outgoing *out = net_conn->state;
    struct errand *errand = &out->window.errands[out->window.started % WINDOW];
    *errand = (struct errand){.frame = *frame, .is_static = cargo == CARGO_CONFIRMATION};
    const char *buffer = cargo == CARGO_FRAME   ? (char *)&errand->frame
                         : cargo == CARGO_BYTES ? frame_data(frame, net_conn->link.outbox)
                                                : &nothing;
    chorale_status status =
        carrier->send(carrier->context, buffer, cargo == CARGO_FRAME ? sizeof *frame : frame->bytes,
                      out->peer.address, out->peer.tag + (cargo != CARGO_FRAME),
                      cargo == CARGO_CONFIRMATION, &errand->ticket);
    out->window.started += status == CHORALE_OK;
    return status;
}

static bool mpi_send(struct net_context *net_context, struct net_conn *net_conn)
{
    const chorale_carrier *carrier = &net_context->carrier_ref->carrier;
    struct window *window = &((struct outgoing *)net_conn->state)->window;
    uint64_t before = window->started + window->ended;
    chorale_status status = CHORALE_OK;
    const struct frame *frame;
    while (status == CHORALE_OK && window->started - window->ended + 2 <= WINDOW &&
           (frame = net_conn_peek(net_conn, 0))) {
        status = start_send(carrier, net_conn, frame, CARGO_FRAME);
        if (status == CHORALE_OK && frame->bytes)
            status = start_send(carrier, net_conn, frame, CARGO_BYTES);
        net_conn->taken += status == CHORALE_OK;
    }
    while (status == CHORALE_OK)
        status = end_oldest(carrier, window, &frame);
    if (status != CHORALE_IN_PROGRESS)
        net_conn_break(net_context, net_conn, status);
    net_conn->in_flight = (uint32_t)(window->started - window->ended);
    return window->started + window->ended != before;
}

/* A send may be over while MPI still has its data. Messages are matched in order, so one more that
 * is confirmed speaks for all. It goes to the spare end of the box. */
static bool mpi_holds_back(struct net_context *net_context, struct net_conn *net_conn)
{
    struct outgoing *out = net_conn->state;
    if (out->confirmed == out->window.started)
        return false;
    struct frame last = {net_context->box_bytes - 2 * sizeof last.value, 1, 1,
                         net_context->job->rank};
    chorale_status status =
        start_send(&net_context->carrier_ref->carrier, net_conn, &last, CARGO_FRAME);
    if (status == CHORALE_OK)
        status =
            start_send(&net_context->carrier_ref->carrier, net_conn, &last, CARGO_CONFIRMATION);
    if (status != CHORALE_OK)
        net_conn_break(net_context, net_conn, status);
    out->confirmed = out->window.started;
    net_conn->in_flight = (uint32_t)(out->window.started - out->window.ended);
    return true;
}

static chorale_status take_frame(struct net_context *net_context, const struct frame *frame)
{
    const chorale_carrier *carrier = &net_context->carrier_ref->carrier;
    struct incoming *in = net_context->state;
    struct net_conn *net_conn = net_context_admit(net_context, frame);
    if (!net_conn || !net_conn->has_joined)
        return fail(CHORALE_ERR_SYSTEM, "MPI has delivered a message that is not Chorale's");
    if (!frame->bytes) {
        net_conn_publish(net_conn, frame);
        return CHORALE_OK;
    }
    struct errand *errand = &in->window.errands[in->window.started % WINDOW];
    errand->frame = *frame;
    chorale_status status = carrier->receive(
        carrier->context, frame_data(frame, net_conn->link.inbox), frame->bytes,
        ((struct outgoing *)net_conn->state)->peer.address, in->tag + 1, &errand->ticket);
    in->window.started += status == CHORALE_OK;
    return status;
}

static chorale_status hear_frame(struct net_context *net_context)
{
    const chorale_carrier *carrier = &net_context->carrier_ref->carrier;
    struct incoming *in = net_context->state;
    if (in->window.started - in->window.ended == WINDOW)
        return CHORALE_IN_PROGRESS;
    chorale_status status = CHORALE_OK;
    if (!in->is_listening)
        status = carrier->receive(carrier->context, &in->next.frame, sizeof in->next.frame,
                                  CHORALE_ANY_PEER, in->tag, &in->next.ticket);
    if (status == CHORALE_OK)
        status = carrier->test(carrier->context, &in->next.ticket);
    in->is_listening = status == CHORALE_IN_PROGRESS;
    return status == CHORALE_OK ? take_frame(net_context, &in->next.frame) : status;
}

static bool mpi_receive(struct net_context *net_context)
{
    struct incoming *in = net_context->state;
    bool moved = false;
    chorale_status status;
    while ((status = hear_frame(net_context)) == CHORALE_OK)
        moved = true;
    const struct frame *frame;
    if (status == CHORALE_IN_PROGRESS) {
        while ((status = end_oldest(&net_context->carrier_ref->carrier, &in->window, &frame)) ==
               CHORALE_OK) {
            net_conn_publish(net_context->conns[frame->from], frame);
            moved = true;
        }
    }
    if (status != CHORALE_IN_PROGRESS)
        net_context_break(net_context, status);
    return moved;
}

/* Returns whether the carrier has let go of all their memory. */
static bool cancel_all(struct net_context *net_context, struct window *window, bool are_receives)
{
    const chorale_carrier *carrier = &net_context->carrier_ref->carrier;
    bool is_clear = true;
    for (; window->ended < window->started; window->ended++) {
        struct errand *errand = &window->errands[window->ended % WINDOW];
        bool is_over =
            carrier->cancel(carrier->context, &errand->ticket, are_receives) != CHORALE_IN_PROGRESS;
        is_clear &= is_over || errand->is_static;
    }
    net_context->boxes_are_in_use |= !is_clear;
    return is_clear;
}

static void mpi_detach(struct net_context *net_context, struct net_conn *net_conn)
{
    struct outgoing *out = net_conn->state;
    if (cancel_all(net_context, &out->window, false))
        free(out);
}

static void mpi_close(struct net_context *net_context)
{
    const chorale_carrier *carrier = &net_context->carrier_ref->carrier;
    struct incoming *in = net_context->state;
    cancel_all(net_context, &in->window, true);
    if (!in->is_listening ||
        carrier->cancel(carrier->context, &in->next.ticket, true) != CHORALE_IN_PROGRESS)
        free(in);
}

static const struct net_ops mpi_ops = {.needs_self_test = true,
                                       .open = mpi_open,
                                       .attach = mpi_attach,
                                       .join = mpi_join,
                                       .send = mpi_send,
                                       .receive = mpi_receive,
                                       .holds_back = mpi_holds_back,
                                       .detach = mpi_detach,
                                       .close = mpi_close};

const struct transport mpi_transport = {.name = "mpi",
                                        .serves_cpu = true,
                                        .serves_gpu = true,
                                        .recommend = mpi_recommend,
                                        .net = &mpi_ops};
