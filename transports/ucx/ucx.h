/* Any two ranks, over whatever UCX drives.
 *
 * A frame's bytes are put, and the endpoint is flushed. Once that is over, the frame follows as an
 * active message. A fence would save that round trip, but with several lanes it blocks, and no
 * abort could end it. Small frames take their bytes along, and go at once.
 *
 * Over sockets all frames do, and UCX is made to copy their bytes. It aborts the process there if
 * the peer goes in the middle of a put, which it only emulates, or of a send without a copy. */
#ifndef TRANSPORTS_UCX_UCX_H
#define TRANSPORTS_UCX_UCX_H

#include <chorale/device/detail/lane.h>

#include "transports/core/net_conn.h"
#include "transports/ucx/ucp.h"

#define WINDOW 64
#define FRAME_MESSAGE 0

struct ucx {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_datatype_t copied;
    ucp_address_t *address;
    size_t address_bytes;
    struct channel *closing; /* a list */
    bool is_link_table_up;   /* one of those */
    struct ucx *next;
};

/* An active message's header. If a frame's bytes are diverted, those before that come in it. */
struct label {
    struct frame frame;
    char head[sizeof(struct chorale_signature) + 8];
};

struct parcel {
    struct label label;
    struct iovec along;
    enum { PARCEL_WRITING, PARCEL_SIGNALLING, PARCEL_GONE } stage;
    ucs_status_ptr_t request; /* NULL once the stage is over */
};

struct channel {
    const struct net_context *net_context;
    ucp_mem_h memory;
    ucp_ep_h endpoint;
    ucp_rkey_h key;
    uint64_t peer_inbox;
    bool is_on_sockets;
    uint64_t started, ended, flushed; /* parcels */
    struct parcel parcels[WINDOW];
    ucs_status_ptr_t first_flush, closure;
    struct channel *next;
};

/* The handler of FRAME_MESSAGE, whose context is the fabric. */
ucs_status_t ucx_take_frame(void *context, const void *header, size_t header_bytes, void *data,
                            size_t bytes, const ucp_am_recv_param_t *facts);

bool ucx_send(struct net_context *net_context, struct net_conn *net_conn);
bool ucx_receive(struct net_context *net_context);
bool ucx_holds_back(struct net_context *net_context, struct net_conn *net_conn);

#endif
