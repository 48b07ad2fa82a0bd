#include "transports/core/net_conn.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/socket/socket.h"

/* A broken wire is usually the echo of a failure elsewhere, which gets time to arrive. */
#define GRACE_NS SECOND

#define LOOK_NS (50 * MILLISECOND)
#define GREETING_HEAD_BYTES offsetof(struct greeting, data)

static uint32_t find_diversion(const struct wire *wire, const struct frame *frame, char *box)
{
    uint32_t index = 0;
    while (index < wire->diversion_count &&
           (size_t)(wire->diversions[index].slot - frame_data(frame, box)) >= frame->bytes)
        index++;
    return index;
}

struct iovec wire_locate(const struct wire *wire, const struct frame *frame, char *box, size_t done)
{
    char *data = frame_data(frame, box);
    uint32_t index = find_diversion(wire, frame, box);
    const struct chorale_diversion *diversion = &wire->diversions[index];
    size_t in_box = index < wire->diversion_count ? (size_t)(diversion->slot - data) : frame->bytes;
    if (done < in_box || index == wire->diversion_count)
        return (struct iovec){data + done, in_box - done};
    return (struct iovec){diversion->address + (done - in_box), frame->bytes - done};
}

void wire_end_diversion(struct wire *wire, const struct frame *frame, char *box)
{
    uint32_t index = find_diversion(wire, frame, box);
    if (index < wire->diversion_count)
        wire->diversions[index] = wire->diversions[--wire->diversion_count];
}

struct wire *fabric_admit(const struct fabric *fabric, const struct frame *frame)
{
    size_t room = fabric->box_bytes - sizeof frame->value;
    bool fits = frame->offset % sizeof frame->value == 0 && frame->offset <= room &&
                frame->bytes <= room - frame->offset;
    struct wire *wire = fits && frame->from < fabric->job->size ? fabric->wires[frame->from] : NULL;
    uint32_t index = wire ? find_diversion(wire, frame, wire->link.inbox) : 0;
    if (!wire || index == wire->diversion_count)
        return wire;
    const struct chorale_diversion *diversion = &wire->diversions[index];
    const char *end = frame_data(frame, wire->link.inbox) + frame->bytes;
    return end <= diversion->slot + diversion->bytes ? wire : NULL;
}

void wire_publish(const struct wire *wire, const struct frame *frame)
{
    chorale_semaphore_fence();
    chorale_semaphore_set((uint64_t *)(wire->link.inbox + frame->offset), frame->value);
}

void wire_break(const struct fabric *fabric, struct wire *wire, chorale_status status)
{
    if (wire->fails_at_ns)
        return;
    text_append(wire->trouble, sizeof wire->trouble, "%s %s its %s link to %s: %s",
                job_name(fabric->job, fabric->job->rank).text,
                wire->stage == WIRE_ANSWERED && wire->has_joined ? "lost" : "could not make",
                fabric->transport->name, job_name(fabric->job, wire->link.peer).text,
                chorale_last_error());
    wire->status = status;
    wire->is_open = false;
    wire->fails_at_ns = deadline_after(status == CHORALE_ERR_PEER ? GRACE_NS : 0);
}

void fabric_break(const struct fabric *fabric, chorale_status status)
{
    for (uint32_t peer = 0; peer < fabric->job->size; peer++)
        if (fabric->wires[peer])
            wire_break(fabric, fabric->wires[peer], status);
}

uint32_t fabric_topic(const struct fabric *fabric)
{
    const char *name = fabric->transport->name;
    return (uint32_t)hash_bytes(HASH_START, name, strlen(name));
}

static void start_dial(const struct fabric *fabric, struct wire *wire, uint32_t topic)
{
    const struct job *job = fabric->job;
    struct hello hello = job_hello(job, wire->link.peer, fabric->purpose);
    hello.topic = topic;
    dial_start(&job->members[wire->link.peer].contact, &hello, &wire->dial);
    wire->dials++;
}

static chorale_status attach(struct fabric *fabric, struct wire *wire)
{
    wire->own = calloc(2, sizeof *wire->own);
    if (!wire->own)
        return fail_memory("a greeting");
    wire->theirs = wire->own + 1;
    chorale_status status = fabric->transport->posted->attach(fabric, wire, wire->own);
    if (status != CHORALE_OK)
        return status;
    start_dial(fabric, wire, fabric_topic(fabric));
    wire->stage = WIRE_DIALLING;
    return CHORALE_OK;
}

