/* The calls that an open group has noted for one communicator. */
#ifndef COLLECTIVES_COMM_PENDING_OPS_H
#define COLLECTIVES_COMM_PENDING_OPS_H

#include "collectives/exec/executor.h"

struct transfer_call {
    void *buffer;
    uint64_t bytes;
    uint32_t peer;
    bool sends;
    bool is_refused; /* then only the peer, the direction and the stream count */
    chorale_stream stream;
    uint32_t key;
};

/* Starts zeroed. Its arrays are kept from group to group. */
struct agenda {
    struct call *calls;
    struct transfer *transfers;
    chorale_stream *streams;
    struct batch_queue *queues;
    uint32_t call_count, transfer_count, stream_count;
    uint32_t call_capacity, transfer_capacity, stream_capacity, queue_capacity;
    uint16_t *refusals; /* see struct batch; NULL until there is one */
    struct batch batch;
};

/* These leave out the stream. */
chorale_status agenda_add_call(struct agenda *agenda, const struct call *call);
chorale_status agenda_add_transfer(struct agenda *agenda, const struct transfer_call *call);

bool agenda_uses_stream(const struct agenda *agenda, chorale_stream stream);
chorale_status agenda_add_stream(struct agenda *agenda, chorale_stream stream);

/* Turns all that it holds into refusals. */
void agenda_refuse_all(struct agenda *agenda);

/* Fills in the agenda's batch, which is valid until it is cleared. If the rank's sends to itself do
 * not match its receives, it leaves them all out and returns CHORALE_ERR_USAGE. */
chorale_status agenda_make_batch(struct agenda *agenda, const struct job *job);

/* Empties the agenda, and frees its calls' extents. */
void agenda_clear(struct agenda *agenda);
void agenda_free(struct agenda *agenda);

#endif
