#include "transports/ofi/send.h"

#include <string.h>

#include "transports/ofi/op_pool.h"
#include "transports/ofi/post.h"

/* For each link. */
#define MAX_WRITES 64
#define MAX_MESSAGES 32

static struct ofi_op *take_op(struct ofi *ofi, enum ofi_op_kind kind, struct net_conn *conn)
{
    struct ofi_op *op = op_pool_take(ofi, kind, conn);
    if (!op)
        net_conn_break(ofi->ctx, conn, CHORALE_ERR_SYSTEM);
    return op;
}

static void end_message(struct ofi *ofi, struct ofi_conn *state)
{
    struct ofi_op *message = state->draft;
    state->draft = NULL;
    state->messages++;
    state->unposted++;
    post_op(ofi, message);
}

static void add_record(struct ofi *ofi, struct net_conn *conn, struct ofi_record record)
{
    struct ofi_conn *state = conn->state;
    uint32_t inline_bytes = record.is_inline ? record.frame.bytes : 0;
    uint32_t bytes = sizeof record + (uint32_t)round_up(inline_bytes, 8);
    if (state->draft && state->draft->bytes + bytes > OFI_MESSAGE_BYTES)
        end_message(ofi, state);
    if (!state->draft && !(state->draft = take_op(ofi, OFI_SEND, conn)))
        return;
    char *place = mempcpy(state->draft->buffer + state->draft->bytes, &record, sizeof record);
    if (inline_bytes)
        memcpy(place, frame_data(&record.frame, conn->link.outbox), inline_bytes);
    state->draft->bytes += bytes;
    state->draft->data_frames += record.frame.bytes != 0;
}

static uint32_t number_semaphore(const struct net_conn *conn, uint64_t offset)
{
    struct ofi_conn *state = conn->state;
    for (uint32_t i = 0; i < state->written_count; i++)
        if (state->semaphores[i].written_offset == offset)
            return i;
    if (state->written_count == min_u64(conn->queue_length, MAX_OFI_SEMAPHORES))
        return OFI_NO_SEMAPHORE;
    state->semaphores[state->written_count].written_offset = offset;
    return state->written_count++;
}

static struct ofi_record record_of(const struct ofi_op *write)
{
    return (struct ofi_record){write->frame, write->rail, false, write->semaphore};
}

static void add_write(struct ofi *ofi, struct net_conn *conn, const struct frame *frame,
                      struct ofi_op_list *writes)
{
    struct ofi_conn *state = conn->state;
    struct ofi_op *op = take_op(ofi, OFI_WRITE, conn);
    if (!op)
        return;
    op->frame = *frame;
    op->rail = (uint16_t)(state->next_rail++ % ofi->peers[conn->link.peer].rail_count);
    if (ofi->has_cq_data && frame->bytes <= ofi->rails[op->rail].info->ep_attr->max_msg_size)
        op->semaphore = number_semaphore(conn, frame->offset);
    if (op->semaphore != OFI_NO_SEMAPHORE) { /* O2 */
        conn->partly_sent += op->data_frames = 1;
        add_record(ofi, conn, record_of(op));
    }
    state->writes++;
    STAILQ_INSERT_TAIL(writes, op, link);
}

bool ofi_send(struct net_context *ctx, struct net_conn *conn)
{
    struct ofi *ofi = ctx->state;
    struct ofi_conn *state = conn->state;
    struct ofi_op_list writes = STAILQ_HEAD_INITIALIZER(writes);
    uint64_t first = conn->taken;
    for (const struct frame *frame; state->writes < MAX_WRITES && state->messages < MAX_MESSAGES &&
                                    conn->is_open && (frame = net_conn_peek(conn, 0));
         conn->taken++) {
        conn->partly_sent += frame->bytes != 0;
        if (frame->bytes > (state->may_inline ? OFI_MESSAGE_BYTES - sizeof(struct ofi_record) : 0))
            add_write(ofi, conn, frame, &writes);
        else
            add_record(ofi, conn, (struct ofi_record){*frame, 0, true, OFI_NO_SEMAPHORE});
    }
    bool moved = conn->taken != first || state->draft;
    if (state->draft)
        end_message(ofi, state);
    post_list(ofi, &writes); /* last, so that credits do not queue behind them */
    ofi_conn_count_in_flight(conn);
    return moved;
}

bool ofi_has_unsent(struct net_context *ctx, struct net_conn *conn)
{
    (void)ctx;
    return ((const struct ofi_conn *)conn->state)->messages;
}

void ofi_send_complete(struct ofi *ofi, struct ofi_op *op)
{
    struct net_conn *conn = op->conn;
    struct ofi_conn *state = conn->state;
    if (op->kind == OFI_SEND) {
        state->messages--;
    } else if (op->bytes < op->frame.bytes) {
        post_op(ofi, op);
        return;
    } else {
        state->writes--;
        if (op->semaphore == OFI_NO_SEMAPHORE) /* O2 */
            add_record(ofi, conn, record_of(op));
    }
    op_pool_give_back(op);
    ofi_conn_count_in_flight(conn);
}
