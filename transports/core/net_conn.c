#include "transports/core/net_conn.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/socket/socket.h"

/* A broken wire is usually the echo of a failure elsewhere, which gets time to arrive. */
#define GRACE_NS SECOND

#define LOOK_NS (50 * MILLISECOND)
#define CONN_INFO_HEAD_BYTES offsetof(struct conn_info, data)

static uint32_t find_diversion(const struct net_conn *net_conn, const struct frame *frame,
                               char *box)
{
    uint32_t index = 0;
    while (index < net_conn->zero_copy_range_count &&
           (size_t)(net_conn->zero_copy_ranges[index].slot - frame_data(frame, box)) >=
               frame->bytes)
        index++;
    return index;
}

struct iovec net_conn_locate(const struct net_conn *net_conn, const struct frame *frame, char *box,
                             size_t done)
{
    char *data = frame_data(frame, box);
    uint32_t index = find_diversion(net_conn, frame, box);
    const struct chorale_zero_copy_range *zero_copy_range = &net_conn->zero_copy_ranges[index];
    size_t in_box = index < net_conn->zero_copy_range_count ? (size_t)(zero_copy_range->slot - data)
                                                            : frame->bytes;
    if (done < in_box || index == net_conn->zero_copy_range_count)
        return (struct iovec){data + done, in_box - done};
    return (struct iovec){zero_copy_range->address + (done - in_box), frame->bytes - done};
}

void net_conn_end_zero_copy(struct net_conn *net_conn, const struct frame *frame, char *box)
{
    uint32_t index = find_diversion(net_conn, frame, box);
    if (index < net_conn->zero_copy_range_count)
        net_conn->zero_copy_ranges[index] =
            net_conn->zero_copy_ranges[--net_conn->zero_copy_range_count];
}

struct net_conn *net_context_admit(const struct net_context *net_context, const struct frame *frame)
{
    size_t room = net_context->box_bytes - sizeof frame->value;
    bool fits = frame->offset % sizeof frame->value == 0 && frame->offset <= room &&
                frame->bytes <= room - frame->offset;
    struct net_conn *net_conn =
        fits && frame->from < net_context->job->size ? net_context->conns[frame->from] : NULL;
    uint32_t index = net_conn ? find_diversion(net_conn, frame, net_conn->link.inbox) : 0;
    if (!net_conn || index == net_conn->zero_copy_range_count)
        return net_conn;
    const struct chorale_zero_copy_range *zero_copy_range = &net_conn->zero_copy_ranges[index];
    const char *end = frame_data(frame, net_conn->link.inbox) + frame->bytes;
    return end <= zero_copy_range->slot + zero_copy_range->bytes ? net_conn : NULL;
}

void net_conn_publish(const struct net_conn *net_conn, const struct frame *frame)
{
    chorale_semaphore_fence();
    chorale_semaphore_set((uint64_t *)(net_conn->link.inbox + frame->offset), frame->value);
}

void net_conn_break(const struct net_context *net_context, struct net_conn *net_conn,
                    chorale_status status)
{
    if (net_conn->fails_at_ns)
        return;
    text_append(net_conn->trouble, sizeof net_conn->trouble, "%s %s its %s link to %s: %s",
                job_name(net_context->job, net_context->job->rank).text,
                net_conn->stage == NET_CONN_ANSWERED && net_conn->has_joined ? "lost"
                                                                             : "could not make",
                net_context->transport->name, job_name(net_context->job, net_conn->link.peer).text,
                chorale_last_error());
    net_conn->status = status;
    net_conn->is_open = false;
    net_conn->fails_at_ns = deadline_after(status == CHORALE_ERR_PEER ? GRACE_NS : 0);
}

void net_context_break(const struct net_context *net_context, chorale_status status)
{
    for (uint32_t peer = 0; peer < net_context->job->size; peer++)
        if (net_context->conns[peer])
            net_conn_break(net_context, net_context->conns[peer], status);
}

uint32_t net_context_tag(const struct net_context *net_context)
{
    const char *name = net_context->transport->name;
    return (uint32_t)hash_bytes(HASH_START, name, strlen(name));
}

static void start_connect(const struct net_context *net_context, struct net_conn *net_conn,
                          uint32_t tag)
{
    const struct job *job = net_context->job;
    struct hello hello = job_hello(job, net_conn->link.peer, net_context->service);
    hello.tag = tag;
    connector_start(&job->ranks[net_conn->link.peer].listen_address, &hello, &net_conn->connector);
    net_conn->connect_tries++;
}

