/* A wire is one end of a posted link: two boxes, and a queue of frames to carry from this rank's
 * outbox to the same place in the peer's inbox.
 *
 * A frame's bytes arrive before its semaphore is set. Frames without bytes, which are credits, keep
 * their order; others may overtake each other, so that a transport can stripe them.
 *
 * Each end sets itself up, and never waits for the other:
 *
 *   W1 Attach to the transport, dial the peer's control thread, and send a greeting.
 *   W2 A rank that is dialled makes its end if it has none, so it needs no call of its own.
 *   W3 Hear the peer's greeting on the socket that it has dialled, join, and answer with one byte.
 *
 * An end is open once it has done W3 and has had the answer. The sockets then stay, and a
 * transport may send on the one that it has dialled. When either ends, the peer may have left, or
 * the connection may have been reset. The two look alike, so:
 *
 *   W4 Dial the peer again, with a probe. Its network answers with one byte until it begins to
 * close its wires. An answer means that the link is lost, and a refusal or a hang-up that the peer
 * has left. A stopped peer gives neither, and counts as having left until it answers. */
#ifndef TRANSPORTS_CORE_NET_CONN_H
#define TRANSPORTS_CORE_NET_CONN_H

#include <chorale/device/detail/fifo.h>
#include <sys/uio.h>

#include "bootstrap/socket/connect.h"
#include "transports/core/carrier.h"
#include "transports/core/transport.h"

/* A notice as it travels. Its bytes follow its semaphore, in the boxes. */
struct frame {
    uint64_t offset; /* of the semaphore */
    uint64_t value;
    uint32_t bytes;
    uint32_t from; /* the sender's rank */
};

/* GPU memory of this size starts on a page, as a dma-buf must. */
#define GPU_PAGE_BYTES (2 * MIB)

#define MAX_CONN_INFO_BYTES (16 * KIB)

struct conn_info {
    uint64_t bytes;
    _Alignas(8) char data[MAX_CONN_INFO_BYTES];
};

/* What a posted transport works with. */
struct net_context {
    const struct transport *transport;
    struct job *job;
    const struct device *device;
    const struct carrier_ref *carrier_ref;
    size_t box_bytes;
    enum service service; /* of its wires' hellos */
    bool may_use_gpu_memory;
    _Atomic(struct net_conn *) *conns; /* by rank */

    /* The transport may set the rest. */
    void *state;
    enum memory_kind box_memory; /* MEMORY_HOST to begin with */
    bool boxes_are_in_use;       /* by operations that it could not cancel, so they must stay */
    char route[400];             /* for the log, as in " over mlx5_0:1" */
};

enum net_conn_stage { NET_CONN_NEW, NET_CONN_CONNECTING, NET_CONN_GREETED, NET_CONN_ANSWERED };

enum peer_state { PEER_LINKED, PEER_PROBED, PEER_LEFT, PEER_CUT_OFF };

struct net_conn {
    struct chorale_link link; /* the outbox follows the inbox, in one allocation */
    struct net_conn *next;

    /* The transport's. */
    void *state;
    int dma_buf;        /* of boxes in GPU memory, or -1 */
    uint32_t in_flight; /* operations that it has begun, and must see to the end */

    enum net_conn_stage stage;
    bool has_joined, is_open;
    struct connector connector;
    uint32_t connect_tries;
    int out_fd, in_fd;
    atomic_int offered_fd; /* from the control thread */
    struct conn_info *own, *theirs;
    size_t heard_bytes;

    enum peer_state peer;
    int probe_fd;          /* once `dial` has connected for W4 */
    bool has_received;     /* frames, on in_fd */
    bool is_finished;      /* the peer has left, and nothing is lost */
    uint64_t next_look_ns; /* at the sockets */
    uint64_t fails_at_ns;  /* 0 unless it is broken */
    chorale_status status;
    char trouble[MESSAGE_BYTES];

    uint32_t zero_copy_range_count;
    struct chorale_zero_copy_range zero_copy_ranges[2 * MOST_DEPTH];

    uint64_t posted, due, taken; /* frames. Credits may wait for company, and are then not due */
    size_t queue_length;         /* a power of two */
    struct frame queue[];
};

/* ---- For transports ---- */

/* The frame `ahead` places after the next one to send, or NULL. */
static inline const struct frame *net_conn_peek(const struct net_conn *net_conn, uint64_t ahead)
{
    uint64_t index = net_conn->taken + ahead;
    return index < net_conn->posted ? &net_conn->queue[index & (net_conn->queue_length - 1)] : NULL;
}

static inline char *frame_data(const struct frame *frame, char *box)
{
    return box + frame->offset + sizeof frame->value;
}

/* Where the frame's bytes are from `done` on, as far as they lie together. This follows diversions.
 * Once all have passed, end the diversion. */
struct iovec net_conn_locate(const struct net_conn *net_conn, const struct frame *frame, char *box,
                             size_t done);
void net_conn_end_zero_copy(struct net_conn *net_conn, const struct frame *frame, char *box);

/* The wire that a received frame is for. NULL if it names none, or would overrun its place. */
struct net_conn *net_context_admit(const struct net_context *net_context,
                                   const struct frame *frame);

/* Sets the semaphore of a frame whose bytes have arrived in host memory. */
void net_conn_publish(const struct net_conn *net_conn, const struct frame *frame);

/* Stops sending, for the reason in chorale_last_error(). The job then fails, unless the peer turns
 * out to have left with all that it needed. */
void net_conn_break(const struct net_context *net_context, struct net_conn *net_conn,
                    chorale_status status);

/* Describes the errno of one of its sockets. */
chorale_status net_conn_fail_socket(int error);

/* For when reading in_fd has failed with this errno, or with 0 at its end. */
void net_conn_note_input_end(const struct net_context *net_context, struct net_conn *net_conn,
                             int error);

/* For a failure that is no one peer's. */
void net_context_break(const struct net_context *net_context, chorale_status status);

/* ---- For the network ---- */

/* Of the hellos of its wires. That of a probe is its complement. */
uint32_t net_context_tag(const struct net_context *net_context);

/* Takes the next steps of W1 and W3. Returns whether there were any. */
bool net_conn_set_up(struct net_context *net_context, struct net_conn *net_conn);

/* Looks whether a socket has ended, and takes the next steps of W4. */
void net_conn_look(const struct net_context *net_context, struct net_conn *net_conn);

/* For a wire that has work, or is not open. Returns true if the job must fail with the wire's
 * trouble. */
bool net_conn_watch(const struct net_context *net_context, struct net_conn *net_conn);

void net_conn_close(struct net_context *net_context, struct net_conn *net_conn);

#endif
