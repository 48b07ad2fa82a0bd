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

static chorale_status mpi_open(struct fabric *fabric)
{
    /* A credit may arrive after its taker has left, so no tag is ever used again. */
    static _Atomic uint64_t tags_used;
    const struct carriage *carriage = fabric->carriage;
    if (!carriage->carrier.send)
        return fail(CHORALE_ERR_UNAVAILABLE, "%s",
                    *carriage->obstacle ? carriage->obstacle
                                        : "the communicator, or its first parent, must come from "
                                          "chorale_comm_init_mpi() with this transport named");
    uint64_t tag = atomic_fetch_add(&tags_used, 2);
    if (tag >= (uint64_t)carriage->carrier.largest_tag)
        return fail(CHORALE_ERR_UNAVAILABLE, "this process has used all of MPI's tags");
    struct incoming *incoming = fabric->state = calloc(1, sizeof *incoming);
    if (!incoming)
        return fail_memory("the mpi transport");
    incoming->tag = (int)tag;
    return CHORALE_OK;
}

static chorale_status mpi_attach(struct fabric *fabric, struct wire *wire, struct greeting *own)
{
    struct card card = {fabric->carriage->address, ((struct incoming *)fabric->state)->tag};
    memcpy(own->data, &card, own->bytes = sizeof card);
    wire->state = calloc(1, sizeof(struct outgoing));
    return wire->state ? CHORALE_OK : fail_memory("a link");
}

