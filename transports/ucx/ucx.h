/* The ucx transport, for any network that UCX drives.
 *
 * A frame's bytes are put, and the endpoint is flushed. When the flush completes, the frame follows
 * as an active message. A fence would save that round trip, but with several UCX lanes it blocks,
 * and no abort could end it. A small frame carries its bytes in the active message instead.
 *
 * Over sockets all frames do that, and UCX is made to copy their bytes. There UCX aborts the
 * process if the peer dies during a put, which it only emulates, or during a zero-copy send. */
#ifndef TRANSPORTS_UCX_UCX_H
#define TRANSPORTS_UCX_UCX_H

#include <chorale/device/detail/lane.h>
#include <sys/queue.h>

#include "transports/core/net_conn.h"
#include "transports/ucx/ucp.h"

#define RING_OPS 64
#define FRAME_AM_ID 0

struct ucx {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_datatype_t copied_type;
    ucp_address_t *address;
    size_t address_bytes;
    SLIST_HEAD(, ucx_conn) closing; /* detached, and freed with the worker */
    bool is_in_wireup;              /* one of those is still in UCX's handshake */
    struct ucx *next;               /* keeps abandoned workers reachable */
};

/* An active message's header. If a frame ends in a zero-copy range, `head` holds the bytes before
 * it. */
struct am_header {
    struct frame frame;
    char head[sizeof(struct chorale_signature) + 8];
};

struct send_op {
    struct am_header am;
    struct iovec payload;
    enum { OP_WRITING, OP_SIGNALLING, OP_DONE } stage;
    ucs_status_ptr_t request; /* NULL once the stage is over */
};

struct ucx_conn {
    const struct net_context *ctx;
    ucp_mem_h memory;
    ucp_ep_h endpoint; /* all links to one peer share that of the first */
    bool owns_endpoint;
    ucp_rkey_h key;
    uint64_t peer_inbox;
    bool is_on_sockets;
    uint64_t started, ended, flushed; /* counts of ops */
    struct send_op ops[RING_OPS];
    ucs_status_ptr_t first_flush, closure;
    SLIST_ENTRY(ucx_conn) in_closing;
};

/* The active-message handler. `context` is the net_context. */
ucs_status_t ucx_handle_frame(void *context, const void *header, size_t header_bytes, void *data,
                              size_t bytes, const ucp_am_recv_param_t *params);

bool ucx_send(struct net_context *ctx, struct net_conn *conn);
bool ucx_receive(struct net_context *ctx);
bool ucx_has_unsent(struct net_context *ctx, struct net_conn *conn);

#endif
