#include "transports/ofi/receive.h"

#include <string.h>

#include "transports/ofi/op_pool.h"
#include "transports/ofi/post.h"

#define RECEIVES 128 /* when all are used up, the provider buffers or retries */

chorale_status ofi_receive_start(struct ofi *ofi)
{
    for (size_t i = 0; i < min_u64(RECEIVES, ofi->rails->info->rx_attr->size); i++) {
        struct ofi_op *op = op_pool_take(ofi, OFI_RECEIVE, NULL);
        if (!op || !post_op(ofi, op))
            return CHORALE_ERR_SYSTEM;
    }
    return CHORALE_OK;
}

static bool is_later(uint64_t value, uint64_t before)
{
    return (int64_t)(value - before) > 0;
}

/* Adds the credit's semaphore if it is new. Returns NULL if there are more than a link can have. */
static struct ofi_credit *find_credit(const struct net_conn *conn, const struct frame *frame)
{
    struct ofi_conn *state = conn->state;
    for (uint32_t i = 0; i < state->credit_count; i++)
        if (state->semaphores[i].credit.offset == frame->offset)
            return &state->semaphores[i].credit;
    if (state->credit_count == conn->queue_length)
        return NULL;
    state->semaphores[state->credit_count].credit =
        (struct ofi_credit){frame->offset, frame->value - 1, false};
    return &state->semaphores[state->credit_count++].credit;
}

static void post_signal(struct ofi *ofi, struct ofi_op *op) /* O5 */
{
    op->kind = OFI_SIGNAL;
    memcpy(op->buffer, &op->frame.value, sizeof op->frame.value);
    post_op(ofi, op);
}

static bool signal_gpu(struct ofi *ofi, struct net_conn *conn, const struct ofi_record *record)
{
    const struct frame *frame = &record->frame;
    if (!frame->bytes) {
        struct ofi_credit *credit = find_credit(conn, frame);
        if (!credit || !is_later(frame->value, credit->value)) /* O3 */
            return credit;
        credit->value = frame->value;
        if (credit->is_in_flight)
            return true;
        credit->is_in_flight = true;
    }
    struct ofi_op *op = op_pool_take(ofi, OFI_FLUSH, conn);
    if (!op) {
        net_break_all(ofi->ctx, CHORALE_ERR_SYSTEM);
        return true;
    }
    op->frame = *frame;
    op->rail = record->rail;
    if (frame->bytes)
        post_op(ofi, op); /* O4 */
    else
        post_signal(ofi, op);
    return true;
}

static bool set_semaphore(struct ofi *ofi, struct net_conn *conn, const struct ofi_record *record)
{
    if (conn->memory_kind == MEMORY_LOCAL)
        return signal_gpu(ofi, conn, record);
    net_conn_publish_unordered(conn, &record->frame); /* O3 */
    return true;
}

/* Counts a record, or a write if that is NULL. Returns false if it is malformed. */
static bool count_arrival(struct ofi *ofi, struct net_conn *conn, uint32_t semaphore,
                          const struct ofi_record *record) /* O2 */
{
    if (semaphore >= conn->queue_length)
        return false;
    struct ofi_arrival *arrival = &((struct ofi_conn *)conn->state)->semaphores[semaphore].arrival;
    if (record &&
        (!arrival->records++ || is_later(record->frame.value, arrival->latest.frame.value)))
        arrival->latest = *record;
    arrival->writes += !record;
    if (arrival->records != arrival->writes)
        return true;
    arrival->records = arrival->writes = 0;
    return set_semaphore(ofi, conn, &arrival->latest);
}

static bool accept_record(struct ofi *ofi, struct net_conn *conn, const struct ofi_record *record,
                          const char *inline_data, uint32_t inline_bytes)
{
    if (record->rail >= ofi->domains.count || (inline_bytes && conn->memory_kind == MEMORY_LOCAL))
        return false;
    memcpy(frame_data(&record->frame, conn->link.inbox), inline_data, inline_bytes);
    return record->semaphore == OFI_NO_SEMAPHORE
               ? set_semaphore(ofi, conn, record)
               : count_arrival(ofi, conn, record->semaphore, record);
}

static void reject(const struct ofi *ofi, struct net_conn *conn)
{
    net_conn_break(ofi->ctx, conn, fail(CHORALE_ERR_PEER, "it sent a broken message"));
}

void ofi_receive_write(struct ofi *ofi, uint32_t data)
{
    struct net_conn *conn = net_find_conn(ofi->ctx, data >> OFI_SEMAPHORE_BITS);
    if (conn && conn->has_joined && !count_arrival(ofi, conn, data % MAX_OFI_SEMAPHORES, NULL))
        reject(ofi, conn);
}

static void accept_message(struct ofi *ofi, const char *message, size_t bytes)
{
    for (struct ofi_record record; bytes >= sizeof record;) {
        memcpy(&record, message, sizeof record);
        uint32_t inline_bytes = record.is_inline ? record.frame.bytes : 0;
        size_t record_bytes = sizeof record + round_up(inline_bytes, 8);
        struct net_conn *conn = net_accept_frame(ofi->ctx, &record.frame);
        if (!conn || !conn->has_joined)
            return;
        if (record_bytes > bytes ||
            !accept_record(ofi, conn, &record, message + sizeof record, inline_bytes)) {
            reject(ofi, conn);
            return;
        }
        message += record_bytes;
        bytes -= record_bytes;
    }
}

static void complete_signal(struct ofi *ofi, struct ofi_op *op)
{
    struct ofi_credit *credit = op->frame.bytes ? NULL : find_credit(op->conn, &op->frame);
    if (credit && credit->value != op->frame.value) {
        op->frame.value = credit->value;
        post_signal(ofi, op);
        return;
    }
    if (credit)
        credit->is_in_flight = false;
    op_pool_give_back(op);
}

void ofi_receive_complete(struct ofi *ofi, struct ofi_op *op, size_t bytes)
{
    if (op->kind == OFI_RECEIVE) {
        accept_message(ofi, op->buffer, min_u64(bytes, OFI_MESSAGE_BYTES));
        post_op(ofi, op);
    } else if (op->kind == OFI_FLUSH) {
        post_signal(ofi, op);
    } else {
        complete_signal(ofi, op);
    }
}
