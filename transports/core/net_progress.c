#include "transports/core/net_progress.h"

#include <sys/epoll.h>

#include "transports/core/fifo.h"
#include "transports/core/net_create.h"
#include "transports/core/net_state.h"

/* How often the sockets of a link that has no work are checked. */
#define IDLE_CHECK_NS (500 * MILLISECOND)

/* How often set-up frames are looked for. It is a system call, which RDMA otherwise does without.
 */
#define SETUP_POLL_NS (100 * MICROSECOND)
#define EVENTS_PER_POLL 32

static bool expects_launch(const struct net *net)
{
    return net->has_fifo && net->last_launch != chorale_semaphore_peek(net->last_ended_launch) &&
           fault_status(&net->ctx.job->fault) == CHORALE_OK;
}

enum proxy_result net_progress_from_proxy(void *context)
{
    struct net *net = context;
    if (!net->conns && !net->has_had_socket)
        return PROXY_PARK;
    /* A caller that keeps taking the lock makes progress itself, and must find the lock free. */
    if (atomic_load_explicit(&net->is_wanted, memory_order_relaxed)) {
        net->is_wanted = false;
        return PROXY_IDLE;
    }
    if (pthread_mutex_trylock(&net->progress_lock) != 0)
        return PROXY_IDLE;
    bool moved = !net->is_paused && net_progress(net);
    pthread_mutex_unlock(&net->progress_lock);
    return moved ? PROXY_MOVED : expects_launch(net) ? PROXY_EXPECTING : PROXY_IDLE;
}

void net_lock(struct net *net)
{
    atomic_store_explicit(&net->is_wanted, true, memory_order_relaxed);
    pthread_mutex_lock(&net->progress_lock);
}

void net_unlock(struct net *net)
{
    net->is_paused = false;
    pthread_mutex_unlock(&net->progress_lock);
}

void net_unlock_paused(struct net *net)
{
    net->is_paused = true;
    pthread_mutex_unlock(&net->progress_lock);
}

void net_post(struct net *net, const struct chorale_notice *notice)
{
    struct net_conn *conn = net->ctx.conns[notice->posted_to];
    net_conn_post(&net->ctx, conn,
                  (struct frame){(uint64_t)((char *)notice->semaphore - conn->link.outbox),
                                 notice->value, notice->bytes,
                                 net_conn_far_number(&net->ctx, conn)});
}

static void post(void *net, const struct chorale_notice *notice)
{
    net_post(net, notice);
}

static void post_from_fifo(void *net, const struct chorale_notice *notice, uint64_t ticket)
{
    (void)ticket;
    net_post(net, notice);
}

static void add_zero_copy_range(void *context, const struct chorale_zero_copy_range *range)
{
    struct net *net = context;
    struct net_conn *conn = net->ctx.conns[range->posted_to];
    conn->zero_copy_ranges[conn->zero_copy_range_count++] = *range;
}

struct chorale_host_sink net_host_sink(struct net *net)
{
    return (struct chorale_host_sink){
        post, net, net->ctx.transport->net->has_zero_copy ? add_zero_copy_range : NULL};
}

static bool has_work(const struct net_conn *conn)
{
    return conn->taken < conn->due || conn->in_flight;
}

/* NULL without memory. */
static struct net_sockets *sockets_to(struct net *net, uint32_t peer)
{
    struct net_sockets **sockets = &net->sockets_by_peer[peer];
    if (!*sockets &&
        (*sockets = net_sockets_create(net->ctx.job, peer, net->ctx.service, net->ctx.tag))) {
        (*sockets)->next = net->sockets;
        net->sockets = *sockets;
        net->sockets_count++;
    }
    return *sockets;
}

/* A peer's first link has them connect. Returns false without memory. */
static bool give_sockets(struct net *net, struct net_conn *conn)
{
    if (!(conn->sockets = sockets_to(net, conn->link.peer)))
        return false;
    conn->sockets->wanted_count += !conn->sockets->wanted_count;
    conn->sockets->carries_data = net->ctx.transport->net->watch_input;
    return true;
}

