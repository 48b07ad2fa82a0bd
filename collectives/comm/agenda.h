/* The calls that an open group has noted for one communicator. */
#ifndef COLLECTIVES_COMM_AGENDA_H
#define COLLECTIVES_COMM_AGENDA_H

#include "collectives/exec/executor.h"

struct transfer_call {
    void *buffer;
    uint64_t bytes;
    uint32_t peer;
    bool sends;
    chorale_stream stream;
    uint32_t key;
};

/* Starts zeroed. Its arrays are kept from group to group. */
struct agenda {
    struct call *calls;
    uint32_t call_count, call_capacity;

    uint32_t transfer_count, send_count, stream_count;
    struct transfer transfers[CHORALE_MAX_TRANSFERS]; /* in the order that a batch needs */
    chorale_stream streams[CHORALE_MAX_TRANSFERS];

    struct batch batch;
    struct queue_state queues[CHORALE_MAX_TRANSFERS];
};

chorale_status agenda_add_call(struct agenda *agenda, const struct call *call);
chorale_status agenda_add_transfer(struct agenda *agenda, const struct transfer_call *call);

bool agenda_uses_stream(const struct agenda *agenda, chorale_stream stream);

/* If the rank's sends to itself do not match its receives, takes them all out and fails. */
chorale_status agenda_match_own(struct agenda *agenda, uint32_t rank);

/* Fills in the agenda's batch, which is valid until it is cleared. */
void agenda_make_batch(struct agenda *agenda);

/* Empties the agenda, and frees its calls' extents. */
void agenda_clear(struct agenda *agenda);

#endif
