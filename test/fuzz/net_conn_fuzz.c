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

static struct net_context net_context;
static struct net_conn *net_conn;
static int peer_fd;

static void deliver(const void *data, size_t bytes)
{
    for (size_t done = 0, piece, pieces = 0; done < bytes; done += piece) {
        size_t wanted = pieces++ < 3 ? take_byte() : 0;
        piece = wanted ? min_u64(wanted, bytes - done) : bytes - done;
        feed(peer_fd, (const char *)data + done, piece);
        if (!net_conn->has_joined)
            net_conn_set_up(&net_context, net_conn);
        tcp_transport.net->receive(&net_context);
    }
}

static bool greet(void)
{
    static uint64_t conn_info[2 * MAX_CONN_INFO_BYTES / sizeof(uint64_t)];
    uint64_t bytes = conn_info[0] = take_number(MAX_CONN_INFO_BYTES);
    deliver(conn_info, sizeof bytes + min_u64(bytes, sizeof conn_info - sizeof bytes));
    require(net_conn->has_joined == (bytes <= MAX_CONN_INFO_BYTES));
    return net_conn->has_joined;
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
    require(fit == !net_conn->fails_at_ns);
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
static void open_net_conn(const struct target *target)
{
    net_conn = allocate(sizeof *net_conn);
    net_conn->link = (struct chorale_link){.inbox = target->inbox, .peer = PEER, .posted = true};
    net_conn->stage = NET_CONN_ANSWERED;
    net_conn->out_fd = net_conn->in_fd = net_conn->probe_fd = net_conn->dma_buf = -1;
    int fd;
    peer_fd = open_pair(&fd);
    net_conn->offered_fd = fd;
    net_conn->own = allocate(2 * sizeof *net_conn->own);
    net_conn->theirs = net_conn->own + 1;
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (target->is_diverted[slot])
            net_conn->zero_copy_ranges[net_conn->zero_copy_range_count++] =
                (struct chorale_zero_copy_range){target->inbox + SLOT_OFFSET(slot),
                                                 target->buffers[slot], SLOT_BYTES, PEER};
    require(tcp_transport.net->attach(&net_context, net_conn, net_conn->own) == CHORALE_OK);
    net_context.conns[PEER] = net_conn;
}

void fuzz(void)
{
    struct job job;
    lonely_job_open(&job);
    net_context = (struct net_context){.transport = &tcp_transport,
                                       .job = &job,
                                       .box_bytes = BOX_BYTES,
                                       .conns = allocate(job.size * sizeof *net_context.conns)};
    require(tcp_transport.net->open(&net_context) == CHORALE_OK);
    uint8_t diverted = take_byte();
    struct target found = target_open(diverted), expected = target_open(diverted);
    open_net_conn(&found);

    for (bool is_sound = greet(); is_sound && input_left();)
        is_sound = send_frames(&expected);

    compare_and_free(found.inbox, expected.inbox, BOX_BYTES);
    for (size_t slot = 0; slot < SLOTS; slot++)
        compare_and_free(found.buffers[slot], expected.buffers[slot], SLOT_BYTES);
    net_conn_close(&net_context, net_conn);
    tcp_transport.net->close(&net_context);
    free(net_conn);
    free(net_context.conns);
    fd_close(&peer_fd);
    job_close(&job);
}
