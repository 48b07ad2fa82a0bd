#include "transports/core/net_conn.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/socket/socket.h"

/* A broken link usually follows from a failure elsewhere, whose report gets this long to arrive. */
#define GRACE_NS SECOND

/* How often the sockets of a link that has work are checked. */
#define BUSY_CHECK_NS (50 * MILLISECOND)

/* With this many pieces waiting in the inbox, the sender may be short of slots. */
#define MAX_UNRELEASED_WHILE_HOLDING 32

#define CONN_INFO_HEAD_BYTES offsetof(struct conn_info, data)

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
    if (has_data || held > conn->max_held_credits ||
        conn->unreleased > MAX_UNRELEASED_WHILE_HOLDING)
        conn->due = conn->posted;
    if (conn->taken < conn->due || !conn->is_open)
        net_conn_activate(ctx, conn);
}

void net_conn_post(const struct net_context *ctx, struct net_conn *conn, struct frame frame)
{
    conn->queue[conn->posted++ & (conn->queue_length - 1)] = frame;
    conn->unreleased -= !frame.bytes && conn->unreleased;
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
    struct net_conn *conn =
        frame->from < net_link_number(ctx->job->size, 0) ? ctx->conns[frame->from] : NULL;
    if (!conn || !frame_fits(conn, frame))
        return NULL;
    conn->unreleased += frame->bytes != 0;
    make_due(ctx, conn, false);
    return conn;
}

void net_conn_publish(const struct net_conn *conn, const struct frame *frame)
{
    chorale_semaphore_fence();
    chorale_semaphore_set((uint64_t *)(conn->link.inbox + frame->offset), frame->value);
}

void net_conn_break(const struct net_context *ctx, struct net_conn *conn, chorale_status status)
{
    if (conn->fails_at_ns)
        return;
    text_append(conn->error_text, sizeof conn->error_text, "%s %s its %s link to %s: %s",
                job_name(ctx->job, ctx->job->rank).text,
                conn->stage == NET_CONN_ACKED && conn->has_joined ? "lost" : "could not make",
                ctx->transport->name, job_name(ctx->job, conn->link.peer).text,
                chorale_last_error());
    conn->status = status;
    conn->is_open = false;
    net_conn_activate(ctx, conn);
    conn->fails_at_ns = deadline_after(status == CHORALE_ERR_PEER ? GRACE_NS : 0);
}

void net_break_all(const struct net_context *ctx, chorale_status status)
{
    for (uint32_t number = 0; number < net_link_number(ctx->job->size, 0); number++)
        if (ctx->conns[number])
            net_conn_break(ctx, ctx->conns[number], status);
}

uint32_t net_handshake_tag(const struct net_context *ctx)
{
    const char *name = ctx->transport->name;
    return (uint32_t)hash_bytes(HASH_START, name, strlen(name));
}

static void start_connect(const struct net_context *ctx, struct net_conn *conn)
{
    const struct job *job = ctx->job;
    struct hello hello = job_hello(job, conn->link.peer, ctx->service);
    hello.tag =
        net_handshake_tag(ctx) + (conn->peer == PEER_PROBED ? NET_LINK_KINDS : net_conn_kind(conn));
    connector_start(&job->ranks[conn->link.peer].listen_address, &hello, &conn->connector);
    conn->connect_tries++;
}

static chorale_status attach(struct net_context *ctx, struct net_conn *conn)
{
    conn->own = calloc(2, sizeof *conn->own);
    if (!conn->own)
        return fail_memory("a link");
    conn->remote = conn->own + 1;
    chorale_status status = ctx->transport->net->attach(ctx, conn, conn->own);
    if (status != CHORALE_OK)
        return status;
    start_connect(ctx, conn);
    conn->stage = NET_CONN_CONNECTING;
    return CHORALE_OK;
}

