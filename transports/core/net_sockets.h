/* The TCP sockets between a rank and one peer, which all their links on a network share. Each rank
 * connects to the other's listener, and writes only to its outgoing sockets. So nothing is unread
 * there at close, which would make the kernel discard undelivered data.
 *
 * One pair always exists, and shows whether the peer is still there. A transport may send on it,
 * and ask for more streams. When any socket ends, the peer may have left, or the connection may
 * have been reset. The two cases look alike, so the rank connects to the peer again, as a probe.
 * The peer's network replies with one byte until it starts to close. A reply means that the
 * connection is lost, and a refusal or a hang-up that the peer has left. A stopped peer gives
 * neither. */
#ifndef TRANSPORTS_CORE_NET_SOCKETS_H
#define TRANSPORTS_CORE_NET_SOCKETS_H

#include "bootstrap/control/frame.h"
#include "bootstrap/job/job.h"
#include "bootstrap/socket/connect.h"
#include "transports/core/net_frame.h"

/* A hello's tag is the network's, plus the stream's index or this for a probe. */
#define MAX_STREAMS (1 + MAX_TCP_STREAMS)
#define PROBE_STREAM MAX_STREAMS

enum peer_state { PEER_LINKED, PEER_PROBED, PEER_LEFT, PEER_UNREACHABLE };

/* Which of the peer's addresses a connection tries. */
enum address_choice { ONE_FASTEST_ADDRESS, FASTEST_ADDRESSES, ALL_ADDRESSES };

struct net_sockets {
    const struct job *job;
    uint32_t peer;
    struct hello hello;
    enum peer_state state;
    int out_fds[MAX_STREAMS], in_fds[MAX_STREAMS]; /* -1 until connected */
    uint32_t out_count;

    /* The transport may set this group. Its state is from malloc, and is freed with the sockets. */
    uint32_t wanted_count;
    bool carries_data, is_in_frame; /* on the first socket */
    void *transport_state;

    /* See net_setup.h. */
    struct message_list setup_output;
    struct message *setup_input;
    struct frame setup_header;
    size_t setup_written, setup_read;

    struct connector connector;
    uint32_t connect_tries; /* 0 unless the connector is at work */
    uint64_t connect_ns;
    enum address_choice choice, first_choice;
    int probe_fd;
    int connect_error, input_error; /* why the peer is unreachable, if there is an errno */
    uint64_t checked_ns;
    struct net_sockets *next;
};

/* NULL without memory. */
struct net_sockets *net_sockets_create(const struct job *job, uint32_t peer, enum service service,
                                       uint32_t tag);
void net_sockets_destroy(struct net_sockets *sockets);

/* Whether net_sockets_advance() has a connection or a probe to go on with. */
static inline bool net_sockets_are_busy(const struct net_sockets *sockets)
{
    return sockets->state == PEER_PROBED ||
           (sockets->state == PEER_LINKED && sockets->out_count < sockets->wanted_count);
}

/* Returns whether a connection has been made. */
bool net_sockets_advance(struct net_sockets *sockets);

/* Starts a probe if a socket has ended. It looks at most once in `interval_ns`. */
void net_sockets_check(struct net_sockets *sockets, uint64_t interval_ns);

/* Reports that reading a socket has failed with this errno, or with 0 at end of file. */
void net_sockets_note_input_end(struct net_sockets *sockets, int error);

/* Fails with the reason why the peer is no longer linked. */
chorale_status net_sockets_fail(const struct net_sockets *sockets);

/* Turns the errno of one of these sockets into a failure. */
chorale_status net_fail_socket(int error);

#endif
