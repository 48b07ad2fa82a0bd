#include "collectives/comm/agenda.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool agenda_uses_stream(const struct agenda *agenda, chorale_stream stream)
{
    for (uint32_t i = 0; i < agenda->stream_count; i++)
        if (agenda->streams[i] == stream)
            return true;
    return false;
}

static chorale_status add_stream(struct agenda *agenda, chorale_stream stream)
{
    if (agenda_uses_stream(agenda, stream))
        return CHORALE_OK;
    if (agenda->stream_count == LENGTH(agenda->streams))
        return fail(CHORALE_ERR_USAGE, "a group holds at most %zu streams for one communicator",
                    LENGTH(agenda->streams));
    agenda->streams[agenda->stream_count++] = stream;
    return CHORALE_OK;
}

chorale_status agenda_add_call(struct agenda *agenda, const struct call *call)
{
    if (agenda->call_count == agenda->call_capacity) {
        uint32_t capacity = 2 * agenda->call_capacity + 16;
        struct call *calls = reallocarray(agenda->calls, capacity, sizeof *calls);
        if (!calls)
            return fail_memory("the group's calls");
        agenda->calls = calls;
        agenda->call_capacity = capacity;
    }
    chorale_status status = add_stream(agenda, call->stream);
    if (status == CHORALE_OK)
        agenda->calls[agenda->call_count++] = *call;
    return status;
}

chorale_status agenda_add_transfer(struct agenda *agenda, const struct transfer_call *call)
{
    if (agenda->transfer_count == CHORALE_MAX_TRANSFERS)
        return fail(CHORALE_ERR_USAGE,
                    "a group holds at most CHORALE_MAX_TRANSFERS (%d) sends and receives for one "
                    "communicator",
                    CHORALE_MAX_TRANSFERS);
    if (add_stream(agenda, call->stream) != CHORALE_OK)
        return CHORALE_ERR_USAGE;
    uint32_t first = call->sends ? 0 : agenda->send_count;
    uint32_t place = call->sends ? agenda->send_count : agenda->transfer_count;
    while (place > first && agenda->transfers[place - 1].peer > call->peer)
        place--;
    struct transfer *transfer = &agenda->transfers[place];
    memmove(transfer + 1, transfer, (agenda->transfer_count++ - place) * sizeof *transfer);
    *transfer = (struct transfer){
        .buffer = call->buffer, .bytes = call->bytes, .key = call->key, .peer = call->peer};
    agenda->send_count += call->sends;
    return CHORALE_OK;
}

/* The next transfer with `peer` from *index up to `end`, or NULL. */
static const struct transfer *next_with(const struct agenda *agenda, uint32_t peer, uint32_t *index,
                                        uint32_t end)
{
    while (*index < end)
        if (agenda->transfers[(*index)++].peer == peer)
            return &agenda->transfers[*index - 1];
    return NULL;
}

static chorale_status check_own(const struct agenda *agenda, uint32_t rank)
{
    uint32_t next_send = 0, next_receive = agenda->send_count;
    for (;;) {
        const struct transfer *send = next_with(agenda, rank, &next_send, agenda->send_count);
        const struct transfer *recv =
            next_with(agenda, rank, &next_receive, agenda->transfer_count);
        if (!send && !recv)
            return CHORALE_OK;
        if (!send || !recv)
            return fail(CHORALE_ERR_USAGE,
                        "rank %u %s itself with no matching %s in the same group", rank,
                        send ? "sends to" : "receives from", send ? "receive" : "send");
        if (send->bytes != recv->bytes)
            return fail(CHORALE_ERR_USAGE,
                        "rank %u sends %" PRIu64 " bytes to itself, but receives %" PRIu64, rank,
                        send->bytes, recv->bytes);
    }
}

chorale_status agenda_match_own(struct agenda *agenda, uint32_t rank)
{
    chorale_status status = check_own(agenda, rank);
    if (status == CHORALE_OK)
        return status;
    uint32_t kept = 0, kept_sends = 0;
    for (uint32_t i = 0; i < agenda->transfer_count; i++) {
        if (agenda->transfers[i].peer == rank)
            continue;
        kept_sends += i < agenda->send_count;
        agenda->transfers[kept++] = agenda->transfers[i];
    }
    agenda->transfer_count = kept;
    agenda->send_count = kept_sends;
    return status;
}

void agenda_make_batch(struct agenda *agenda)
{
    for (uint32_t i = agenda->transfer_count; i--;) {
        struct transfer *transfer = &agenda->transfers[i];
        bool ends_queue = i + 1 == agenda->transfer_count || i + 1 == agenda->send_count ||
                          transfer[1].peer != transfer->peer;
        transfer->queue_end = ends_queue ? i + 1 : transfer[1].queue_end;
    }
    agenda->batch = (struct batch){.calls = agenda->calls,
                                   .call_count = agenda->call_count,
                                   .transfers = agenda->transfers,
                                   .transfer_count = agenda->transfer_count,
                                   .send_count = agenda->send_count,
                                   .streams = agenda->streams,
                                   .stream_count = agenda->stream_count,
                                   .queues = agenda->queues};
}

void agenda_clear(struct agenda *agenda)
{
    for (uint32_t i = 0; i < agenda->call_count; i++)
        if (agenda->calls[i].extents)
            free(agenda->calls[i].extents);
    agenda->call_count = agenda->transfer_count = agenda->send_count = agenda->stream_count = 0;
}
