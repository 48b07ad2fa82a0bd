#include "transports/ib/send.h"

#include <errno.h>
#include <string.h>

#include "transports/ib/events.h"
#include "transports/ib/failover.h"

/* Besides its writes, a frame can end one message and begin another. */
#define SENDS_PER_FRAME 2
#define BATCH_LENGTH (MAX_FRAME_WRITES + SENDS_PER_FRAME)
#define COMPLETIONS_PER_POLL 32

/* A request's wr_id holds the link's number, and below it the number of requests that its
 * completion covers. */
#define LINK_SHIFT 32

/* The work requests for one rail. They are posted together, and only the last is signalled. */
struct batch {
    struct ib_conn *ib_conn;
    struct rail_qp *rail_qp;
    uint32_t count, capacity;
    struct ibv_send_wr requests[BATCH_LENGTH];
    struct ibv_sge sges[BATCH_LENGTH];

    /* Messages are inline data, which is copied when it is posted. */
    uint32_t message_count, max_message_bytes;
    uint32_t open_bytes; /* of the next message, which has no request yet */
    char messages[BATCH_LENGTH][MAX_MESSAGE_BYTES];
};

static void begin_batch(const struct rail *rail, struct ib_conn *ib_conn, struct rail_qp *rail_qp,
                        struct batch *batch)
{
    uint64_t room =
        min_u64(ib_conn->queue_length - rail_qp->in_flight, rail->capacity - rail->in_flight);
    batch->ib_conn = ib_conn;
    batch->rail_qp = rail_qp;
    batch->count = batch->message_count = batch->open_bytes = 0;
    batch->capacity = (uint32_t)min_u64(room, BATCH_LENGTH);
    batch->max_message_bytes = rail->max_message_bytes;
}

static bool has_room(const struct batch *batch, uint64_t frame_bytes)
{
    uint64_t max_bytes = batch->ib_conn->max_write_bytes;
    uint64_t writes = frame_bytes <= max_bytes ? 1 : divide_up(frame_bytes, max_bytes);
    return batch->count + writes + SENDS_PER_FRAME <= batch->capacity;
}

static struct ibv_send_wr *add_request(enum ibv_wr_opcode opcode, struct ibv_sge source,
                                       struct batch *batch)
{
    struct ibv_send_wr *request = &batch->requests[batch->count];
    batch->sges[batch->count] = source;
    *request =
        (struct ibv_send_wr){.wr_id = (uint64_t)batch->ib_conn->conn->link.posted_to << LINK_SHIFT,
                             .next = request + 1,
                             .sg_list = &batch->sges[batch->count++],
                             .num_sge = 1,
                             .opcode = opcode};
    return request;
}

static void add_write(const char *start, uint32_t bytes, struct batch *batch)
{
    const struct ib_conn *ib_conn = batch->ib_conn;
    struct ibv_sge source = {(uintptr_t)start, bytes, batch->rail_qp->mr->lkey};
    struct ibv_send_wr *request = add_request(IBV_WR_RDMA_WRITE, source, batch);
    request->wr.rdma.remote_addr =
        ib_conn->peer.inbox + (uint64_t)(start - ib_conn->conn->link.outbox);
    request->wr.rdma.rkey = batch->rail_qp->peer_key;
}

static void add_user_write(const struct net_write *write, struct batch *batch)
{
    const struct rail_qp *rail_qp = batch->rail_qp;
    uint32_t most = batch->ib_conn->max_write_bytes;
    for (uint64_t done = 0; done < write->bytes; done += most) {
        struct ibv_sge source = {write->source + done, (uint32_t)min_u64(write->bytes - done, most),
                                 write->source_key.words[rail_qp - batch->ib_conn->qps]};
        struct ibv_send_wr *request = add_request(IBV_WR_RDMA_WRITE, source, batch);
        request->wr.rdma.remote_addr = write->target + done;
        request->wr.rdma.rkey = write->target_key.words[rail_qp->peer_rail];
    }
}

static void end_message(struct batch *batch) /* L1 */
{
    if (!batch->open_bytes)
        return;
    struct ibv_sge source = {(uintptr_t)batch->messages[batch->message_count++], batch->open_bytes,
                             0};
    add_request(IBV_WR_SEND, source, batch)->send_flags = IBV_SEND_INLINE;
    batch->open_bytes = 0;
}

static char *extend_message(uint32_t bytes, struct batch *batch)
{
    if (batch->open_bytes + bytes > batch->max_message_bytes)
        end_message(batch);
    char *place = batch->messages[batch->message_count] + batch->open_bytes;
    batch->open_bytes += bytes;
    return place;
}

