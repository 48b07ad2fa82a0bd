#include "transports/ib/recv_queue.h"

#include <errno.h>

#include "transports/ib/conn.h"

/* When all receives are used up, the senders' NICs retry. */
#define RECV_DEPTH 1024
#define FRAMES_PER_POLL 32

struct recv_queue {
    struct ibv_mr *mr; /* of this struct */
    struct frame frames[RECV_DEPTH];

    /* For boxes in GPU memory: a queue pair that is connected to itself. */
    struct ibv_qp *loopback_qp;
    struct ibv_cq *loopback_cq;
    uint32_t in_flight;
    uint64_t scratch;
};

static int post_receive(const struct rail *rail, uint64_t index)
{
    const struct recv_queue *queue = rail->recv_queue;
    struct ibv_sge sge = {(uintptr_t)&queue->frames[index], sizeof(struct frame), queue->mr->lkey};
    struct ibv_recv_wr request = {.wr_id = index, .sg_list = &sge, .num_sge = 1}, *bad_request;
    return ibv_post_srq_recv(rail->srq, &request, &bad_request);
}

static chorale_status open_srq(struct rail *rail)
{
    struct ibv_srq_init_attr attributes = {.attr = {.max_wr = RECV_DEPTH, .max_sge = 1}};
    if (!(rail->recv_cq = verbs.ibv_create_cq(rail->port.context, RECV_DEPTH, NULL, NULL, 0)) ||
        !(rail->srq = verbs.ibv_create_srq(rail->pd, &attributes)))
        return verbs_fail("creating a receive queue", rail->port.name);
    for (uint64_t index = 0; index < RECV_DEPTH; index++)
        if ((errno = post_receive(rail, index)))
            return verbs_fail("posting a receive", rail->port.name);
    return CHORALE_OK;
}

static chorale_status open_loopback(const struct rail *rail)
{
    struct recv_queue *queue = rail->recv_queue;
    queue->loopback_cq = verbs.ibv_create_cq(rail->port.context, SEND_QUEUE_LENGTH, NULL, NULL, 0);
    if (!queue->loopback_cq)
        return verbs_fail("creating a completion queue", rail->port.name);
    struct qp_info self;
    chorale_status status = rail_create_qp(rail, queue->loopback_cq, &queue->loopback_qp, &self);
    return status == CHORALE_OK ? rail_connect_qp(rail, queue->loopback_qp, &self, &self) : status;
}

chorale_status recv_queue_open(const struct net_context *ctx, struct rail *rail)
{
    void *memory;
    chorale_status status = host_map(sizeof *rail->recv_queue, &memory);
    if (status != CHORALE_OK)
        return status;
    rail->recv_queue = memory;
    status = rail_register(rail, (struct box_memory){memory, -1, 0}, sizeof *rail->recv_queue,
                           ORDER_STRICT, &rail->recv_queue->mr);
    if (status == CHORALE_OK)
        status = open_srq(rail);
    return status == CHORALE_OK && ctx->box_memory == MEMORY_LOCAL ? open_loopback(rail) : status;
}

void recv_queue_close(struct rail *rail)
{
    struct recv_queue *queue = rail->recv_queue;
    if (!queue)
        return;
    if (queue->loopback_qp)
        verbs.ibv_destroy_qp(queue->loopback_qp);
    if (queue->loopback_cq)
        verbs.ibv_destroy_cq(queue->loopback_cq);
    if (rail->srq)
        verbs.ibv_destroy_srq(rail->srq);
    if (rail->recv_cq)
        verbs.ibv_destroy_cq(rail->recv_cq);
    if (queue->mr)
        verbs.ibv_dereg_mr(queue->mr);
    host_unmap(queue, sizeof *queue);
}

