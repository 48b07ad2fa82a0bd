/* Posting frames, and hearing how they have fared. */
#include <errno.h>

#include "transports/ib/ib.h"
#include "transports/ib/recv_queue.h"

#define BATCH_LENGTH 32
#define COMPLETIONS_PER_POLL 32

/* The requests for one rail. They are posted together, and only the last asks for a completion. */
struct batch {
    uint32_t count, room;
    struct ibv_send_wr requests[BATCH_LENGTH];
    struct ibv_sge spans[BATCH_LENGTH];
};

/* A request's id has the peer, and how many requests its completion stands for. */
#define PEER_SHIFT 32

static struct ibv_send_wr *add_request(const struct net_conn *net_conn, enum ibv_wr_opcode opcode,
                                       struct ibv_sge source, struct batch *batch)
{
    struct ibv_send_wr *request = &batch->requests[batch->count];
    batch->spans[batch->count] = source;
    *request = (struct ibv_send_wr){.wr_id = (uint64_t)net_conn->link.peer << PEER_SHIFT,
                                    .next = request + 1,
                                    .sg_list = &batch->spans[batch->count++],
                                    .num_sge = 1,
                                    .opcode = opcode};
    return request;
}

static void add_bytes(const struct net_conn *net_conn, const struct frame *frame, uint32_t rail,
                      struct batch *batch)
{
    struct cable *cable = net_conn->state;
    const char *start = frame_data(frame, net_conn->link.outbox) + cable->sent_bytes;
    struct ibv_sge source = {(uintptr_t)start,
                             (uint32_t)min_u64(frame->bytes - cable->sent_bytes, cable->most_bytes),
                             cable->strands[rail].boxes->lkey};
    struct ibv_send_wr *request = add_request(net_conn, IBV_WR_RDMA_WRITE, source, batch);
    request->wr.rdma.remote_addr = cable->peer.inbox + (uint64_t)(start - net_conn->link.outbox);
    request->wr.rdma.rkey = cable->peer.keys[rail];
    cable->sent_bytes += source.length;
}

/* L1. Inline data is copied when it is posted, and nothing enters the wire's queue before that. */
static void add_frame(const struct net_conn *net_conn, const struct frame *frame,
                      struct batch *batch)
{
    struct ibv_sge source = {(uintptr_t)frame, sizeof *frame, 0};
    add_request(net_conn, IBV_WR_SEND, source, batch)->send_flags = IBV_SEND_INLINE;
}

static void post_batch(struct net_context *net_context, struct net_conn *net_conn, uint32_t index,
                       struct batch *batch)
{
    struct rail *rail = &((struct ib *)net_context->state)->rails[index];
    struct strand *strand = &((struct cable *)net_conn->state)->strands[index];
    struct ibv_send_wr *last = &batch->requests[batch->count - 1], *refused;
    last->next = NULL;
    last->send_flags |= IBV_SEND_SIGNALED;
    last->wr_id |= batch->count;
    if ((errno = ibv_post_send(strand->pair, batch->requests, &refused))) {
        net_conn_break(net_context, net_conn,
                       fail(CHORALE_ERR_PEER, "posting on %s: %m", rail->port.name));
        return;
    }
    rail->in_flight += batch->count;
    strand->in_flight += batch->count;
    net_conn->in_flight += batch->count;
}

bool ib_send(struct net_context *net_context, struct net_conn *net_conn)
{
    const struct ib *ib = net_context->state;
    struct cable *cable = net_conn->state;
    struct batch batches[MAX_RAILS];
    for (uint32_t i = 0; i < MAX_RAILS; i++) {
        uint32_t room = (uint32_t)min_u64(SEND_QUEUE_LENGTH - cable->strands[i].in_flight,
                                          ib->rails[i].capacity - ib->rails[i].in_flight);
        batches[i].count = 0;
        batches[i].room = (uint32_t)min_u64(room, BATCH_LENGTH);
    }
    for (const struct frame *frame;
         net_conn->taken < net_conn->due && (frame = net_conn_peek(net_conn, 0));) {
        uint32_t rail = frame->bytes ? cable->turn : 0;
        if (batches[rail].count == batches[rail].room)
            break;
        if (cable->sent_bytes < frame->bytes) {
            add_bytes(net_conn, frame, rail, &batches[rail]);
            continue;
        }
        add_frame(net_conn, frame, &batches[rail]);
        cable->turn = (cable->turn + (frame->bytes != 0)) % cable->rail_count;
        cable->sent_bytes = 0;
        net_conn->taken++;
    }
    bool moved = false;
    for (uint32_t i = 0; i < MAX_RAILS; i++) {
        moved |= batches[i].count;
        if (batches[i].count)
            post_batch(net_context, net_conn, i, &batches[i]);
    }
    return moved;
}

static bool reap(struct net_context *net_context, uint32_t index)
{
    struct rail *rail = &((struct ib *)net_context->state)->rails[index];
    struct ibv_wc completions[COMPLETIONS_PER_POLL];
    int count = ibv_poll_cq(rail->sent, COMPLETIONS_PER_POLL, completions);
    if (count < 0)
        net_context_break(net_context, fail(CHORALE_ERR_SYSTEM, "%s has failed", rail->port.name));
    for (int i = 0; i < count; i++) {
        struct net_conn *net_conn = net_context->conns[completions[i].wr_id >> PEER_SHIFT];
        uint32_t requests = (uint32_t)completions[i].wr_id;
        rail->in_flight -= requests;
        ((struct cable *)net_conn->state)->strands[index].in_flight -= requests;
        net_conn->in_flight -= requests;
        if (completions[i].status != IBV_WC_SUCCESS)
            net_conn_break(net_context, net_conn,
                           fail(CHORALE_ERR_PEER, "%s on %s (vendor code %#x)",
                                verbs.ibv_wc_status_str(completions[i].status), rail->port.name,
                                completions[i].vendor_err));
    }
    return count > 0;
}

bool ib_receive(struct net_context *net_context)
{
    struct ib *ib = net_context->state;
    bool moved = false;
    for (uint32_t i = 0; i < ib->rail_count; i++) {
        if (ib->rails[i].in_flight)
            moved |= reap(net_context, i);
        moved |= landing_serve(net_context, i);
    }
    return moved;
}
