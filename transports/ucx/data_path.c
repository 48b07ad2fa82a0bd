/* Sending and receiving frames. */
#include <string.h>

#include "transports/ucx/ucx.h"

#define MOST_BYTES_ALONG (8 * KIB)

/* Puts a frame's bytes where they belong, from `done` on. */
static void place_bytes(const struct net_conn *net_conn, const struct frame *frame, size_t done,
                        const char *source)
{
    for (struct iovec place; done < frame->bytes; done += place.iov_len, source += place.iov_len) {
        place = net_conn_locate(net_conn, frame, net_conn->link.inbox, done);
        if (place.iov_base != source)
            memcpy(place.iov_base, source, place.iov_len);
    }
}

ucs_status_t ucx_take_frame(void *context, const void *header, size_t header_bytes, void *data,
                            size_t bytes, const ucp_am_recv_param_t *facts)
{
    (void)facts;
    struct label label;
    const struct frame *frame = &label.frame;
    size_t head_bytes = header_bytes - sizeof *frame;
    if (head_bytes > sizeof label.head)
        return UCS_OK;
    memcpy(&label, header, header_bytes);
    struct net_conn *net_conn = net_context_admit(context, frame);
    if (!net_conn || head_bytes + bytes != (bytes ? frame->bytes : 0))
        return UCS_OK;
    char *in_box = frame_data(frame, net_conn->link.inbox);
    memcpy(in_box, label.head, head_bytes);
    place_bytes(net_conn, frame, head_bytes, bytes ? data : in_box);
    net_conn_end_zero_copy(net_conn, frame, net_conn->link.inbox);
    /* UCP promises no order, so a credit may have been overtaken. */
    uint64_t before = *(uint64_t *)(net_conn->link.inbox + frame->offset);
    if (frame->bytes || (int64_t)(frame->value - before) > 0)
        net_conn_publish(net_conn, frame);
    return UCS_OK;
}

static void signal_parcel(const struct net_conn *net_conn, struct parcel *parcel, size_t head_bytes,
                          struct iovec along)
{
    const struct channel *channel = net_conn->state;
    ucp_request_param_t eagerly = {.op_attr_mask =
                                       UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                   .flags = UCP_AM_SEND_FLAG_EAGER,
                                   .datatype = ((struct ucx *)channel->net_context->state)->copied,
                                   .memory_type = UCS_MEMORY_TYPE_HOST};
    bool copies = channel->is_on_sockets && along.iov_len;
    eagerly.op_attr_mask |= copies ? UCP_OP_ATTR_FIELD_DATATYPE : 0;
    parcel->along = along;
    parcel->stage = PARCEL_SIGNALLING;
    parcel->request = ucp.ucp_am_send_nbx(
        channel->endpoint, FRAME_MESSAGE, &parcel->label, sizeof(struct frame) + head_bytes,
        copies ? &parcel->along : along.iov_base, copies ? 1 : along.iov_len, &eagerly);
}

static void write_parcel(const struct net_conn *net_conn, struct parcel *parcel)
{
    static const ucp_request_param_t from_host = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                                  .memory_type = UCS_MEMORY_TYPE_HOST};
    const struct channel *channel = net_conn->state;
    char *data = frame_data(&parcel->label.frame, net_conn->link.outbox);
    parcel->stage = PARCEL_WRITING;
    parcel->request = ucp.ucp_put_nbx(
        channel->endpoint, data, parcel->label.frame.bytes,
        channel->peer_inbox + (uint64_t)(data - net_conn->link.outbox), channel->key, &from_host);
    if (UCS_PTR_IS_ERR(parcel->request))
        return;
    ucp_let_go(parcel->request); /* the flush speaks for it */
    parcel->request = ucp.ucp_ep_flush_nbx(channel->endpoint, &(ucp_request_param_t){0});
}

static void start_parcel(struct net_conn *net_conn, const struct frame *frame,
                         struct parcel *parcel)
{
    char *in_box = frame_data(frame, net_conn->link.outbox);
    struct iovec rest = net_conn_locate(net_conn, frame, net_conn->link.outbox, 0);
    size_t head_bytes = rest.iov_len < frame->bytes ? rest.iov_len : 0;
    if (head_bytes)
        rest = net_conn_locate(net_conn, frame, net_conn->link.outbox, head_bytes);
    net_conn_end_zero_copy(net_conn, frame, net_conn->link.outbox);
    parcel->label.frame = *frame;
    if (frame->bytes <= MOST_BYTES_ALONG || ((struct channel *)net_conn->state)->is_on_sockets) {
        memcpy(parcel->label.head, in_box, head_bytes);
        signal_parcel(net_conn, parcel, head_bytes, rest);
        return;
    }
    if (head_bytes) /* only the boxes are registered */
        memcpy(in_box + head_bytes, rest.iov_base, rest.iov_len);
    write_parcel(net_conn, parcel);
}

/* Returns whether it has reached another stage. */
static bool advance_parcel(const struct net_context *net_context, struct net_conn *net_conn,
                           struct parcel *parcel)
{
    for (bool moved = false;; moved = true) {
        ucs_status_t result =
            parcel->stage == PARCEL_GONE ? UCS_INPROGRESS : ucp_poll(&parcel->request);
        if (result == UCS_INPROGRESS)
            return moved;
        if (result != UCS_OK)
            net_conn_break(net_context, net_conn, ucp_check(result, "sending"));
        if (result == UCS_OK && parcel->stage == PARCEL_WRITING)
            signal_parcel(net_conn, parcel, 0, (struct iovec){0});
        else
            parcel->stage = PARCEL_GONE;
    }
}

bool ucx_send(struct net_context *net_context, struct net_conn *net_conn)
{
    struct channel *channel = net_conn->state;
    bool moved = false;
    for (uint64_t i = channel->ended; i < channel->started; i++)
        moved |= advance_parcel(net_context, net_conn, &channel->parcels[i % WINDOW]);
    for (const struct frame *frame;
         channel->started - channel->ended < WINDOW && (frame = net_conn_peek(net_conn, 0));
         net_conn->taken++) {
        struct parcel *parcel = &channel->parcels[channel->started++ % WINDOW];
        start_parcel(net_conn, frame, parcel);
        advance_parcel(net_context, net_conn, parcel);
        moved = true;
    }
    while (channel->ended < channel->started &&
           channel->parcels[channel->ended % WINDOW].stage == PARCEL_GONE)
        channel->ended++;
    /* UCX's handshake counts, so that start-up and goodbyes see it out. */
    net_conn->in_flight = (uint32_t)(channel->started - channel->ended) +
                          (ucp_poll(&channel->first_flush) == UCS_INPROGRESS);
    return moved;
}

bool ucx_receive(struct net_context *net_context)
{
    struct ucx *ucx = net_context->state;
    return ucp.ucp_worker_progress(ucx->worker) != 0;
}

/* A message is over once UCX has copied it, which is before the peer has it. */
bool ucx_holds_back(struct net_context *net_context, struct net_conn *net_conn)
{
    (void)net_context;
    struct channel *channel = net_conn->state;
    if (channel->flushed == channel->started)
        return false;
    channel->parcels[channel->started++ % WINDOW] = (struct parcel){
        .stage = PARCEL_SIGNALLING,
        .request = ucp.ucp_ep_flush_nbx(channel->endpoint, &(ucp_request_param_t){0})};
    channel->flushed = channel->started;
    net_conn->in_flight++;
    return true;
}