static chorale_status send_conn_info(const struct net_context *ctx, struct net_conn *conn)
{
    enum connect_state state = connector_advance(&conn->connector, &conn->out_fd);
    if (state == CONNECT_PENDING)
        return CHORALE_OK;
    if (state == CONNECT_FAILED &&
        connect_is_worth_retrying(conn->connector.error, conn->connect_tries)) {
        start_connect(ctx, conn);
        return CHORALE_OK;
    }
    conn->stage = NET_CONN_INFO_SENT;
    if (state == CONNECT_FAILED) {
        conn->peer = conn->connector.error == ECONNREFUSED ? PEER_LEFT : PEER_UNREACHABLE;
        return job_fail_to_connect(ctx->job, conn->link.peer, conn->connector.error);
    }
    /* A stopped peer would run out a timeout here, so only the incoming socket detects a dead
     * network. */
    socket_set_peer_timeout(conn->out_fd, NEVER);
    /* A new socket's buffer has room, so this does not block. */
    return socket_send(conn->out_fd, conn->own, CONN_INFO_HEAD_BYTES + conn->own->bytes,
                       deadline_after(GRACE_NS))
               ? CHORALE_OK
               : net_conn_fail_socket(errno);
}

static chorale_status receive_ack(struct net_conn *conn)
{
    char byte;
    if (socket_receive(conn->out_fd, &byte, 1, 0))
        conn->stage = NET_CONN_ACKED;
    else if (errno != ETIMEDOUT)
        return net_conn_fail_socket(errno);
    return CHORALE_OK;
}

/* Returns whether the whole conn_info has arrived. Closes a socket that brings anything else. */
static bool receive_conn_info(struct net_conn *conn)
{
    struct conn_info *remote = conn->remote;
    for (;;) {
        bool has_head = conn->info_bytes >= CONN_INFO_HEAD_BYTES;
        if (has_head && remote->bytes > MAX_CONN_INFO_BYTES)
            break;
        size_t missing = CONN_INFO_HEAD_BYTES + (has_head ? remote->bytes : 0) - conn->info_bytes;
        if (!missing)
            return true;
        ssize_t got = recv(conn->in_fd, (char *)remote + conn->info_bytes, missing, 0);
        if (got < 0 && socket_would_block())
            return false;
        if (got <= 0)
            break;
        conn->info_bytes += (size_t)got;
    }
    fd_close(&conn->in_fd);
    conn->info_bytes = 0;
    return false;
}

static chorale_status join(struct net_context *ctx, struct net_conn *conn)
{
    if (conn->in_fd < 0)
        conn->in_fd = atomic_exchange(&conn->accepted_fd, -1);
    if (conn->in_fd < 0 || !receive_conn_info(conn))
        return CHORALE_OK;
    chorale_status status = ctx->transport->net->join(ctx, conn, conn->remote);
    conn->has_joined = status == CHORALE_OK;
    if (conn->has_joined)
        socket_send(conn->in_fd, "", 1, 0); /* a peer that has gone shows on the other socket */
    return status;
}

bool net_conn_set_up(struct net_context *ctx, struct net_conn *conn)
{
    enum net_conn_stage stage = conn->stage;
    bool had_joined = conn->has_joined;
    chorale_status status = stage == NET_CONN_NEW          ? attach(ctx, conn)
                            : stage == NET_CONN_CONNECTING ? send_conn_info(ctx, conn)
                            : stage == NET_CONN_INFO_SENT  ? receive_ack(conn)
                                                           : CHORALE_OK;
    if (status == CHORALE_OK && !had_joined)
        status = join(ctx, conn);
    if (status != CHORALE_OK)
        net_conn_break(ctx, conn, status);
    conn->is_open = conn->stage == NET_CONN_ACKED && conn->has_joined && status == CHORALE_OK;
    if (conn->is_open) {
        free(conn->own);
        conn->own = conn->remote = NULL;
    }
    return conn->stage != stage || conn->has_joined != had_joined;
}

chorale_status net_conn_fail_socket(int error)
{
    return fail(CHORALE_ERR_PEER, "%s", socket_describe_error(error).text);
}

/* The new cause replaces any that was recorded while the peer might merely have left. */
static void mark_unreachable(const struct net_context *ctx, struct net_conn *conn,
                             chorale_status status)
{
    conn->peer = PEER_UNREACHABLE;
    conn->is_finished = false;
    if (conn->status == CHORALE_ERR_PEER) {
        *conn->error_text = '\0';
        conn->fails_at_ns = 0;
    }
    net_conn_break(ctx, conn, status);
}

