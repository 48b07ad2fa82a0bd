/* The tcp transport, which sends on the sockets that a network has to each peer. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "bootstrap/socket/socket.h"
#include "transports/tcp/state.h"

#define DEFAULT_STREAMS 4
#define MIN_STRIPED_BOX_BYTES MIB

/* A rank with more busy peers than this has enough flows anyway. */
#define MAX_STRIPED_PEERS 16

static chorale_status create_state(struct net_context *ctx)
{
    struct tcp *tcp = calloc(1, sizeof *tcp);
    if (!tcp)
        return fail_memory("the tcp transport");
    fd_fill_standard();
    tcp->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (tcp->epoll_fd < 0) {
        chorale_status status = fail_errno("creating an epoll descriptor");
        free(tcp);
        return status;
    }
    ctx->state = tcp;
    return CHORALE_OK;
}

static void tcp_close(struct net_context *ctx)
{
    fd_close(&((struct tcp *)ctx->state)->epoll_fd);
    free(ctx->state);
}

static chorale_status prepare(struct net_context *ctx, struct net_sockets *sockets)
{
    if (!sockets->transport_state &&
        !(sockets->transport_state = calloc(1, sizeof(struct tcp_peer))))
        return fail_memory("a link");
    return ctx->state ? CHORALE_OK : create_state(ctx);
}

/* Further streams leave half of the descriptor limit to those that are essential. */
static uint32_t offer_streams(const struct net_context *ctx, const struct net_sockets *sockets)
{
    const struct job *job = ctx->job;
    struct tcp *tcp = ctx->state;
    bool is_on_this_host =
        job->ranks[sockets->peer].listen_address.host == job->ranks[job->rank].listen_address.host;
    uint64_t streams = setting_or(job->settings.tcp_streams, is_on_this_host ? 1 : DEFAULT_STREAMS);
    fd_fill_standard();
    int lowest_free = fcntl(sockets->out_fds[0], F_DUPFD_CLOEXEC, 0);
    uint64_t fds = (uint32_t)lowest_free + 2 * streams * (tcp->striped_peers + 1);
    fd_close(&lowest_free);
    if (tcp->striped_peers == MAX_STRIPED_PEERS || fds > (uint64_t)sysconf(_SC_OPEN_MAX) / 2)
        return 1;
    tcp->striped_peers++;
    return (uint32_t)streams;
}

/* The conn_info is the number of streams that this end offers for large pieces. */
static chorale_status tcp_attach(struct net_context *ctx, struct net_conn *conn,
                                 struct conn_info *own)
{
    chorale_status status = prepare(ctx, conn->sockets);
    if (status != CHORALE_OK)
        return status;
    struct tcp_peer *peer = conn->sockets->transport_state;
    if (!peer->offered_streams && conn->box_bytes >= MIN_STRIPED_BOX_BYTES)
        peer->offered_streams = offer_streams(ctx, conn->sockets);
    memcpy(own->data, &peer->offered_streams, own->bytes = sizeof peer->offered_streams);
    return CHORALE_OK;
}

static chorale_status tcp_join(struct net_context *ctx, struct net_conn *conn,
                               const struct conn_info *remote)
{
    (void)ctx;
    const struct tcp_peer *peer = conn->sockets->transport_state;
    uint32_t streams;
    memcpy(&streams, remote->data, sizeof streams);
    streams = (uint32_t)min_u64(streams, peer->offered_streams);
    if (streams > 1)
        conn->sockets->wanted_count = 1 + streams;
    return CHORALE_OK;
}

static chorale_status tcp_watch_input(struct net_context *ctx, struct net_sockets *sockets,
                                      uint32_t stream)
{
    chorale_status status = prepare(ctx, sockets);
    if (status != CHORALE_OK)
        return status;
    struct input *input = &((struct tcp_peer *)sockets->transport_state)->inputs[stream];
    *input = (struct input){.sockets = sockets, .index = stream};
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = input};
    return epoll_ctl(((struct tcp *)ctx->state)->epoll_fd, EPOLL_CTL_ADD, sockets->in_fds[stream],
                     &event) == 0
               ? CHORALE_OK
               : fail_errno("watching a socket");
}

static bool tcp_has_unsent(struct net_context *ctx, struct net_conn *conn)
{
    (void)ctx;
    for (uint32_t i = 0; i < conn->sockets->out_count; i++)
        if (socket_unsent_bytes(conn->sockets->out_fds[i]))
            return true;
    return false;
}

static const struct net_ops tcp_ops = {.has_zero_copy = true,
                                       .attach = tcp_attach,
                                       .join = tcp_join,
                                       .watch_input = tcp_watch_input,
                                       .send = tcp_send,
                                       .receive = tcp_receive,
                                       .has_unsent = tcp_has_unsent,
                                       .close = tcp_close};

const struct transport tcp_transport = {
    .name = "tcp", .cost = socket_cost, .serves_cpu = true, .serves_gpu = true, .net = &tcp_ops};