static chorale_status attach(struct net_context *net_context, struct net_conn *net_conn)
{
    net_conn->own = calloc(2, sizeof *net_conn->own);
    if (!net_conn->own)
        return fail_memory("a greeting");
    net_conn->theirs = net_conn->own + 1;
    chorale_status status =
        net_context->transport->net->attach(net_context, net_conn, net_conn->own);
    if (status != CHORALE_OK)
        return status;
    start_connect(net_context, net_conn, net_context_tag(net_context));
    net_conn->stage = NET_CONN_CONNECTING;
    return CHORALE_OK;
}

static chorale_status greet(const struct net_context *net_context, struct net_conn *net_conn)
{
    enum connect_state state = connector_advance(&net_conn->connector, &net_conn->out_fd);
    if (state == CONNECT_PENDING)
        return CHORALE_OK;
    if (state == CONNECT_FAILED &&
        connect_is_worth_retrying(net_conn->connector.error, net_conn->connect_tries)) {
        start_connect(net_context, net_conn, net_context_tag(net_context));
        return CHORALE_OK;
    }
    net_conn->stage = NET_CONN_GREETED;
    if (state == CONNECT_FAILED) {
        net_conn->peer = net_conn->connector.error == ECONNREFUSED ? PEER_LEFT : PEER_CUT_OFF;
        return job_fail_to_connect(net_context->job, net_conn->link.peer, net_context->service,
                                   net_conn->connector.error);
    }
    /* A peer that is stopped would use up its patience, so the other socket minds the network. */
    socket_set_peer_timeout(net_conn->out_fd, NEVER);
    /* A new socket has room for it. */
    return socket_send(net_conn->out_fd, net_conn->own, CONN_INFO_HEAD_BYTES + net_conn->own->bytes,
                       deadline_after(GRACE_NS))
               ? CHORALE_OK
               : net_conn_fail_socket(errno);
}

static chorale_status hear_answer(struct net_conn *net_conn)
{
    char byte;
    if (socket_receive(net_conn->out_fd, &byte, 1, 0))
        net_conn->stage = NET_CONN_ANSWERED;
    else if (errno != ETIMEDOUT)
        return net_conn_fail_socket(errno);
    return CHORALE_OK;
}

/* Returns whether all of it has come. A socket that brings anything else is dropped. */
static bool hear_conn_info(struct net_conn *net_conn)
{
    struct conn_info *theirs = net_conn->theirs;
    for (;;) {
        bool has_head = net_conn->heard_bytes >= CONN_INFO_HEAD_BYTES;
        if (has_head && theirs->bytes > MAX_CONN_INFO_BYTES)
            break;
        size_t missing =
            CONN_INFO_HEAD_BYTES + (has_head ? theirs->bytes : 0) - net_conn->heard_bytes;
        if (!missing)
            return true;
        ssize_t got = recv(net_conn->in_fd, (char *)theirs + net_conn->heard_bytes, missing, 0);
        if (got < 0 && socket_would_block())
            return false;
        if (got <= 0)
            break;
        net_conn->heard_bytes += (size_t)got;
    }
    fd_close(&net_conn->in_fd);
    net_conn->heard_bytes = 0;
    return false;
}

static chorale_status join(struct net_context *net_context, struct net_conn *net_conn)
{
    if (net_conn->in_fd < 0)
        net_conn->in_fd = atomic_exchange(&net_conn->offered_fd, -1);
    if (net_conn->in_fd < 0 || !hear_conn_info(net_conn))
        return CHORALE_OK;
    chorale_status status =
        net_context->transport->net->join(net_context, net_conn, net_conn->theirs);
    net_conn->has_joined = status == CHORALE_OK;
    if (net_conn->has_joined)
        socket_send(net_conn->in_fd, "", 1, 0); /* a peer that has gone shows on the other socket */
    return status;
}

bool net_conn_set_up(struct net_context *net_context, struct net_conn *net_conn)
{
    enum net_conn_stage stage = net_conn->stage;
    bool had_joined = net_conn->has_joined;
    chorale_status status = stage == NET_CONN_NEW          ? attach(net_context, net_conn)
                            : stage == NET_CONN_CONNECTING ? greet(net_context, net_conn)
                            : stage == NET_CONN_GREETED    ? hear_answer(net_conn)
                                                           : CHORALE_OK;
    if (status == CHORALE_OK && !had_joined)
        status = join(net_context, net_conn);
    if (status != CHORALE_OK)
        net_conn_break(net_context, net_conn, status);
    net_conn->is_open =
        net_conn->stage == NET_CONN_ANSWERED && net_conn->has_joined && status == CHORALE_OK;
    if (net_conn->is_open) {
        free(net_conn->own);
        net_conn->own = net_conn->theirs = NULL;
    }
    return net_conn->stage != stage || net_conn->has_joined != had_joined;
}

chorale_status net_conn_fail_socket(int error)
{
    return fail(CHORALE_ERR_PEER, "%s", socket_describe_error(error).text);
}

