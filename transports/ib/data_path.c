/* Posting frames, and polling for their completions. */
#include <errno.h>

#include "transports/ib/ib.h"
#include "transports/ib/recv_queue.h"

#define BATCH_LENGTH 32
#define COMPLETIONS_PER_POLL 32

/* The work requests for one rail. They are posted together, and only the last is signalled. */
struct batch {
    uint32_t count, capacity;
    struct ibv_send_wr requests[BATCH_LENGTH];
    struct ibv_sge sges[BATCH_LENGTH];
};

/* A request's wr_id holds the link's number, and below it the number of requests that its
 * completion covers. */
#define LINK_SHIFT 32

static struct ibv_send_wr *add_request(const struct net_conn *conn, enum ibv_wr_opcode opcode,
                                       struct ibv_sge source, struct batch *batch)
{
    struct ibv_send_wr *request = &batch->requests[batch->count];
    batch->sges[batch->count] = source;
    *request = (struct ibv_send_wr){.wr_id = (uint64_t)conn->link.posted_to << LINK_SHIFT,
                                    .next = request + 1,
                                    .sg_list = &batch->sges[batch->count++],
                                    .num_sge = 1,
                                    .opcode = opcode};
    return request;
}

static void add_bytes(const struct net_conn *conn, const struct frame *frame, uint32_t rail,
                      struct batch *batch)
{
    struct ib_conn *ib_conn = conn->state;
    const char *start = frame_data(frame, conn->link.outbox) + ib_conn->sent_bytes;
    struct ibv_sge source = {
        (uintptr_t)start,
        (uint32_t)min_u64(frame->bytes - ib_conn->sent_bytes, ib_conn->max_message_bytes),
        ib_conn->qps[rail].mr->lkey};
    struct ibv_send_wr *request = add_request(conn, IBV_WR_RDMA_WRITE, source, batch);
    request->wr.rdma.remote_addr = ib_conn->peer.inbox + (uint64_t)(start - conn->link.outbox);
    request->wr.rdma.rkey = ib_conn->peer.keys[rail];
    ib_conn->sent_bytes += source.length;
}

/* L1. Inline data is copied when it is posted, and the frame's queue entry is not reused before
 * then. */
static void add_frame(const struct net_conn *conn, const struct frame *frame, struct batch *batch)
{
    struct ibv_sge source = {(uintptr_t)frame, sizeof *frame, 0};
    add_request(conn, IBV_WR_SEND, source, batch)->send_flags = IBV_SEND_INLINE;
}

static void post_batch(struct net_context *ctx, struct net_conn *conn, uint32_t index,
                       struct batch *batch)
{
    struct rail *rail = &((struct ib *)ctx->state)->rails[index];
    struct rail_qp *rail_qp = &((struct ib_conn *)conn->state)->qps[index];
    struct ibv_send_wr *last = &batch->requests[batch->count - 1], *bad_request;
    last->next = NULL;
    last->send_flags |= IBV_SEND_SIGNALED;
    last->wr_id |= batch->count;
    if ((errno = ibv_post_send(rail_qp->qp, batch->requests, &bad_request))) {
        net_conn_break(ctx, conn, fail(CHORALE_ERR_PEER, "posting on %s: %m", rail->port.name));
        return;
    }
    rail->in_flight += batch->count;
    rail_qp->in_flight += batch->count;
    conn->in_flight += batch->count;
}

bool ib_send(struct net_context *ctx, struct net_conn *conn)
{
    const struct ib *ib = ctx->state;
    struct ib_conn *ib_conn = conn->state;
    struct batch batches[MAX_RAILS];
    for (uint32_t i = 0; i < MAX_RAILS; i++) {
        uint32_t capacity = (uint32_t)min_u64(SEND_QUEUE_LENGTH - ib_conn->qps[i].in_flight,
                                              ib->rails[i].capacity - ib->rails[i].in_flight);
        batches[i].count = 0;
        batches[i].capacity = (uint32_t)min_u64(capacity, BATCH_LENGTH);
    }
    for (const struct frame *frame; conn->taken < conn->due && (frame = net_conn_peek(conn, 0));) {
        uint32_t rail = frame->bytes ? ib_conn->next_rail : 0;
        if (batches[rail].count == batches[rail].capacity)
            break;
        if (ib_conn->sent_bytes < frame->bytes) {
            add_bytes(conn, frame, rail, &batches[rail]);
            continue;
        }
        add_frame(conn, frame, &batches[rail]);
        ib_conn->next_rail = (ib_conn->next_rail + (frame->bytes != 0)) % ib_conn->rail_count;
        ib_conn->sent_bytes = 0;
        conn->taken++;
    }
    bool moved = false;
    for (uint32_t i = 0; i < MAX_RAILS; i++) {
        moved |= batches[i].count;
        if (batches[i].count)
            post_batch(ctx, conn, i, &batches[i]);
    }
    return moved;
}

static bool poll_sends(struct net_context *ctx, uint32_t index)
{
    struct rail *rail = &((struct ib *)ctx->state)->rails[index];
    struct ibv_wc completions[COMPLETIONS_PER_POLL];
    int count = ibv_poll_cq(rail->send_cq, COMPLETIONS_PER_POLL, completions);
    if (count < 0)
        net_break_all(ctx, fail(CHORALE_ERR_SYSTEM, "%s has failed", rail->port.name));
    for (int i = 0; i < count; i++) {
        struct net_conn *conn = ctx->conns[completions[i].wr_id >> LINK_SHIFT];
        uint32_t requests = (uint32_t)completions[i].wr_id;
        rail->in_flight -= requests;
        ((struct ib_conn *)conn->state)->qps[index].in_flight -= requests;
        conn->in_flight -= requests;
        if (completions[i].status != IBV_WC_SUCCESS)
            net_conn_break(ctx, conn,
                           fail(CHORALE_ERR_PEER, "%s on %s (vendor code %#x)",
                                verbs.ibv_wc_status_str(completions[i].status), rail->port.name,
                                completions[i].vendor_err));
    }
    return count > 0;
}

bool ib_receive(struct net_context *ctx)
{
    struct ib *ib = ctx->state;
    bool moved = false;
    for (uint32_t i = 0; i < ib->rail_count; i++) {
        if (ib->rails[i].in_flight)
            moved |= poll_sends(ctx, i);
        moved |= recv_queue_poll(ctx, &ib->rails[i], i);
    }
    return moved;
}