static void start_probe(const struct net_context *ctx, struct net_conn *conn)
{
    if (conn->peer != PEER_LINKED || conn->out_fd < 0)
        return;
    conn->peer = PEER_PROBED;
    conn->connect_tries = 0;
    net_conn_activate(ctx, conn);
    start_connect(ctx, conn);
}

static void advance_probe(const struct net_context *ctx, struct net_conn *conn) /* W4 */
{
    enum connect_state state =
        conn->probe_fd < 0 ? connector_advance(&conn->connector, &conn->probe_fd) : CONNECT_DONE;
    if (state == CONNECT_FAILED &&
        connect_is_worth_retrying(conn->connector.error, conn->connect_tries))
        start_connect(ctx, conn);
    else if (state == CONNECT_DONE && socket_receive(conn->probe_fd, &(char){0}, 1, 0))
        mark_unreachable(
            ctx, conn,
            fail(CHORALE_ERR_PEER, "the connection was reset, and both ranks are still running"));
    else if (state == CONNECT_FAILED || (state == CONNECT_DONE && errno != ETIMEDOUT))
        conn->peer = PEER_LEFT;
    if (conn->peer != PEER_PROBED)
        fd_close(&conn->probe_fd);
}

/* A peer that leaves resets in_fd only if it never read the acknowledgement of W3, and so sent no
 * frame. Any other error needs no probe, which could arrive after the peer has left normally. */
void net_conn_note_input_end(const struct net_context *ctx, struct net_conn *conn, int error)
{
    bool may_have_left = !error || error == EPIPE || (error == ECONNRESET && !conn->has_received);
    if (may_have_left)
        start_probe(ctx, conn);
    else if (conn->peer != PEER_UNREACHABLE)
        mark_unreachable(ctx, conn, net_conn_fail_socket(error));
}

void net_conn_check_sockets(const struct net_context *ctx, struct net_conn *conn)
{
    struct pollfd polls[] = {{conn->in_fd, POLLRDHUP, 0}, {conn->out_fd, POLLRDHUP, 0}};
    if (conn->peer == PEER_LINKED && socket_poll(polls, LENGTH(polls), 0)) {
        int error = 0;
        getsockopt(conn->in_fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        net_conn_note_input_end(ctx, conn, error);
    }
    if (conn->peer == PEER_PROBED)
        advance_probe(ctx, conn);
}

bool net_conn_check_failure(const struct net_context *ctx, struct net_conn *conn)
{
    uint64_t now_ns = clock_ns();
    if (conn->fails_at_ns || now_ns >= conn->next_check_ns) {
        conn->next_check_ns = now_ns + BUSY_CHECK_NS;
        net_conn_check_sockets(ctx, conn);
    }
    if (conn->peer != PEER_LINKED && !conn->fails_at_ns)
        net_conn_break(ctx, conn, fail(CHORALE_ERR_PEER, "the connection has ended"));
    if (!conn->fails_at_ns)
        return false;
    /* A peer that has left needs no more credits, but must not have left before its
     * data arrived. */
    bool has_left =
        conn->peer == PEER_LEFT || (conn->peer == PEER_PROBED && now_ns >= conn->fails_at_ns);
    bool is_harmless = has_left && conn->status == CHORALE_ERR_PEER;
    while (is_harmless && net_conn_peek(conn, 0) && !net_conn_peek(conn, 0)->bytes)
        conn->taken++;
    conn->is_finished = is_harmless && !net_conn_peek(conn, 0);
    return !conn->is_finished && now_ns >= conn->fails_at_ns;
}

void net_conn_close(struct net_context *ctx, struct net_conn *conn)
{
    if (conn->state)
        ctx->transport->net->detach(ctx, conn);
    if (conn->connect_tries)
        connector_cancel(&conn->connector);
    fd_close(&conn->probe_fd);
    fd_close(&conn->out_fd);
    fd_close(&conn->in_fd);
    fd_close(&(int){conn->accepted_fd});
    free(conn->own);
}