static chorale_status greet(const struct fabric *fabric, struct wire *wire)
{
    enum dial_state state = dial_advance(&wire->dial, &wire->out_fd);
    if (state == DIAL_PENDING)
        return CHORALE_OK;
    if (state == DIAL_FAILED && dial_is_worth_repeating(wire->dial.error, wire->dials)) {
        start_dial(fabric, wire, fabric_topic(fabric));
        return CHORALE_OK;
    }
    wire->stage = WIRE_GREETED;
    if (state == DIAL_FAILED) {
        wire->peer = wire->dial.error == ECONNREFUSED ? PEER_LEFT : PEER_CUT_OFF;
        return job_fail_to_dial(fabric->job, wire->link.peer, fabric->purpose, wire->dial.error);
    }
    /* A peer that is stopped would use up its patience, so the other socket minds the network. */
    socket_set_patience(wire->out_fd, NEVER);
    /* A new socket has room for it. */
    return socket_send(wire->out_fd, wire->own, GREETING_HEAD_BYTES + wire->own->bytes,
                       deadline_after(GRACE_NS))
               ? CHORALE_OK
               : wire_fail_socket(errno);
}

static chorale_status hear_answer(struct wire *wire)
{
    char byte;
    if (socket_receive(wire->out_fd, &byte, 1, 0))
        wire->stage = WIRE_ANSWERED;
    else if (errno != ETIMEDOUT)
        return wire_fail_socket(errno);
    return CHORALE_OK;
}

/* Returns whether all of it has come. A socket that brings anything else is dropped. */
static bool hear_greeting(struct wire *wire)
{
    struct greeting *theirs = wire->theirs;
    for (;;) {
        bool has_head = wire->heard_bytes >= GREETING_HEAD_BYTES;
        if (has_head && theirs->bytes > MAX_GREETING_BYTES)
            break;
        size_t missing = GREETING_HEAD_BYTES + (has_head ? theirs->bytes : 0) - wire->heard_bytes;
        if (!missing)
            return true;
        ssize_t got = recv(wire->in_fd, (char *)theirs + wire->heard_bytes, missing, 0);
        if (got < 0 && socket_would_block())
            return false;
        if (got <= 0)
            break;
        wire->heard_bytes += (size_t)got;
    }
    fd_close(&wire->in_fd);
    wire->heard_bytes = 0;
    return false;
}

static chorale_status join(struct fabric *fabric, struct wire *wire)
{
    if (wire->in_fd < 0)
        wire->in_fd = atomic_exchange(&wire->offered_fd, -1);
    if (wire->in_fd < 0 || !hear_greeting(wire))
        return CHORALE_OK;
    chorale_status status = fabric->transport->posted->join(fabric, wire, wire->theirs);
    wire->has_joined = status == CHORALE_OK;
    if (wire->has_joined)
        socket_send(wire->in_fd, "", 1, 0); /* a peer that has gone shows on the other socket */
    return status;
}

bool wire_set_up(struct fabric *fabric, struct wire *wire)
{
    enum wire_stage stage = wire->stage;
    bool had_joined = wire->has_joined;
    chorale_status status = stage == WIRE_NEW        ? attach(fabric, wire)
                            : stage == WIRE_DIALLING ? greet(fabric, wire)
                            : stage == WIRE_GREETED  ? hear_answer(wire)
                                                     : CHORALE_OK;
    if (status == CHORALE_OK && !had_joined)
        status = join(fabric, wire);
    if (status != CHORALE_OK)
        wire_break(fabric, wire, status);
    wire->is_open = wire->stage == WIRE_ANSWERED && wire->has_joined && status == CHORALE_OK;
    if (wire->is_open) {
        free(wire->own);
        wire->own = wire->theirs = NULL;
    }
    return wire->stage != stage || wire->has_joined != had_joined;
}

chorale_status wire_fail_socket(int error)
{
    return fail(CHORALE_ERR_PEER, "%s", socket_describe_error(error).text);
}