static chorale_status watch_setup(struct net *net, struct net_sockets *sockets)
{
    if (net->setup_epoll_fd < 0) {
        fd_fill_standard();
        net->setup_epoll_fd = fd_keep_from_children(epoll_create1(EPOLL_CLOEXEC));
    }
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = sockets};
    return net->setup_epoll_fd >= 0 &&
                   epoll_ctl(net->setup_epoll_fd, EPOLL_CTL_ADD, sockets->in_fds[0], &event) == 0
               ? CHORALE_OK
               : fail_errno("watching a socket");
}

static void read_setup_frames(struct net *net)
{
    if (net->setup_epoll_fd < 0 || clock_ns() - net->setup_polled_ns < SETUP_POLL_NS)
        return;
    net->setup_polled_ns = clock_ns();
    struct epoll_event events[EVENTS_PER_POLL];
    for (int left = epoll_wait(net->setup_epoll_fd, events, EVENTS_PER_POLL, 0); left > 0; left--) {
        struct net_sockets *sockets = events[left - 1].data.ptr;
        if (net_setup_read(sockets, &net->setup_frames))
            continue;
        epoll_ctl(net->setup_epoll_fd, EPOLL_CTL_DEL, sockets->in_fds[0], NULL);
        net_activate_peer(&net->ctx, sockets->peer);
    }
}

static chorale_status take_socket(struct net *net, struct message *message)
{
    uint32_t stream = (uint32_t)message->header.tag - net->ctx.tag;
    struct net_sockets *sockets = sockets_to(net, message->header.from);
    if (!sockets || sockets->in_fds[stream] >= 0) {
        message_free(message);
        return sockets ? CHORALE_OK : fail_memory("a link");
    }
    sockets->in_fds[stream] = message_take_fd(message);
    const struct net_ops *ops = net->ctx.transport->net;
    return ops->watch_input ? ops->watch_input(&net->ctx, sockets, stream)
           : stream         ? CHORALE_OK
                            : watch_setup(net, sockets);
}

static void take_setup_frame(struct net *net, struct message *message)
{
    uint64_t kind = message->header.tag / 2;
    bool is_ack = message->header.tag % 2;
    if (kind >= NET_LINK_KINDS || !net->box_needs[kind].bytes) {
        message_free(message);
        return;
    }
    struct net_conn *conn = net->ctx.conns[net_link_of_message(message)];
    if (!conn) {
        net_create_link_for(net, message);
        return;
    }
    conn->is_acked |= is_ack;
    if (is_ack || conn->has_joined || conn->remote_info)
        message_free(message);
    else
        conn->remote_info = message;
}

/* Returns whether there were any. */
static bool take_messages(struct net *net)
{
    read_setup_frames(net);
    if (atomic_load_explicit(&net->has_arrived, memory_order_relaxed)) {
        pthread_mutex_lock(&net->message_lock);
        STAILQ_CONCAT(&net->setup_frames, &net->arrived);
        net->has_arrived = false;
        pthread_mutex_unlock(&net->message_lock);
    }
    bool has_any = !STAILQ_EMPTY(&net->setup_frames);
    for (struct message *message; (message = STAILQ_FIRST(&net->setup_frames));) {
        STAILQ_REMOVE_HEAD(&net->setup_frames, link);
        chorale_status status = CHORALE_OK;
        if (message->header.service == net->ctx.service)
            status = take_socket(net, message);
        else
            take_setup_frame(net, message);
        if (status != CHORALE_OK)
            job_fail(net->ctx.job, status);
    }
    return has_any;
}

/* Other threads create connections, and cannot touch the active list. */
static void activate_new(struct net *net)
{
    struct net_conn *newest = net->conns;
    for (struct net_conn *conn = newest; conn != net->newest_seen; conn = conn->next)
        net_conn_activate(&net->ctx, conn);
    net->newest_seen = newest;
}

/* The checks are spread over their period, so that no pass makes many system calls. */
static void check_idle_sockets(struct net *net)
{
    uint64_t now_ns = clock_ns(), spacing_ns = IDLE_CHECK_NS / max_u64(net->sockets_count, 1);
    if (now_ns - net->checked_ns < spacing_ns)
        return;
    uint64_t count = min_u64((now_ns - net->checked_ns) / spacing_ns, net->sockets_count);
    net->checked_ns = now_ns;
    while (count--) {
        struct net_sockets *sockets = net->next_checked ? net->next_checked : net->sockets;
        enum peer_state before = sockets->state;
        net_sockets_check(sockets, 0);
        if (sockets->state != before)
            net_activate_peer(&net->ctx, sockets->peer);
        net->next_checked = sockets->next;
    }
}