/* Its cause replaces any that was noted while the peer might have left. */
static void cut_off(const struct net_context *net_context, struct net_conn *net_conn,
                    chorale_status status)
{
    net_conn->peer = PEER_CUT_OFF;
    net_conn->is_finished = false;
    if (net_conn->status == CHORALE_ERR_PEER) {
        *net_conn->trouble = '\0';
        net_conn->fails_at_ns = 0;
    }
    net_conn_break(net_context, net_conn, status);
}

static void start_probe(const struct net_context *net_context, struct net_conn *net_conn)
{
    if (net_conn->peer != PEER_LINKED || net_conn->out_fd < 0)
        return;
    net_conn->peer = PEER_PROBED;
    net_conn->connect_tries = 0;
    start_connect(net_context, net_conn, ~net_context_tag(net_context));
}

static void advance_probe(const struct net_context *net_context, struct net_conn *net_conn) /* W4 */
{
    enum connect_state state = net_conn->probe_fd < 0
                                   ? connector_advance(&net_conn->connector, &net_conn->probe_fd)
                                   : CONNECT_DONE;
    if (state == CONNECT_FAILED &&
        connect_is_worth_retrying(net_conn->connector.error, net_conn->connect_tries))
        start_connect(net_context, net_conn, ~net_context_tag(net_context));
    else if (state == CONNECT_DONE && socket_receive(net_conn->probe_fd, &(char){0}, 1, 0))
        cut_off(
            net_context, net_conn,
            fail(CHORALE_ERR_PEER, "the connection was reset, and both ranks are still running"));
    else if (state == CONNECT_FAILED || (state == CONNECT_DONE && errno != ETIMEDOUT))
        net_conn->peer = PEER_LEFT;
    if (net_conn->peer != PEER_PROBED)
        fd_close(&net_conn->probe_fd);
}

/* A peer that leaves resets this socket only if it never read the answer of W3, and so sent no
 * frame. Any other error needs no probe, which could come after the peer has left in good faith. */
void net_conn_note_input_end(const struct net_context *net_context, struct net_conn *net_conn,
                             int error)
{
    bool may_have_left =
        !error || error == EPIPE || (error == ECONNRESET && !net_conn->has_received);
    if (may_have_left)
        start_probe(net_context, net_conn);
    else if (net_conn->peer != PEER_CUT_OFF)
        cut_off(net_context, net_conn, net_conn_fail_socket(error));
}

void net_conn_look(const struct net_context *net_context, struct net_conn *net_conn)
{
    struct pollfd polls[] = {{net_conn->in_fd, POLLRDHUP, 0}, {net_conn->out_fd, POLLRDHUP, 0}};
    if (net_conn->peer == PEER_LINKED && socket_poll(polls, LENGTH(polls), 0)) {
        int error = 0;
        getsockopt(net_conn->in_fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        net_conn_note_input_end(net_context, net_conn, error);
    }
    if (net_conn->peer == PEER_PROBED)
        advance_probe(net_context, net_conn);
}

bool net_conn_watch(const struct net_context *net_context, struct net_conn *net_conn)
{
    uint64_t now_ns = clock_ns();
    if (net_conn->fails_at_ns || now_ns >= net_conn->next_look_ns) {
        net_conn->next_look_ns = now_ns + LOOK_NS;
        net_conn_look(net_context, net_conn);
    }
    if (net_conn->peer != PEER_LINKED && !net_conn->fails_at_ns)
        net_conn_break(net_context, net_conn, fail(CHORALE_ERR_PEER, "the connection has ended"));
    if (!net_conn->fails_at_ns)
        return false;
    /* A peer that has left needs no more credits, but it cannot have left before its data came. */
    bool has_left = net_conn->peer == PEER_LEFT ||
                    (net_conn->peer == PEER_PROBED && now_ns >= net_conn->fails_at_ns);
    bool is_excused = has_left && net_conn->status == CHORALE_ERR_PEER;
    while (is_excused && net_conn_peek(net_conn, 0) && !net_conn_peek(net_conn, 0)->bytes)
        net_conn->taken++;
    net_conn->is_finished = is_excused && !net_conn_peek(net_conn, 0);
    return !net_conn->is_finished && now_ns >= net_conn->fails_at_ns;
}

void net_conn_close(struct net_context *net_context, struct net_conn *net_conn)
{
    if (net_conn->state)
        net_context->transport->net->detach(net_context, net_conn);
    if (net_conn->connect_tries)
        connector_cancel(&net_conn->connector);
    fd_close(&net_conn->probe_fd);
    fd_close(&net_conn->out_fd);
    fd_close(&net_conn->in_fd);
    fd_close(&(int){net_conn->offered_fd});
    fd_close(&net_conn->dma_buf);
    free(net_conn->own);
}
