#include "transports/ib/recv_queue.h"

#include <errno.h>
#include <string.h>

#include "transports/ib/events.h"
#include "transports/ib/failover.h"
#include "transports/ib/loopback.h"

#define MESSAGES_PER_POLL 32

struct recv_queue {
    char messages[RECV_DEPTH][MAX_MESSAGE_BYTES];
    struct ibv_mr *mr; /* of the messages */
};

static int post_receive(const struct rail *rail, uint64_t index)
{
    const struct recv_queue *queue = rail->recv_queue;
    struct ibv_sge sge = {(uintptr_t)queue->messages[index], MAX_MESSAGE_BYTES, queue->mr->lkey};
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

chorale_status recv_queue_open(struct rail *rail)
{
    void *memory;
    chorale_status status = host_map(sizeof *rail->recv_queue, &memory);
    if (status != CHORALE_OK)
        return status;
    rail->recv_queue = memory;
    status = rail_register(rail, (struct box_memory){memory, -1, 0},
                           sizeof rail->recv_queue->messages, ORDER_STRICT, &rail->recv_queue->mr);
    return status == CHORALE_OK ? open_srq(rail) : status;
}

void recv_queue_close(struct rail *rail)
{
    struct recv_queue *queue = rail->recv_queue;
    if (!queue)
        return;
    if (rail->srq)
        verbs.ibv_destroy_srq(rail->srq);
    if (rail->recv_cq)
        verbs.ibv_destroy_cq(rail->recv_cq);
    if (queue->mr)
        verbs.ibv_dereg_mr(queue->mr);
    host_unmap(queue, sizeof *queue);
}

/* Returns false if the message is malformed. */
static bool accept_frames(struct rail_set *set, struct ib_conn *ib_conn, uint32_t rail_index,
                          const char *message, uint32_t bytes)
{
    struct loopback *loopback = set->loopback;
    const struct net_conn *conn = ib_conn->conn;
    for (struct frame frame; bytes >= sizeof frame;) {
        memcpy(&frame, message, sizeof frame);
        uint32_t inline_bytes = frame.bytes <= ib_conn->max_inline_bytes ? frame.bytes : 0;
        uint32_t record_bytes = sizeof frame + (uint32_t)round_up(inline_bytes, 8);
        if (record_bytes > bytes || frame.from != conn->link.posted_to ||
            !net_accept_frame(set->ctx, &frame))
            return false;
        if (inline_bytes)
            memcpy(frame_data(&frame, conn->link.inbox), message + sizeof frame, inline_bytes);
        if (conn->memory_kind == MEMORY_LOCAL)
            loopback_add(loopback, ib_conn, rail_index, &frame);
        else
            net_conn_publish(conn, &frame); /* L3 */
        ib_conn->qps[rail_index].received++;
        message += record_bytes;
        bytes -= record_bytes;
    }
    return !bytes;
}

/* Returns NULL unless the message names the link of its queue pair, and F3 still accepts it. */
static struct ib_conn *find_conn(struct rail_set *set, uint32_t rail_index,
                                 const struct ibv_wc *completion, uint32_t number)
{
    const struct net_conn *conn = net_find_conn(set->ctx, number);
    struct ib_conn *ib_conn = conn ? conn->state : NULL;
    const struct rail_qp *rail_qp =
        ib_conn && ib_conn->set == set ? &ib_conn->qps[rail_index] : NULL;
    return rail_qp && rail_qp->state != QP_UNUSED && rail_qp->state <= QP_DRAINING &&
                   rail_qp->qp->qp_num == completion->qp_num
               ? ib_conn
               : NULL;
}

static void accept_message(struct rail_set *set, uint32_t rail_index,
                           const struct ibv_wc *completion, const char *message)
{
    _Static_assert(sizeof(struct report) == sizeof(struct frame) &&
                       offsetof(struct report, from) == offsetof(struct frame, from),
                   "any message can be read as a report, for its marker and its link");
    struct report report;
    if (completion->byte_len < sizeof report)
        return;
    memcpy(&report, message, sizeof report);
    struct ib_conn *ib_conn = find_conn(set, rail_index, completion, report.from);
    if (!ib_conn)
        return;
    bool is_report = report.marker == REPORT_MARKER;
    if (is_report)
        events_read(set);
    if (is_report ? !failover_accept_report(set, ib_conn, &report)
                  : !accept_frames(set, ib_conn, rail_index, message, completion->byte_len))
        net_conn_break(set->ctx, ib_conn->conn, fail(CHORALE_ERR_PEER, "it sent a broken message"));
}

bool recv_queue_poll(struct rail_set *set, uint32_t rail_index)
{
    struct rail *rail = &set->rails[rail_index];
    int wanted = MESSAGES_PER_POLL, error = 0;
    if (set->loopback)
        wanted = (int)min_u64(loopback_room(set->loopback) / MAX_MESSAGE_FRAMES, MESSAGES_PER_POLL);
    if (!wanted)
        return false;
    struct ibv_wc completions[MESSAGES_PER_POLL];
    int count = ibv_poll_cq(rail->recv_cq, wanted, completions);
    for (int i = 0; i < count; i++) {
        uint64_t index = completions[i].wr_id;
        if (completions[i].status == IBV_WC_SUCCESS) /* a sender detects its own failures */
            accept_message(set, rail_index, &completions[i], rail->recv_queue->messages[index]);
        error = error ? error : post_receive(rail, index);
    }
    rail->drained += count > 0 ? (uint32_t)count : RECV_DEPTH;
    if ((count < 0 || error) && !rail->has_failed) {
        events_read(set);
        errno = error ? error : EIO;
        failover_fail_rail(set, rail_index, fail_errno("receiving"));
    }
    return count > 0;
}