/* A job can pass the self-test though some of its links fail, as on a rail-only fabric. */
static bool is_abandoned(const struct net *net, const struct net_conn *conn)
{
    return !conn->is_open && net_conn_kind(conn) == SELF_TEST_LINK && !net->is_in_self_test;
}

/* Returns whether anything moved. */
static bool progress_conn(struct net *net, struct net_conn *conn)
{
    struct net_context *ctx = &net->ctx;
    if (!conn->sockets && !give_sockets(net, conn)) {
        job_fail(ctx->job, fail_memory("a link"));
        return false;
    }
    bool moved = net_sockets_are_busy(conn->sockets) && net_sockets_advance(conn->sockets);
    moved |= !conn->is_open && !conn->fails_at_ns && net_conn_set_up(ctx, conn);
    moved |= !STAILQ_EMPTY(&conn->sockets->setup_output) && net_setup_write(conn->sockets);
    if ((!conn->is_open || has_work(conn) || conn->sockets->state == PEER_UNREACHABLE) &&
        net_conn_check_failure(ctx, conn) && !net->is_in_self_test && !is_abandoned(net, conn))
        fault_raise(&ctx->job->fault, conn->status, "%s", conn->error_text);
    return (conn->is_open && has_work(conn) && ctx->transport->net->send(ctx, conn)) || moved;
}

static bool is_at_rest(const struct net_conn *conn)
{
    return conn->sockets && !net_sockets_are_busy(conn->sockets) &&
           (conn->is_finished || STAILQ_EMPTY(&conn->sockets->setup_output)) &&
           (conn->is_open ? !has_work(conn) : conn->is_finished);
}

bool net_progress(struct net *net)
{
    bool moved = net->has_fifo && fifo_drain(net->fifo.host, post_from_fifo, net);
    moved |= take_messages(net);
    activate_new(net);
    check_idle_sockets(net);
    /* Visiting one connection may activate others. */
    struct net_conn *unvisited = net->active;
    net->active = NULL;
    for (struct net_conn *conn; (conn = unvisited);) {
        unvisited = conn->next_active;
        moved |= progress_conn(net, conn);
        conn->is_active = false;
        if (!is_at_rest(conn) && !is_abandoned(net, conn))
            net_conn_activate(&net->ctx, conn);
    }
    return (net->ctx.state && net->ctx.transport->net->receive(&net->ctx)) || moved;
}

static bool is_flushed(struct net_context *ctx, struct net_conn *conn, bool closing)
{
    const struct net_ops *ops = ctx->transport->net;
    /* What was sent last may have been lost to a reset. */
    if (closing && conn->is_open) {
        net_sockets_check(conn->sockets, 0);
        net_conn_check_failure(ctx, conn);
    }
    if (conn->fails_at_ns)
        return conn->is_finished && conn->taken == conn->posted;
    if (conn->taken < conn->due || (conn->in_flight && (closing || !ops->is_offloaded)))
        return false;
    return !closing || !conn->is_open || !ops->has_unsent || !ops->has_unsent(ctx, conn);
}

/* It goes on past the first, so that the links of peers that have left all time out together. */
uint32_t net_find_unflushed(struct net *net, bool closing)
{
    uint32_t peer = NO_PEER;
    for (struct net_conn *conn = closing ? net->conns : net->active; conn;
         conn = closing ? conn->next : conn->next_active) {
        if (!is_abandoned(net, conn) && !is_flushed(&net->ctx, conn, closing)) {
            net_conn_activate(&net->ctx, conn);
            peer = conn->link.peer;
        }
    }
    return peer;
}

chorale_status net_check(const struct net *net)
{
    for (const struct net_conn *conn = net->conns; conn; conn = conn->next)
        if (conn->fails_at_ns)
            return fail(conn->status, "%s", conn->error_text);
    return CHORALE_OK;
}