static chorale_status mpi_join(struct fabric *fabric, struct wire *wire,
                               const struct greeting *theirs)
{
    (void)fabric;
    memcpy(&((struct outgoing *)wire->state)->peer, theirs->data, sizeof(struct card));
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

static chorale_status start_send(const chorale_carrier *carrier, struct wire *wire,
                                 const struct frame *frame, enum cargo cargo)
{
    static const char nothing;
    struct outgoing *out = wire->state;
    struct errand *errand = &out->window.errands[out->window.started % WINDOW];
    *errand = (struct errand){.frame = *frame, .is_static = cargo == CARGO_CONFIRMATION};
    const char *buffer = cargo == CARGO_FRAME   ? (char *)&errand->frame
                         : cargo == CARGO_BYTES ? frame_data(frame, wire->link.outbox)
                                                : &nothing;
    chorale_status status =
        carrier->send(carrier->context, buffer, cargo == CARGO_FRAME ? sizeof *frame : frame->bytes,
                      out->peer.address, out->peer.tag + (cargo != CARGO_FRAME),
                      cargo == CARGO_CONFIRMATION, &errand->ticket);
    out->window.started += status == CHORALE_OK;
    return status;
}

static bool mpi_send(struct fabric *fabric, struct wire *wire)
{
    const chorale_carrier *carrier = &fabric->carriage->carrier;
    struct window *window = &((struct outgoing *)wire->state)->window;
    uint64_t before = window->started + window->ended;
    chorale_status status = CHORALE_OK;
    const struct frame *frame;
    while (status == CHORALE_OK && window->started - window->ended + 2 <= WINDOW &&
           (frame = wire_peek(wire, 0))) {
        status = start_send(carrier, wire, frame, CARGO_FRAME);
        if (status == CHORALE_OK && frame->bytes)
            status = start_send(carrier, wire, frame, CARGO_BYTES);
        wire->taken += status == CHORALE_OK;
    }
    while (status == CHORALE_OK)
        status = end_oldest(carrier, window, &frame);
    if (status != CHORALE_IN_PROGRESS)
        wire_break(fabric, wire, status);
    wire->in_flight = (uint32_t)(window->started - window->ended);
    return window->started + window->ended != before;
}

/* A send may be over while MPI still has its data. Messages are matched in order, so one more that
 * is confirmed speaks for all. It goes to the spare end of the box. */
static bool mpi_holds_back(struct fabric *fabric, struct wire *wire)
{
    struct outgoing *out = wire->state;
    if (out->confirmed == out->window.started)
        return false;
    struct frame last = {fabric->box_bytes - 2 * sizeof last.value, 1, 1, fabric->job->rank};
    chorale_status status = start_send(&fabric->carriage->carrier, wire, &last, CARGO_FRAME);
    if (status == CHORALE_OK)
        status = start_send(&fabric->carriage->carrier, wire, &last, CARGO_CONFIRMATION);
    if (status != CHORALE_OK)
        wire_break(fabric, wire, status);
    out->confirmed = out->window.started;
    wire->in_flight = (uint32_t)(out->window.started - out->window.ended);
    return true;
}

static chorale_status take_frame(struct fabric *fabric, const struct frame *frame)
{
    const chorale_carrier *carrier = &fabric->carriage->carrier;
    struct incoming *in = fabric->state;
    struct wire *wire = fabric_admit(fabric, frame);
    if (!wire || !wire->has_joined)
        return fail(CHORALE_ERR_SYSTEM, "MPI has delivered a message that is not Chorale's");
    if (!frame->bytes) {
        wire_publish(wire, frame);
        return CHORALE_OK;
    }
    struct errand *errand = &in->window.errands[in->window.started % WINDOW];
    errand->frame = *frame;
    chorale_status status = carrier->receive(
        carrier->context, frame_data(frame, wire->link.inbox), frame->bytes,
        ((struct outgoing *)wire->state)->peer.address, in->tag + 1, &errand->ticket);
    in->window.started += status == CHORALE_OK;
    return status;
}

static chorale_status hear_frame(struct fabric *fabric)
{
    const chorale_carrier *carrier = &fabric->carriage->carrier;
    struct incoming *in = fabric->state;
    if (in->window.started - in->window.ended == WINDOW)
        return CHORALE_IN_PROGRESS;
    chorale_status status = CHORALE_OK;
    if (!in->is_listening)
        status = carrier->receive(carrier->context, &in->next.frame, sizeof in->next.frame,
                                  CHORALE_ANY_PEER, in->tag, &in->next.ticket);
    if (status == CHORALE_OK)
        status = carrier->test(carrier->context, &in->next.ticket);
    in->is_listening = status == CHORALE_IN_PROGRESS;
    return status == CHORALE_OK ? take_frame(fabric, &in->next.frame) : status;
}

static bool mpi_receive(struct fabric *fabric)
{
    struct incoming *in = fabric->state;
    bool moved = false;
    chorale_status status;
    while ((status = hear_frame(fabric)) == CHORALE_OK)
        moved = true;
    const struct frame *frame;
    if (status == CHORALE_IN_PROGRESS) {
        while ((status = end_oldest(&fabric->carriage->carrier, &in->window, &frame)) ==
               CHORALE_OK) {
            wire_publish(fabric->wires[frame->from], frame);
            moved = true;
        }
    }
    if (status != CHORALE_IN_PROGRESS)
        fabric_break(fabric, status);
    return moved;
}

/* Returns whether the carrier has let go of all their memory. */
static bool cancel_all(struct fabric *fabric, struct window *window, bool are_receives)
{
    const chorale_carrier *carrier = &fabric->carriage->carrier;
    bool is_clear = true;
    for (; window->ended < window->started; window->ended++) {
        struct errand *errand = &window->errands[window->ended % WINDOW];
        bool is_over =
            carrier->cancel(carrier->context, &errand->ticket, are_receives) != CHORALE_IN_PROGRESS;
        is_clear &= is_over || errand->is_static;
    }
    fabric->boxes_are_in_use |= !is_clear;
    return is_clear;
}

static void mpi_detach(struct fabric *fabric, struct wire *wire)
{
    struct outgoing *out = wire->state;
    if (cancel_all(fabric, &out->window, false))
        free(out);
}

static void mpi_close(struct fabric *fabric)
{
    const chorale_carrier *carrier = &fabric->carriage->carrier;
    struct incoming *in = fabric->state;
    cancel_all(fabric, &in->window, true);
    if (!in->is_listening ||
        carrier->cancel(carrier->context, &in->next.ticket, true) != CHORALE_IN_PROGRESS)
        free(in);
}

static const struct posted_ops mpi_ops = {.needs_trial = true,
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
                                        .posted = &mpi_ops};
