/* Posting frames, and hearing how they have fared. */
#include <errno.h>

#include "transports/ib/flusher.h"
#include "transports/ib/ib.h"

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

static struct ibv_send_wr *add_write(const struct wire *wire, uint32_t rail, struct ibv_sge source,
                                     uint64_t offset, struct batch *batch)
{
    const struct cable *cable = wire->state;
    struct ibv_send_wr *request = &batch->requests[batch->count];
    batch->spans[batch->count] = source;
    *request =
        (struct ibv_send_wr){.wr_id = (uint64_t)wire->link.peer << PEER_SHIFT,
                             .next = request + 1,
                             .sg_list = &batch->spans[batch->count++],
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_WRITE,
                             .wr.rdma = {cable->peer.inbox + offset, cable->peer.keys[rail]}};
    return request;
}

static void add_bytes(const struct wire *wire, const struct frame *frame, uint32_t rail,
                      struct batch *batch)
{
    struct cable *cable = wire->state;
    const char *start = frame_data(frame, wire->link.outbox) + cable->sent_bytes;
    uint32_t bytes = (uint32_t)min_u64(frame->bytes - cable->sent_bytes, cable->most_bytes);
    add_write(wire, rail,
              (struct ibv_sge){(uintptr_t)start, bytes, cable->strands[rail].boxes->lkey},
              (uint64_t)(start - wire->link.outbox), batch);
    cable->sent_bytes += bytes;
}

/* Inline data is copied when it is posted, and nothing enters the wire's queue before that. */
static void add_signal(const struct wire *wire, const struct frame *frame, uint32_t rail,
                       struct batch *batch)
{
    bool needs_flush = frame->bytes && ((struct cable *)wire->state)->peer.needs_flush;
    struct ibv_sge whole = {(uintptr_t)frame, sizeof *frame, 0};
    struct ibv_sge value = {(uintptr_t)&frame->value, sizeof frame->value, 0};
    struct ibv_send_wr *request =
        add_write(wire, rail, needs_flush ? whole : value, frame->offset, batch);
    request->send_flags = IBV_SEND_INLINE;
    if (needs_flush)
        request->opcode = IBV_WR_SEND; /* F1 */
}

static void post_batch(struct fabric *fabric, struct wire *wire, uint32_t index,
                       struct batch *batch)
{
    struct rail *rail = &((struct ib *)fabric->state)->rails[index];
    struct strand *strand = &((struct cable *)wire->state)->strands[index];
    struct ibv_send_wr *last = &batch->requests[batch->count - 1], *refused;
    last->next = NULL;
    last->send_flags |= IBV_SEND_SIGNALED;
    last->wr_id |= batch->count;
    if ((errno = ibv_post_send(strand->pair, batch->requests, &refused))) {
        wire_break(fabric, wire, fail(CHORALE_ERR_PEER, "posting on %s: %m", rail->port.name));
        return;
    }
    rail->in_flight += batch->count;
    strand->in_flight += batch->count;
    wire->in_flight += batch->count;
}

bool ib_send(struct fabric *fabric, struct wire *wire)
{
    const struct ib *ib = fabric->state;
    struct cable *cable = wire->state;
    struct batch batches[MAX_RAILS];
    for (uint32_t i = 0; i < MAX_RAILS; i++) {
        uint32_t room = (uint32_t)min_u64(SEND_QUEUE_LENGTH - cable->strands[i].in_flight,
                                          ib->rails[i].capacity - ib->rails[i].in_flight);
        batches[i].count = 0;
        batches[i].room = (uint32_t)min_u64(room, BATCH_LENGTH);
    }
    for (const struct frame *frame; wire->taken < wire->due && (frame = wire_peek(wire, 0));) {
        uint32_t rail = frame->bytes ? cable->turn : 0;
        if (batches[rail].count == batches[rail].room)
            break;
        if (cable->sent_bytes < frame->bytes) {
            add_bytes(wire, frame, rail, &batches[rail]);
            continue;
        }
        add_signal(wire, frame, rail, &batches[rail]);
        cable->turn = (cable->turn + (frame->bytes != 0)) % cable->rail_count;
        cable->sent_bytes = 0;
        wire->taken++;
    }
    bool moved = false;
    for (uint32_t i = 0; i < MAX_RAILS; i++) {
        moved |= batches[i].count;
        if (batches[i].count)
            post_batch(fabric, wire, i, &batches[i]);
    }
    return moved;
}

static bool reap(struct fabric *fabric, uint32_t index)
{
    struct rail *rail = &((struct ib *)fabric->state)->rails[index];
    struct ibv_wc completions[COMPLETIONS_PER_POLL];
    int count = ibv_poll_cq(rail->sent, COMPLETIONS_PER_POLL, completions);
    if (count < 0)
        fabric_break(fabric, fail(CHORALE_ERR_SYSTEM, "%s has failed", rail->port.name));
    for (int i = 0; i < count; i++) {
        struct wire *wire = fabric->wires[completions[i].wr_id >> PEER_SHIFT];
        uint32_t requests = (uint32_t)completions[i].wr_id;
        rail->in_flight -= requests;
        ((struct cable *)wire->state)->strands[index].in_flight -= requests;
        wire->in_flight -= requests;
        if (completions[i].status != IBV_WC_SUCCESS)
            wire_break(fabric, wire,
                       fail(CHORALE_ERR_PEER, "%s on %s (vendor code %#x)",
                            verbs.ibv_wc_status_str(completions[i].status), rail->port.name,
                            completions[i].vendor_err));
    }
    return count > 0;
}

static uint32_t find_key(const struct fabric *fabric, const struct wire *wire,
                         const struct rail *rail)
{
    return ((struct cable *)wire->state)->own.keys[rail - ((struct ib *)fabric->state)->rails];
}

bool ib_receive(struct fabric *fabric)
{
    struct ib *ib = fabric->state;
    bool moved = false;
    for (uint32_t i = 0; i < ib->rail_count; i++) {
        if (ib->rails[i].in_flight)
            moved |= reap(fabric, i);
        if (ib->rails[i].flusher)
            moved |= flusher_serve(fabric, &ib->rails[i], find_key);
    }
    return moved;
}