/* `write` may be NULL. */
static void add_frame(const struct frame *frame, const struct net_write *write, struct batch *batch)
{
    const struct ib_conn *ib_conn = batch->ib_conn;
    const char *data = frame_data(frame, ib_conn->conn->link.outbox);
    uint32_t inline_bytes = frame->bytes <= ib_conn->max_inline_bytes ? frame->bytes : 0;
    if (write || frame->bytes > SMALL_PIECE_BYTES)
        end_message(batch); /* earlier frames need not wait for these bytes */
    if (write)
        add_user_write(write, batch);
    for (uint64_t done = inline_bytes; done < frame->bytes; done += ib_conn->max_write_bytes)
        add_write(data + done, (uint32_t)min_u64(frame->bytes - done, ib_conn->max_write_bytes),
                  batch);
    uint32_t record_bytes = sizeof *frame + (uint32_t)round_up(inline_bytes, 8);
    char *record = extend_message(record_bytes, batch);
    memset(record + record_bytes - 8, 0, 8);
    memcpy(record, frame, sizeof *frame);
    if (inline_bytes)
        memcpy(record + sizeof *frame, data, inline_bytes);
    batch->rail_qp->log[batch->rail_qp->sent++ & (ib_conn->conn->queue_length - 1)] = *frame;
}

/* The first place in the connection's order, from `place` on and counting round, whose queue pair
 * is live. There must be one. */
static uint32_t find_live(const struct ib_conn *ib_conn, uint32_t place)
{
    for (;; place++) {
        place = place < ib_conn->tried_count ? place : 0;
        if (ib_conn->qps[ib_conn->order[place]].state == QP_LIVE)
            return place;
    }
}

/* Adds the frames of a queue from *next up to `end`, as far as there is room. */
static void add_frames(struct ib_conn *ib_conn, const struct frame *queue, uint64_t *next,
                       uint64_t end, struct batch batches[MAX_RAILS])
{
    for (; *next < end; ++*next) {
        const struct frame *frame = &queue[*next & (ib_conn->conn->queue_length - 1)];
        const struct net_write *write = net_conn_find_write(ib_conn->conn, frame);
        bool is_large = write || frame->bytes > SMALL_PIECE_BYTES;
        uint32_t place = find_live(ib_conn, is_large ? ib_conn->stripe : 0);
        struct batch *batch = &batches[ib_conn->order[place]];
        if (!has_room(batch, frame->bytes +
                                 (write ? (uint64_t)write->bytes + ib_conn->max_write_bytes : 0)))
            return;
        add_frame(frame, write, batch);
        if (is_large)
            ib_conn->stripe = place + 1;
    }
}

/* Returns whether it has ended the connection's recovery. */
static bool recover(struct rail_set *set, struct ib_conn *ib_conn, struct batch batches[MAX_RAILS])
{
    struct batch *first = &batches[ib_conn->order[find_live(ib_conn, 0)]];
    bool has_exchanged = true;
    for (uint32_t i = 0; i < MAX_RAILS; i++) {
        struct rail_qp *rail_qp = &ib_conn->qps[i];
        struct report report;
        if (has_room(first, 0) && failover_take_report(set, ib_conn, i, &report)) { /* F4 */
            memcpy(extend_message(sizeof report, first), &report, sizeof report);
            end_message(first);
        }
        has_exchanged &=
            !qp_is_retired(rail_qp) || (rail_qp->is_reported && rail_qp->has_peer_report);
    }
    for (uint32_t place = ib_conn->tried_count; has_exchanged && place--;) { /* F5 */
        struct rail_qp *rail_qp = &ib_conn->qps[ib_conn->order[place]];
        if (!qp_is_retired(rail_qp))
            continue;
        add_frames(ib_conn, rail_qp->log, &rail_qp->resent, rail_qp->sent, batches);
        if (rail_qp->resent < rail_qp->sent)
            return false;
    }
    ib_conn->is_recovering = !has_exchanged;
    return has_exchanged;
}

static void begin_trial(struct batch *batch) /* F1 */
{
    const struct net_conn *conn = batch->ib_conn->conn;
    add_write(conn->link.outbox + conn->box_bytes - BOX_TAIL_BYTES, BOX_TAIL_BYTES, batch);
    batch->rail_qp->state = QP_ON_TRIAL;
}

