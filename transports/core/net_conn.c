#include "transports/core/net_conn.h"

#include <string.h>

/* A broken link usually follows from a failure elsewhere, whose report gets this long to arrive. */
#define GRACE_NS SECOND

/* How often the sockets of a link that has work are checked. */
#define BUSY_CHECK_NS (50 * MILLISECOND)

/* With this many pieces waiting in the inbox, the sender may be short of slots. */
#define MAX_UNDRAINED_WHILE_HOLDING 32

static uint32_t find_zero_copy_range(const struct net_conn *conn, const struct frame *frame,
                                     char *box)
{
    uint32_t index = 0;
    while (index < conn->zero_copy_range_count &&
           (size_t)(conn->zero_copy_ranges[index].slot - frame_data(frame, box)) >= frame->bytes)
        index++;
    return index;
}

struct iovec net_conn_locate(const struct net_conn *conn, const struct frame *frame, char *box,
                             size_t done)
{
    char *data = frame_data(frame, box);
    uint32_t index = find_zero_copy_range(conn, frame, box);
    const struct chorale_zero_copy_range *range = &conn->zero_copy_ranges[index];
    size_t in_box =
        index < conn->zero_copy_range_count ? (size_t)(range->slot - data) : frame->bytes;
    if (done < in_box || index == conn->zero_copy_range_count)
        return (struct iovec){data + done, in_box - done};
    return (struct iovec){range->address + (done - in_box), frame->bytes - done};
}

void net_conn_end_zero_copy(struct net_conn *conn, const struct frame *frame, char *box)
{
    uint32_t index = find_zero_copy_range(conn, frame, box);
    if (index < conn->zero_copy_range_count)
        conn->zero_copy_ranges[index] = conn->zero_copy_ranges[--conn->zero_copy_range_count];
}

void net_conn_activate(const struct net_context *ctx, struct net_conn *conn)
{
    if (conn->is_active)
        return;
    conn->is_active = true;
    conn->next_active = *ctx->active;
    *ctx->active = conn;
}

/* Credits are held back, because one that is sent with data costs no message of its own. */
static void make_due(const struct net_context *ctx, struct net_conn *conn, bool has_data)
{
    uint64_t held = conn->posted - max_u64(conn->due, conn->taken);
    if (has_data || held > conn->max_held_credits || conn->undrained > MAX_UNDRAINED_WHILE_HOLDING)
        conn->due = conn->posted;
    if (conn->taken < conn->due || !conn->is_open)
        net_conn_activate(ctx, conn);
}

void net_conn_post(const struct net_context *ctx, struct net_conn *conn, struct frame frame)
{
    conn->queue[conn->posted++ & (conn->queue_length - 1)] = frame;
    conn->undrained -= !frame.bytes && conn->undrained;
    make_due(ctx, conn, frame.bytes);
}

static bool frame_fits(const struct net_conn *conn, const struct frame *frame)
{
    size_t max_offset = conn->box_bytes - sizeof frame->value;
    if (frame->offset % sizeof frame->value || frame->offset > max_offset ||
        frame->bytes > max_offset - frame->offset)
        return false;
    uint32_t index = find_zero_copy_range(conn, frame, conn->link.inbox);
    const struct chorale_zero_copy_range *range = &conn->zero_copy_ranges[index];
    return index == conn->zero_copy_range_count ||
           frame_data(frame, conn->link.inbox) + frame->bytes <= range->slot + range->bytes;
}

struct net_conn *net_accept_frame(const struct net_context *ctx, const struct frame *frame)
{
    struct net_conn *conn = net_find_conn(ctx, frame->from);
    if (!conn || !frame_fits(conn, frame))
        return NULL;
    conn->undrained += frame->bytes != 0;
    make_due(ctx, conn, false);
    return conn;
}

void net_conn_publish(const struct net_conn *conn, const struct frame *frame)
{
    chorale_semaphore_fence();
    chorale_semaphore_set((uint64_t *)(conn->link.inbox + frame->offset), frame->value);
}

void net_conn_publish_unordered(const struct net_conn *conn, const struct frame *frame)
{
    uint64_t before = chorale_semaphore_peek((const uint64_t *)(conn->link.inbox + frame->offset));
    if (frame->bytes || (int64_t)(frame->value - before) > 0)
        net_conn_publish(conn, frame);
}

void net_conn_break(const struct net_context *ctx, struct net_conn *conn, chorale_status status)
{
    if (conn->fails_at_ns)
        return;
    text_append(conn->error_text, sizeof conn->error_text, "%s %s its %s link to %s: %s",
                job_name(ctx->job, ctx->job->rank).text,
                conn->is_acked && conn->has_joined ? "lost" : "could not make",
                ctx->transport->name, job_name(ctx->job, conn->link.peer).text,
                chorale_last_error());
    conn->status = status;
    conn->is_open = false;
    net_conn_activate(ctx, conn);
    conn->fails_at_ns = deadline_after(status == CHORALE_ERR_PEER ? GRACE_NS : 0);
}