/* Its cause replaces any that was noted while the peer might have left. */
static void cut_off(const struct fabric *fabric, struct wire *wire, chorale_status status)
{
    wire->peer = PEER_CUT_OFF;
    wire->is_finished = false;
    if (wire->status == CHORALE_ERR_PEER) {
        *wire->trouble = '\0';
        wire->fails_at_ns = 0;
    }
    wire_break(fabric, wire, status);
}

static void start_probe(const struct fabric *fabric, struct wire *wire)
{
    if (wire->peer != PEER_LINKED || wire->out_fd < 0)
        return;
    wire->peer = PEER_PROBED;
    wire->dials = 0;
    start_dial(fabric, wire, ~fabric_topic(fabric));
}

static void advance_probe(const struct fabric *fabric, struct wire *wire) /* W4 */
{
    enum dial_state state =
        wire->probe_fd < 0 ? dial_advance(&wire->dial, &wire->probe_fd) : DIAL_CONNECTED;
    if (state == DIAL_FAILED && dial_is_worth_repeating(wire->dial.error, wire->dials))
        start_dial(fabric, wire, ~fabric_topic(fabric));
    else if (state == DIAL_CONNECTED && socket_receive(wire->probe_fd, &(char){0}, 1, 0))
        cut_off(
            fabric, wire,
            fail(CHORALE_ERR_PEER, "the connection was reset, and both ranks are still running"));
    else if (state == DIAL_FAILED || (state == DIAL_CONNECTED && errno != ETIMEDOUT))
        wire->peer = PEER_LEFT;
    if (wire->peer != PEER_PROBED)
        fd_close(&wire->probe_fd);
}

/* A peer that leaves resets this socket only if it never read the answer of W3, and so sent no
 * frame. Any other error needs no probe, which could come after the peer has left in good faith. */
void wire_note_input_end(const struct fabric *fabric, struct wire *wire, int error)
{
    bool may_have_left = !error || error == EPIPE || (error == ECONNRESET && !wire->has_received);
    if (may_have_left)
        start_probe(fabric, wire);
    else if (wire->peer != PEER_CUT_OFF)
        cut_off(fabric, wire, wire_fail_socket(error));
}

void wire_look(const struct fabric *fabric, struct wire *wire)
{
    struct pollfd polls[] = {{wire->in_fd, POLLRDHUP, 0}, {wire->out_fd, POLLRDHUP, 0}};
    if (wire->peer == PEER_LINKED && socket_poll(polls, LENGTH(polls), 0)) {
        int error = 0;
        getsockopt(wire->in_fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        wire_note_input_end(fabric, wire, error);
    }
    if (wire->peer == PEER_PROBED)
        advance_probe(fabric, wire);
}

bool wire_watch(const struct fabric *fabric, struct wire *wire)
{
    uint64_t now_ns = clock_ns();
    if (wire->fails_at_ns || now_ns >= wire->next_look_ns) {
        wire->next_look_ns = now_ns + LOOK_NS;
        wire_look(fabric, wire);
    }
    if (wire->peer != PEER_LINKED && !wire->fails_at_ns)
        wire_break(fabric, wire, fail(CHORALE_ERR_PEER, "the connection has ended"));
    if (!wire->fails_at_ns)
        return false;
    /* A peer that has left needs no more credits, but it cannot have left before its data came. */
    bool has_left =
        wire->peer == PEER_LEFT || (wire->peer == PEER_PROBED && now_ns >= wire->fails_at_ns);
    bool is_excused = has_left && wire->status == CHORALE_ERR_PEER;
    while (is_excused && wire_peek(wire, 0) && !wire_peek(wire, 0)->bytes)
        wire->taken++;
    wire->is_finished = is_excused && !wire_peek(wire, 0);
    return !wire->is_finished && now_ns >= wire->fails_at_ns;
}

void wire_close(struct fabric *fabric, struct wire *wire)
{
    if (wire->state)
        fabric->transport->posted->detach(fabric, wire);
    if (wire->dials)
        dial_cancel(&wire->dial);
    fd_close(&wire->probe_fd);
    fd_close(&wire->out_fd);
    fd_close(&wire->in_fd);
    fd_close(&(int){wire->offered_fd});
    fd_close(&wire->dma_buf);
    free(wire->own);
}
