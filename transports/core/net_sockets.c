#include "transports/core/net_sockets.h"

#include <errno.h>
#include <stdlib.h>

#include "bootstrap/socket/socket.h"
#include "lib/log.h"

/* How long the faster addresses get to answer, before others are tried too. It outlasts the
 * kernel's first repeat of a lost SYN. */
#define PREFERENCE_NS (2 * SECOND)

struct net_sockets *net_sockets_create(const struct job *job, uint32_t peer, enum service service,
                                       uint32_t tag)
{
    struct net_sockets *sockets = malloc(sizeof *sockets);
    if (!sockets)
        return NULL;
    *sockets = (struct net_sockets){.job = job,
                                    .peer = peer,
                                    .hello = job_hello(job, peer, service),
                                    .choice = FASTEST_ADDRESSES,
                                    .probe_fd = -1};
    sockets->hello.tag = tag;
    STAILQ_INIT(&sockets->setup_output);
    for (size_t i = 0; i < MAX_STREAMS; i++)
        sockets->out_fds[i] = sockets->in_fds[i] = -1;
    return sockets;
}

static void stop_connecting(struct net_sockets *sockets)
{
    if (sockets->connect_tries)
        connector_cancel(&sockets->connector);
    sockets->connect_tries = 0;
}

void net_sockets_destroy(struct net_sockets *sockets)
{
    stop_connecting(sockets);
    fd_close(&sockets->probe_fd);
    fds_close(sockets->out_fds, MAX_STREAMS);
    fds_close(sockets->in_fds, MAX_STREAMS);
    message_list_free(&sockets->setup_output);
    message_free(sockets->setup_input);
    free(sockets->transport_state);
    free(sockets);
}

/* Further streams take the equally fast addresses in turn. */
static struct listen_address chosen_addresses(const struct net_sockets *sockets)
{
    const struct listen_address *all = &sockets->job->ranks[sockets->peer].listen_address;
    if (sockets->choice == ALL_ADDRESSES)
        return *all;
    return listen_address_fastest(all, sockets->choice == ONE_FASTEST_ADDRESS
                                           ? sockets->job->rank + sockets->out_count
                                           : EVERY_ENDPOINT);
}

static bool has_more_addresses(const struct net_sockets *sockets)
{
    return sockets->choice != ALL_ADDRESSES &&
           chosen_addresses(sockets).endpoint_count !=
               sockets->job->ranks[sockets->peer].listen_address.endpoint_count;
}

static void start_connect(struct net_sockets *sockets)
{
    struct hello hello = sockets->hello;
    hello.tag += sockets->state == PEER_PROBED ? PROBE_STREAM : sockets->out_count;
    struct listen_address addresses = chosen_addresses(sockets);
    connector_start(&addresses, &hello, &sockets->connector);
    sockets->connect_tries++;
    sockets->connect_ns = clock_ns();
}

/* Starts over with more addresses if those chosen fail or are silent. A peer that is only slow to
 * shake hands keeps its faster address. */
static enum connect_state advance_connect(struct net_sockets *sockets, int *fd)
{
    if (!sockets->connect_tries)
        start_connect(sockets);
    enum connect_state state = connector_advance(&sockets->connector, fd);
    if (state == CONNECT_FAILED &&
        connect_is_worth_retrying(sockets->connector.error, sockets->connect_tries)) {
        start_connect(sockets);
        return CONNECT_PENDING;
    }
    bool is_silent = state == CONNECT_PENDING && !connector_has_answer(&sockets->connector) &&
                     clock_ns() - sockets->connect_ns > PREFERENCE_NS;
    bool widens = (state == CONNECT_FAILED || is_silent) && has_more_addresses(sockets);
    sockets->choice += widens;
    if (widens || state != CONNECT_PENDING)
        stop_connecting(sockets);
    return widens ? CONNECT_PENDING : state;
}

static void warn_if_slower(const struct net_sockets *sockets)
{
    static atomic_bool has_warned;
    const struct job *job = sockets->job;
    const struct listen_address *all = &job->ranks[sockets->peer].listen_address;
    struct listen_address fastest = listen_address_fastest(all, EVERY_ENDPOINT);
    if (sockets->choice != ALL_ADDRESSES || job->topology.nodes.local_rank_of[job->rank] ||
        atomic_exchange(&has_warned, true))
        return;
    char where[256];
    listen_address_describe(&fastest, where, sizeof where);
    log_line(LOG_WARN,
             "%s: the fastest interfaces of %s, at %s, do not answer, so tcp uses a slower one; "
             "CHORALE_IFNAME picks the interfaces",
             job->fault.label, job_name(job, sockets->peer).text, where);
}

