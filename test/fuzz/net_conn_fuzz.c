/* A peer sends any greeting and any frames over tcp's socket, in any pieces. Frames that fit land
 * in the inbox or its diversions, as in a plain copy. The first that does not ends the wire. */
#include <stdlib.h>
#include <string.h>

#include "test/fuzz/rig.h"
#include "transports/core/net_conn.h"

#define PEER 1
#define BOX_BYTES (12 * KIB) /* more than tcp reads ahead */
#define SLOTS 2
#define SLOT_BYTES 48
#define SLOT_OFFSET(slot) (64 + 64 * (slot))

extern const struct transport tcp_transport;

struct target {
    char *inbox, *buffers[SLOTS]; /* apart, so that ASan guards each */
    bool is_diverted[SLOTS];
};

static struct fabric fabric;
static struct wire *wire;
static int peer_fd;

static void deliver(const void *data, size_t bytes)
{
    for (size_t done = 0, piece, pieces = 0; done < bytes; done += piece) {
        size_t wanted = pieces++ < 3 ? take_byte() : 0;
        piece = wanted ? min_u64(wanted, bytes - done) : bytes - done;
        feed(peer_fd, (const char *)data + done, piece);
        if (!wire->has_joined)
            wire_set_up(&fabric, wire);
        tcp_transport.posted->receive(&fabric);
    }
}

static bool greet(void)
{
    static uint64_t greeting[2 * MAX_GREETING_BYTES / sizeof(uint64_t)];
    uint64_t bytes = greeting[0] = take_number(MAX_GREETING_BYTES);
    deliver(greeting, sizeof bytes + min_u64(bytes, sizeof greeting - sizeof bytes));
    require(wire->has_joined == (bytes <= MAX_GREETING_BYTES));
    return wire->has_joined;
}

/* The reference. Returns whether the frame fits. */
static bool copy_frame(const struct frame *frame, const char *data, struct target *target)
{
    uint64_t start = frame->offset + sizeof frame->value, end = start + frame->bytes;
    if (frame->from != PEER || frame->offset % 8 || frame->offset > BOX_BYTES || end > BOX_BYTES)
        return false;
    for (size_t slot = 0; slot < SLOTS; slot++) {
        uint64_t at = SLOT_OFFSET(slot);
        if (!target->is_diverted[slot] || at < start || at >= end)
            continue;
        if (end > at + SLOT_BYTES)
            return false;
        memcpy(target->buffers[slot], data + (at - start), end - at);
        target->is_diverted[slot] = false;
        end = at;
    }
    memcpy(target->inbox + start, data, end - start);
    memcpy(target->inbox + frame->offset, &frame->value, sizeof frame->value);
    return true;
}

/* Several at once, so that some are read ahead. Returns whether all fit. */
static bool send_frames(struct target *expected)
{
    static char stream[4 * (sizeof(struct frame) + 2 * BOX_BYTES)], pattern[2 * BOX_BYTES + 256];
    for (size_t i = pattern[0] ? sizeof pattern : 0; i < sizeof pattern; i++)
        pattern[i] = (char)(1 + i % 251);
    size_t used = 0;
    bool fit = true;
    for (int count = 1 + take_byte() % 4; count > 0; count--) {
        struct frame frame = {.offset = take_number(BOX_BYTES)};
        frame.bytes = (uint32_t)take_number(BOX_BYTES - frame.offset);
        frame.from = PEER ^ (uint32_t)take_number(0);
        frame.value = ~(uint64_t)take_byte();
        const char *data = pattern + frame.value % 256;
        size_t bytes = min_u64(frame.bytes, 2 * BOX_BYTES);
        memcpy(mempcpy(stream + used, &frame, sizeof frame), data, bytes);
        used += sizeof frame + bytes;
        fit = fit && copy_frame(&frame, data, expected);
    }
    deliver(stream, used);
    require(fit == !wire->fails_at_ns);
    return fit;
}

static struct target target_open(uint8_t diverted)
{
    struct target target = {.inbox = allocate(BOX_BYTES)};
    for (size_t slot = 0; slot < SLOTS; slot++) {
        target.buffers[slot] = allocate(SLOT_BYTES);
        target.is_diverted[slot] = diverted >> slot & 1;
    }
    return target;
}

static void compare_and_free(char *found, char *expected, size_t bytes)
{
    require(memcmp(found, expected, bytes) == 0);
    free(found);
    free(expected);
}

/* As after W1 and the peer's answer, so that it never dials. */
static void open_wire(const struct target *target)
{
    wire = allocate(sizeof *wire);
    wire->link = (struct chorale_link){.inbox = target->inbox, .peer = PEER, .posted = true};
    wire->stage = WIRE_ANSWERED;
    wire->out_fd = wire->in_fd = wire->probe_fd = wire->dma_buf = -1;
    int fd;
    peer_fd = open_pair(&fd);
    wire->offered_fd = fd;
    wire->own = allocate(2 * sizeof *wire->own);
    wire->theirs = wire->own + 1;
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (target->is_diverted[slot])
            wire->diversions[wire->diversion_count++] = (struct chorale_diversion){
                target->inbox + SLOT_OFFSET(slot), target->buffers[slot], SLOT_BYTES, PEER};
    require(tcp_transport.posted->attach(&fabric, wire, wire->own) == CHORALE_OK);
    fabric.wires[PEER] = wire;
}

void fuzz(void)
{
    struct job job;
    lonely_job_open(&job);
    fabric = (struct fabric){.transport = &tcp_transport,
                             .job = &job,
                             .box_bytes = BOX_BYTES,
                             .wires = allocate(job.size * sizeof *fabric.wires)};
    require(tcp_transport.posted->open(&fabric) == CHORALE_OK);
    uint8_t diverted = take_byte();
    struct target found = target_open(diverted), expected = target_open(diverted);
    open_wire(&found);

    for (bool is_sound = greet(); is_sound && input_left();)
        is_sound = send_frames(&expected);

    compare_and_free(found.inbox, expected.inbox, BOX_BYTES);
    for (size_t slot = 0; slot < SLOTS; slot++)
        compare_and_free(found.buffers[slot], expected.buffers[slot], SLOT_BYTES);
    wire_close(&fabric, wire);
    tcp_transport.posted->close(&fabric);
    free(wire);
    free(fabric.wires);
    fd_close(&peer_fd);
    job_close(&job);
}
