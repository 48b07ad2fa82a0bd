#include "transports/ibgda/progress.h"

/* Reading a completion queue takes its lines from the NIC, so kernels' queues are seldom read. */
#define CHECK_NS MILLISECOND

#define REQUESTS_PER_FRAME 3

static void break_on_error(const struct net_context *ctx, struct net_conn *conn,
                           struct queue_backlog backlog)
{
    const struct rail_set *set = ctx->state;
    if (backlog.error && !conn->fails_at_ns)
        net_conn_break(ctx, conn, mlx5_fail_completion(backlog.error, set->rails->port.name));
}

static void post_frame(const struct ibgda_conn *state, const struct frame *frame)
{
    const struct queue *queue = &state->queues[BY_HOST];
    const struct net_write *write = net_conn_find_write(state->conn, frame);
    uint64_t semaphore = state->peer.inbox + frame->offset;
    uint32_t peer_key = (uint32_t)state->peer.key;
    if (write)
        queue_post(queue, net_write_request(write));
    if (frame->bytes)
        queue_post(queue, (struct chorale_nic_request){
                              (uintptr_t)frame_data(frame, state->conn->link.outbox),
                              semaphore + sizeof frame->value, frame->bytes, state->mr->lkey,
                              peer_key, .opcode = CHORALE_NIC_WRITE});
    queue_post(queue, (struct chorale_nic_request){frame->value, semaphore, .peer_key = peer_key,
                                                   .opcode = CHORALE_NIC_WRITE});
}

bool ibgda_send(struct net_context *ctx, struct net_conn *conn)
{
    struct ibgda_conn *state = conn->state;
    struct queue *queue = &state->queues[BY_HOST];
    struct queue_backlog backlog = queue_find_backlog(queue);
    break_on_error(ctx, conn, backlog);
    for (const struct frame *frame;
         conn->is_open && (frame = net_conn_peek(conn, 0)) &&
         queue_posted(queue) - backlog.first + REQUESTS_PER_FRAME <= queue->view.window;
         conn->taken++)
        post_frame(state, frame);
    conn->in_flight = (uint32_t)(queue_posted(queue) - backlog.first);
    return queue_ring(queue);
}

/* Bytes that have not arrived make a peer's leaving a failure. Credits do not. */
static bool check_kernels(const struct net_context *ctx, struct ibgda_conn *state)
{
    struct net_conn *conn = state->conn;
    struct queue_backlog backlog = queue_find_backlog(&state->queues[BY_KERNELS]);
    break_on_error(ctx, conn, backlog);
    if (conn->fails_at_ns && conn->partly_sent != backlog.copies)
        net_conn_activate(ctx, conn);
    conn->partly_sent = backlog.copies;
    return backlog.requests;
}

/* A link that has broken takes requests too, or a credit for a peer that has left would block. */
static void admit_kernels(struct ibgda *ibgda, const struct ibgda_conn *state)
{
    const struct queue *queue = &state->queues[BY_KERNELS];
    if (queue->view.status->is_connected || !(state->conn->is_acked || state->conn->fails_at_ns))
        return;
    queue_admit_kernels(queue, state->peer.inbox, (uint32_t)state->peer.key);
    ibgda->unadmitted--;
}

bool ibgda_serve_kernels(struct net_context *ctx)
{
    struct ibgda *ibgda = ctx->state;
    bool checks = clock_ns() - ibgda->checked_ns > CHECK_NS, moved = false;
    if (!checks && !ibgda->unadmitted && !ibgda->rings_for_kernels)
        return false;
    for (struct ibgda_conn *state = ibgda->conns; state; state = state->next) {
        admit_kernels(ibgda, state);
        moved |= queue_ring(&state->queues[BY_KERNELS]);
        if (checks)
            check_kernels(ctx, state);
    }
    if (checks)
        ibgda->checked_ns = clock_ns();
    return moved;
}

bool ibgda_has_unsent(struct net_context *ctx, struct net_conn *conn)
{
    return check_kernels(ctx, conn->state);
}
