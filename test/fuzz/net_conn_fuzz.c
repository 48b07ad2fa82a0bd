/* A peer sends any frames over tcp's socket, in any pieces. Frames that fit
 * arrive in the inbox or its zero-copy ranges, as in a plain copy, or are set-up frames. The first
 * that does not fit breaks the link. */
#include <stdlib.h>
#include <string.h>

#include "test/fuzz/fixture.h"
#include "transports/core/net_conn.h"

#define PEER 1
#define BOX_BYTES (12 * KIB) /* more than tcp reads ahead */
#define SLOTS 2
#define SLOT_BYTES 48
#define SLOT_OFFSET(slot) (64 + 64 * (slot))

extern const struct transport tcp_transport;

struct target {
    char *inbox, *buffers[SLOTS]; /* apart, so that ASan guards each */
    bool is_zero_copy[SLOTS];
};

static struct net_context ctx;
static struct net_conn *conn;
static struct message_list setup_frames;
static int peer_fd;

static void deliver(const void *data, size_t bytes)
{
    for (size_t done = 0, piece, pieces = 0; done < bytes; done += piece) {
        size_t wanted = pieces++ < 3 ? take_byte() : 0;
        piece = wanted ? min_u64(wanted, bytes - done) : bytes - done;
        feed(peer_fd, (const char *)data + done, piece);
        tcp_transport.net->receive(&ctx);
    }
}

/* The reference. Returns whether the frame fits. */
static bool copy_frame(const struct frame *frame, const char *data, struct target *target)
{
    if (frame->offset == SETUP_FRAME)
        return frame->bytes <= MAX_CONN_INFO_BYTES;
    uint64_t start = frame->offset + sizeof frame->value, end = start + frame->bytes;
    if (frame->from != net_link_number(PEER, 0) || frame->offset % 8 || frame->offset > BOX_BYTES ||
        end > BOX_BYTES)
        return false;
    for (size_t slot = 0; slot < SLOTS; slot++) {
        uint64_t at = SLOT_OFFSET(slot);
        if (!target->is_zero_copy[slot] || at < start || at >= end)
            continue;
        if (end > at + SLOT_BYTES)
            return false;
        memcpy(target->buffers[slot], data + (at - start), end - at);
        target->is_zero_copy[slot] = false;
        end = at;
    }
    memcpy(target->inbox + start, data, end - start);
    memcpy(target->inbox + frame->offset, &frame->value, sizeof frame->value);
    return true;
}

/* Sends several frames at once, so that some are read ahead. Returns whether all fit. */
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
        frame.offset = take_byte() % 8 == 1 ? SETUP_FRAME : frame.offset;
        frame.from = net_link_number(PEER, 0) ^ (uint32_t)take_number(0);
        frame.value = ~(uint64_t)take_byte();
        const char *data = pattern + frame.value % 256;
        size_t bytes = min_u64(frame.bytes, 2 * BOX_BYTES);
        memcpy(mempcpy(stream + used, &frame, sizeof frame), data, bytes);
        used += sizeof frame + bytes;
        fit = fit && copy_frame(&frame, data, expected);
    }
    deliver(stream, used);
    require(fit == (conn->sockets->state == PEER_LINKED));
    return fit;
}

static struct target target_open(uint8_t zero_copy_mask)
{
    struct target target = {.inbox = allocate(BOX_BYTES)};
    for (size_t slot = 0; slot < SLOTS; slot++) {
        target.buffers[slot] = allocate(SLOT_BYTES);
        target.is_zero_copy[slot] = zero_copy_mask >> slot & 1;
    }
    return target;
}

static void compare_and_free(char *found, char *expected, size_t bytes)
{
    require(memcmp(found, expected, bytes) == 0);
    free(found);
    free(expected);
}

/* Only the incoming socket exists, so that nothing is ever connected to. */
static void open_conn(const struct target *target)
{
    conn = allocate(sizeof *conn);
    conn->link = (struct chorale_link){
        .inbox = target->inbox, .peer = PEER, .posted_to = net_link_number(PEER, 0)};
    conn->box_bytes = BOX_BYTES;
    conn->sockets = net_sockets_create(ctx.job, PEER, SERVICE_LINK, 0);
    require(conn->sockets);
    peer_fd = open_pair(&conn->sockets->in_fds[0]);
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (target->is_zero_copy[slot])
            conn->zero_copy_ranges[conn->zero_copy_range_count++] =
                (struct chorale_zero_copy_range){target->inbox + SLOT_OFFSET(slot),
                                                 target->buffers[slot], SLOT_BYTES,
                                                 conn->link.posted_to};
    require(tcp_transport.net->watch_input(&ctx, conn->sockets, 0) == CHORALE_OK);
    ctx.conns[conn->link.posted_to] = conn;
}

void fuzz(void)
{
    struct job job;
    fake_job_open(&job);
    ctx = (struct net_context){.transport = &tcp_transport,
                               .job = &job,
                               .conns = allocate(net_link_number(job.size, 0) * sizeof *ctx.conns),
                               .active = &(struct net_conn *){NULL},
                               .setup_frames = &setup_frames};
    STAILQ_INIT(&setup_frames);

    uint8_t zero_copy_mask = take_byte();
    struct target found = target_open(zero_copy_mask), expected = target_open(zero_copy_mask);
    open_conn(&found);

    for (bool is_valid = true; is_valid && input_left();)
        is_valid = send_frames(&expected);

    compare_and_free(found.inbox, expected.inbox, BOX_BYTES);
    for (size_t slot = 0; slot < SLOTS; slot++)
        compare_and_free(found.buffers[slot], expected.buffers[slot], SLOT_BYTES);
    net_sockets_destroy(conn->sockets);
    message_list_free(&setup_frames);
    tcp_transport.net->close(&ctx);
    free(conn);
    free(ctx.conns);
    fd_close(&peer_fd);
    free(job.ranks);
}
