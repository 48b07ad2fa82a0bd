/* Sending and receiving frames. */
#include <string.h>

#include "transports/ucx/ucx.h"

#define MAX_EAGER_BYTES (8 * KIB)

/* Copies a frame's bytes to their destination, from `done` on. */
static void store_bytes(const struct net_conn *conn, const struct frame *frame, size_t done,
                        const char *source)
{
    for (struct iovec target; done < frame->bytes;
         done += target.iov_len, source += target.iov_len) {
        target = net_conn_locate(conn, frame, conn->link.inbox, done);
        if (target.iov_base != source)
            memcpy(target.iov_base, source, target.iov_len);
    }
}

ucs_status_t ucx_handle_frame(void *context, const void *header, size_t header_bytes, void *data,
                              size_t bytes, const ucp_am_recv_param_t *params)
{
    (void)params;
    struct am_header am;
    const struct frame *frame = &am.frame;
    size_t head_bytes = header_bytes - sizeof *frame;
    if (head_bytes > sizeof am.head)
        return UCS_OK;
    memcpy(&am, header, header_bytes);
    struct net_conn *conn = net_accept_frame(context, frame);
    if (!conn || head_bytes + bytes != (bytes ? frame->bytes : 0))
        return UCS_OK;
    char *box_data = frame_data(frame, conn->link.inbox);
    memcpy(box_data, am.head, head_bytes);
    store_bytes(conn, frame, head_bytes, bytes ? data : box_data);
    net_conn_end_zero_copy(conn, frame, conn->link.inbox);
    net_conn_publish_unordered(conn, frame); /* UCP promises no order */
    return UCS_OK;
}

static void send_frame(const struct net_conn *conn, struct send_op *op, size_t head_bytes,
                       struct iovec payload)
{
    const struct ucx_conn *ucx_conn = conn->state;
    ucp_request_param_t params = {.op_attr_mask =
                                      UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                  .flags = UCP_AM_SEND_FLAG_EAGER,
                                  .datatype = ((struct ucx *)ucx_conn->ctx->state)->copied_type,
                                  .memory_type = UCS_MEMORY_TYPE_HOST};
    bool copies = ucx_conn->is_on_sockets && payload.iov_len;
    params.op_attr_mask |= copies ? UCP_OP_ATTR_FIELD_DATATYPE : 0;
    op->payload = payload;
    op->stage = OP_SIGNALLING;
    op->request = ucp.ucp_am_send_nbx(
        ucx_conn->endpoint, FRAME_AM_ID, &op->am, sizeof(struct frame) + head_bytes,
        copies ? &op->payload : payload.iov_base, copies ? 1 : payload.iov_len, &params);
}

static void put_bytes(const struct net_conn *conn, struct send_op *op)
{
    static const ucp_request_param_t from_host = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                                  .memory_type = UCS_MEMORY_TYPE_HOST};
    const struct ucx_conn *ucx_conn = conn->state;
    char *data = frame_data(&op->am.frame, conn->link.outbox);
    op->stage = OP_WRITING;
    op->request = ucp.ucp_put_nbx(ucx_conn->endpoint, data, op->am.frame.bytes,
                                  ucx_conn->peer_inbox + (uint64_t)(data - conn->link.outbox),
                                  ucx_conn->key, &from_host);
    if (UCS_PTR_IS_ERR(op->request))
        return;
    ucp_release_request(op->request); /* the flush reports its completion */
    op->request = ucp.ucp_ep_flush_nbx(ucx_conn->endpoint, &(ucp_request_param_t){0});
}

static void start_op(struct net_conn *conn, const struct frame *frame, struct send_op *op)
{
    char *box_data = frame_data(frame, conn->link.outbox);
    struct iovec rest = net_conn_locate(conn, frame, conn->link.outbox, 0);
    /* The bytes before a zero-copy range travel in the active message's header. */
    size_t head_bytes = rest.iov_len < frame->bytes ? rest.iov_len : 0;
    if (head_bytes)
        rest = net_conn_locate(conn, frame, conn->link.outbox, head_bytes);
    net_conn_end_zero_copy(conn, frame, conn->link.outbox);
    op->am.frame = *frame;
    if (frame->bytes <= MAX_EAGER_BYTES || ((struct ucx_conn *)conn->state)->is_on_sockets) {
        memcpy(op->am.head, box_data, head_bytes);
        send_frame(conn, op, head_bytes, rest);
        return;
    }
    if (head_bytes) /* only the outbox is registered with UCX */
        memcpy(box_data + head_bytes, rest.iov_base, rest.iov_len);
    put_bytes(conn, op);
}

/* Returns whether the operation has reached another stage. */
static bool advance_op(const struct net_context *ctx, struct net_conn *conn, struct send_op *op)
{
    for (bool moved = false;; moved = true) {
        ucs_status_t result = op->stage == OP_DONE ? UCS_INPROGRESS : ucp_poll(&op->request);
        if (result == UCS_INPROGRESS)
            return moved;
        if (result != UCS_OK)
            net_conn_break(ctx, conn, ucp_check(result, "sending"));
        if (result == UCS_OK && op->stage == OP_WRITING)
            send_frame(conn, op, 0, (struct iovec){0});
        else
            op->stage = OP_DONE;
    }
}

bool ucx_send(struct net_context *ctx, struct net_conn *conn)
{
    struct ucx_conn *ucx_conn = conn->state;
    bool moved = false;
    for (uint64_t i = ucx_conn->ended; i < ucx_conn->started; i++)
        moved |= advance_op(ctx, conn, &ucx_conn->ops[i % RING_OPS]);
    for (const struct frame *frame;
         ucx_conn->started - ucx_conn->ended < RING_OPS && (frame = net_conn_peek(conn, 0));
         conn->taken++) {
        struct send_op *op = &ucx_conn->ops[ucx_conn->started++ % RING_OPS];
        start_op(conn, frame, op);
        advance_op(ctx, conn, op);
        moved = true;
    }
    while (ucx_conn->ended < ucx_conn->started &&
           ucx_conn->ops[ucx_conn->ended % RING_OPS].stage == OP_DONE)
        ucx_conn->ended++;
    /* UCX's handshake counts as in flight, so that start-up and shutdown wait for it. */
    conn->in_flight = (uint32_t)(ucx_conn->started - ucx_conn->ended) +
                      (ucp_poll(&ucx_conn->first_flush) == UCS_INPROGRESS);
    return moved;
}

bool ucx_receive(struct net_context *ctx)
{
    struct ucx *ucx = ctx->state;
    return ucp.ucp_worker_progress(ucx->worker) != 0;
}

/* A send completes once UCX has copied it, which is before the peer has it. So this starts a flush
 * if anything has been sent since the last. */
bool ucx_has_unsent(struct net_context *ctx, struct net_conn *conn)
{
    (void)ctx;
    struct ucx_conn *ucx_conn = conn->state;
    if (ucx_conn->flushed == ucx_conn->started)
        return false;
    ucx_conn->ops[ucx_conn->started++ % RING_OPS] = (struct send_op){
        .stage = OP_SIGNALLING,
        .request = ucp.ucp_ep_flush_nbx(ucx_conn->endpoint, &(ucp_request_param_t){0})};
    ucx_conn->flushed = ucx_conn->started;
    conn->in_flight++;
    return true;
}