/* Only the first stream is essential. */
static bool add_stream(struct net_sockets *sockets)
{
    int *fd = &sockets->out_fds[sockets->out_count];
    enum connect_state state = advance_connect(sockets, fd);
    if (state == CONNECT_FAILED && sockets->out_count) {
        sockets->wanted_count = sockets->out_count;
    } else if (state == CONNECT_FAILED) {
        sockets->connect_error = sockets->connector.error;
        sockets->state = sockets->connect_error == ECONNREFUSED ? PEER_LEFT : PEER_UNREACHABLE;
    }
    if (state != CONNECT_DONE)
        return false;
    /* A stopped peer would run out a timeout here, so only incoming sockets detect a dead
     * network. */
    socket_set_peer_timeout(*fd, NEVER);
    if (!sockets->out_count++) {
        sockets->first_choice = sockets->choice;
        if (sockets->carries_data)
            warn_if_slower(sockets);
    }
    sockets->choice = sockets->first_choice == ALL_ADDRESSES ? ALL_ADDRESSES : ONE_FASTEST_ADDRESS;
    return true;
}

static void advance_probe(struct net_sockets *sockets)
{
    enum connect_state state =
        sockets->probe_fd < 0 ? advance_connect(sockets, &sockets->probe_fd) : CONNECT_DONE;
    if (state == CONNECT_DONE && socket_receive(sockets->probe_fd, &(char){0}, 1, 0))
        sockets->state = PEER_UNREACHABLE;
    else if (state == CONNECT_FAILED || (state == CONNECT_DONE && errno != ETIMEDOUT))
        sockets->state = PEER_LEFT;
    if (sockets->state != PEER_PROBED)
        fd_close(&sockets->probe_fd);
}

bool net_sockets_advance(struct net_sockets *sockets)
{
    if (sockets->state != PEER_PROBED)
        return net_sockets_are_busy(sockets) && add_stream(sockets);
    advance_probe(sockets);
    return false;
}

/* A peer that leaves ends its outgoing sockets cleanly. Any other error needs no probe, which could
 * arrive after the peer has left normally. */
void net_sockets_note_input_end(struct net_sockets *sockets, int error)
{
    if (error && error != EPIPE && sockets->state != PEER_UNREACHABLE) {
        sockets->state = PEER_UNREACHABLE;
        sockets->input_error = error;
    } else if (sockets->state == PEER_LINKED && sockets->out_count) {
        stop_connecting(sockets);
        sockets->choice = ALL_ADDRESSES;
        sockets->state = PEER_PROBED;
    }
}

void net_sockets_check(struct net_sockets *sockets, uint64_t interval_ns)
{
    uint64_t now_ns = clock_ns();
    if (sockets->state != PEER_LINKED || now_ns - sockets->checked_ns < interval_ns)
        return;
    sockets->checked_ns = now_ns;
    struct pollfd polls[2 * MAX_STREAMS];
    for (size_t i = 0; i < MAX_STREAMS; i++) {
        polls[i] = (struct pollfd){sockets->in_fds[i], POLLRDHUP, 0};
        polls[MAX_STREAMS + i] = (struct pollfd){sockets->out_fds[i], POLLRDHUP, 0};
    }
    if (!socket_poll(polls, LENGTH(polls), 0))
        return;
    int error = 0;
    for (size_t i = 0; i < MAX_STREAMS && !error; i++)
        if (polls[i].revents)
            getsockopt(polls[i].fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    net_sockets_note_input_end(sockets, error);
}

chorale_status net_fail_socket(int error)
{
    return fail(CHORALE_ERR_PEER, "%s", socket_describe_error(error).text);
}

chorale_status net_sockets_fail(const struct net_sockets *sockets)
{
    if (sockets->input_error)
        return net_fail_socket(sockets->input_error);
    if (sockets->connect_error)
        return job_fail_to_connect(sockets->job, sockets->peer, sockets->connect_error);
    return fail(CHORALE_ERR_PEER, sockets->state == PEER_UNREACHABLE
                                      ? "the connection was reset, and both ranks are still running"
                                      : "the connection has ended");
}