void net_activate_peer(const struct net_context *ctx, uint32_t peer)
{
    for (uint32_t kind = 0; kind < NET_LINK_KINDS; kind++)
        if (ctx->conns[net_link_number(peer, kind)])
            net_conn_activate(ctx, ctx->conns[net_link_number(peer, kind)]);
}

void net_break_peer(const struct net_context *ctx, uint32_t peer, chorale_status status)
{
    for (uint32_t kind = 0; kind < NET_LINK_KINDS; kind++)
        if (ctx->conns[net_link_number(peer, kind)])
            net_conn_break(ctx, ctx->conns[net_link_number(peer, kind)], status);
}

void net_break_all(const struct net_context *ctx, chorale_status status)
{
    for (uint32_t peer = 0; peer < ctx->job->size; peer++)
        net_break_peer(ctx, peer, status);
}

static chorale_status attach(struct net_context *ctx, struct net_conn *conn) /* W1 */
{
    struct conn_info own = {0};
    chorale_status status = ctx->transport->net->attach(ctx, conn, &own);
    conn->has_sent_info = status == CHORALE_OK;
    return status == CHORALE_OK
               ? net_setup_post(conn->sockets, net_setup_tag(net_conn_kind(conn), false), own.data,
                                own.bytes)
               : status;
}

static chorale_status join(struct net_context *ctx, struct net_conn *conn) /* W3 */
{
    struct conn_info remote = {.bytes = conn->remote_info->header.bytes};
    memcpy(remote.data, conn->remote_info->data, remote.bytes);
    message_free(conn->remote_info);
    conn->remote_info = NULL;
    chorale_status status = ctx->transport->net->join(ctx, conn, &remote);
    conn->has_joined = status == CHORALE_OK;
    return status == CHORALE_OK
               ? net_setup_post(conn->sockets, net_setup_tag(net_conn_kind(conn), true), NULL, 0)
               : status;
}

bool net_conn_set_up(struct net_context *ctx, struct net_conn *conn)
{
    bool attaches = !conn->has_sent_info && conn->sockets->out_count;
    chorale_status status = attaches ? attach(ctx, conn) : CHORALE_OK;
    bool joins = status == CHORALE_OK && conn->has_sent_info && conn->remote_info;
    if (joins)
        status = join(ctx, conn);
    if (status != CHORALE_OK)
        net_conn_break(ctx, conn, status);
    conn->is_open = conn->is_acked && conn->has_joined && !conn->fails_at_ns;
    return attaches || joins || conn->is_open;
}

/* The new cause replaces any that was recorded while the peer might merely have left. */
static void mark_unreachable(const struct net_context *ctx, struct net_conn *conn)
{
    conn->is_unreachable = true;
    if (conn->status == CHORALE_ERR_PEER) {
        *conn->error_text = '\0';
        conn->fails_at_ns = 0;
    }
    net_conn_break(ctx, conn, net_sockets_fail(conn->sockets));
}

bool net_conn_check_failure(const struct net_context *ctx, struct net_conn *conn)
{
    struct net_sockets *sockets = conn->sockets;
    net_sockets_check(sockets, conn->fails_at_ns ? 0 : BUSY_CHECK_NS);
    if (sockets->state == PEER_UNREACHABLE && !conn->is_unreachable)
        mark_unreachable(ctx, conn);
    if (sockets->state != PEER_LINKED && !conn->fails_at_ns)
        net_conn_break(ctx, conn, net_sockets_fail(sockets));
    if (!conn->fails_at_ns)
        return false;
    /* A peer that has left needs no more credits, but must not have left before its
     * data arrived. */
    bool is_overdue = clock_ns() >= conn->fails_at_ns;
    bool has_left = sockets->state == PEER_LEFT || (sockets->state == PEER_PROBED && is_overdue);
    bool is_harmless = has_left && conn->status == CHORALE_ERR_PEER;
    while (is_harmless && net_conn_peek(conn, 0) && !net_conn_peek(conn, 0)->bytes)
        conn->taken++;
    conn->is_finished = is_harmless && !net_conn_peek(conn, 0) && !conn->partly_sent;
    return !conn->is_finished && is_overdue;
}

void net_conn_close(struct net_context *ctx, struct net_conn *conn)
{
    if (conn->state)
        ctx->transport->net->detach(ctx, conn);
    message_free(conn->remote_info);
}