/* Returns whether the loopback queue pair has room for the requests of one poll. */
static bool poll_sends(const struct net_context *ctx, const struct rail *rail)
{
    struct recv_queue *queue = rail->recv_queue;
    struct ibv_wc done;
    while (queue->in_flight && ibv_poll_cq(queue->loopback_cq, 1, &done) == 1) {
        queue->in_flight -= (uint32_t)done.wr_id;
        if (done.status != IBV_WC_SUCCESS)
            net_break_all(ctx, fail(CHORALE_ERR_SYSTEM, "%s cannot reach GPU memory: %s",
                                    rail->port.name, verbs.ibv_wc_status_str(done.status)));
    }
    return queue->in_flight + 1 + FRAMES_PER_POLL <= SEND_QUEUE_LENGTH;
}

/* The writes that set semaphores in GPU memory. The first entry is reserved for L2. */
struct signals {
    uint32_t count;
    struct ibv_send_wr requests[1 + FRAMES_PER_POLL];
    struct ibv_sge sges[1 + FRAMES_PER_POLL];
};

static void add_signal(const struct net_conn *conn, const struct frame *frame, uint32_t rail_index,
                       struct signals *signals)
{
    uint32_t at = ++signals->count,
             key = ((struct ib_conn *)conn->state)->qps[rail_index].signal_mr->rkey;
    signals->sges[at] = (struct ibv_sge){(uintptr_t)&frame->value, sizeof frame->value, 0};
    signals->requests[at] =
        (struct ibv_send_wr){.next = signals->requests + at + 1,
                             .sg_list = &signals->sges[at],
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_WRITE,
                             .send_flags = IBV_SEND_INLINE | IBV_SEND_FENCE,
                             .wr.rdma = {(uintptr_t)conn->link.inbox + frame->offset, key}};
}

static int post_signals(struct recv_queue *queue, bool needs_flush, struct signals *signals)
{
    struct ibv_send_wr *last = &signals->requests[signals->count], *bad_request;
    signals->sges[0] =
        (struct ibv_sge){(uintptr_t)&queue->scratch, sizeof queue->scratch, queue->mr->lkey};
    signals->requests[0] = (struct ibv_send_wr){.next = signals->requests + 1, /* L2 */
                                                .sg_list = signals->sges,
                                                .num_sge = 1,
                                                .opcode = IBV_WR_RDMA_READ,
                                                .wr.rdma = last->wr.rdma};
    last->next = NULL;
    last->send_flags |= IBV_SEND_SIGNALED;
    last->wr_id = signals->count + needs_flush;
    queue->in_flight += (uint32_t)last->wr_id;
    return ibv_post_send(queue->loopback_qp, signals->requests + !needs_flush, &bad_request);
}

bool recv_queue_poll(const struct net_context *ctx, const struct rail *rail, uint32_t rail_index)
{
    struct recv_queue *queue = rail->recv_queue;
    struct ibv_wc completions[FRAMES_PER_POLL];
    struct signals signals;
    int count =
        poll_sends(ctx, rail) ? ibv_poll_cq(rail->recv_cq, FRAMES_PER_POLL, completions) : 0;
    signals.count = 0;
    for (int i = 0; i < count; i++) { /* a sender detects its own failures */
        const struct frame *frame = &queue->frames[completions[i].wr_id];
        const struct net_conn *conn =
            completions[i].status == IBV_WC_SUCCESS ? net_accept_frame(ctx, frame) : NULL;
        if (conn && !queue->loopback_qp)
            net_conn_publish(conn, frame); /* L3 */
        else if (conn && conn->has_joined)
            add_signal(conn, frame, rail_index, &signals);
    }
    int error =
        signals.count ? post_signals(queue, ctx->device->rdma == RDMA_NEEDS_FLUSH, &signals) : 0;
    for (int i = 0; i < count && !error; i++)
        error = post_receive(rail, completions[i].wr_id);
    if (error) {
        errno = error;
        net_break_all(ctx, verbs_fail("passing on a signal", rail->port.name));
    }
    return count > 0;
}