static void post_batch(struct rail_set *set, uint32_t index, struct batch *batch)
{
    struct rail_qp *rail_qp = batch->rail_qp;
    struct ibv_send_wr *last = &batch->requests[batch->count - 1], *bad_request;
    last->next = NULL;
    last->send_flags |= IBV_SEND_SIGNALED;
    last->wr_id |= batch->count;
    if (!rail_qp->in_flight)
        rail_qp->progress_ns = set->now_ns;
    set->rails[index].in_flight += batch->count;
    rail_qp->in_flight += batch->count;
    int error = ibv_post_send(rail_qp->qp, batch->requests, &bad_request);
    if (!error)
        return;
    events_read(set);
    errno = error;
    failover_retire(set, batch->ib_conn, index, fail(CHORALE_ERR_PEER, "posting a send: %m"));
}

/* A peer that is stopped holds up sends too, once its receives are used up. So the last queue pair
 * has a deadline only if its device may retry for ever. */
static void check_deadline(struct rail_set *set, struct ib_conn *ib_conn, uint32_t index)
{
    const struct rail_qp *rail_qp = &ib_conn->qps[index];
    uint64_t waited_ns = set->now_ns - rail_qp->progress_ns;
    if (!rail_qp->in_flight || waited_ns <= ib_conn->acks.deadline_ns || !qp_is_connected(rail_qp))
        return;
    if (ib_conn->acks.retries == RETRY_FOR_EVER || failover_has_other_rail(set, ib_conn, index))
        failover_retire(
            set, ib_conn, index,
            fail(CHORALE_ERR_PEER, "no acknowledgement for %.1f s", (double)waited_ns / SECOND));
}

bool send_frames(struct net_context *ctx, struct net_conn *conn)
{
    (void)ctx;
    struct ib_conn *ib_conn = conn->state;
    struct rail_set *set = ib_conn->set;
    struct batch batches[MAX_RAILS];
    const uint32_t rail_count = set->rail_count;
    bool has_live = false, has_trial = false, moved = false;
    for (uint32_t i = 0; i < rail_count; i++) {
        struct rail_qp *rail_qp = &ib_conn->qps[i];
        check_deadline(set, ib_conn, i);
        begin_batch(&set->rails[i], ib_conn, rail_qp, &batches[i]);
        if (rail_qp->state == QP_UNTRIED && has_room(&batches[i], 0))
            begin_trial(&batches[i]);
        has_live |= rail_qp->state == QP_LIVE;
        has_trial |= rail_qp->state == QP_UNTRIED || rail_qp->state == QP_ON_TRIAL;
    }
    /* The self-test is to end only once it has judged every rail. */
    if (has_live && (!ib_conn->is_recovering || recover(set, ib_conn, batches)) &&
        !(has_trial && ib_conn_is_self_test(ib_conn)))
        add_frames(ib_conn, conn->queue, &conn->taken, conn->due, batches);
    for (uint32_t i = 0; i < rail_count; i++) {
        end_message(&batches[i]);
        moved |= batches[i].count;
        if (batches[i].count && qp_is_connected(&ib_conn->qps[i]))
            post_batch(set, i, &batches[i]);
    }
    ib_conn_count_in_flight(ib_conn);
    return moved;
}

static void complete(struct rail_set *set, uint32_t index, const struct ibv_wc *completion)
{
    struct ib_conn *ib_conn = set->ctx->conns[completion->wr_id >> LINK_SHIFT]->state;
    struct rail_qp *rail_qp = &ib_conn->qps[index];
    uint32_t requests = (uint32_t)completion->wr_id;
    set->rails[index].in_flight -= requests;
    rail_qp->in_flight -= requests;
    rail_qp->progress_ns = set->now_ns;
    if (completion->status != IBV_WC_SUCCESS && !qp_is_retired(rail_qp)) {
        events_read(set);
        failover_retire(set, ib_conn, index,
                        fail(CHORALE_ERR_PEER, "%s (vendor code %#x)",
                             verbs.ibv_wc_status_str(completion->status), completion->vendor_err));
    } else if (rail_qp->state == QP_ON_TRIAL) {
        failover_pass_trial(set, ib_conn, index);
    }
    ib_conn_count_in_flight(ib_conn);
}

bool send_poll(struct rail_set *set, uint32_t rail_index)
{
    struct rail *rail = &set->rails[rail_index];
    if (!rail->in_flight || rail->has_failed)
        return false;
    struct ibv_wc completions[COMPLETIONS_PER_POLL];
    int count = ibv_poll_cq(rail->send_cq, COMPLETIONS_PER_POLL, completions);
    if (count < 0) {
        events_read(set);
        failover_fail_rail(set, rail_index,
                           fail(CHORALE_ERR_SYSTEM, "its completions cannot be read"));
    }
    for (int i = 0; i < count; i++)
        complete(set, rail_index, &completions[i]);
    return count > 0;
}
