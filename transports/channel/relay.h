/* A tie serves all channels to one peer. It has a lane each way in host memory, apart from the
 * communicator's own, so that channels cost nothing until one is opened. Each piece is a message.
 *
 *   C1 The origin sends a put in pieces. The target copies each into its memory before R2.
 *   C2 The origin sends a get. The target queues it, and replies in pieces, in the order asked.
 *   C3 The origin sends a signal only once the channel's gets are over. The target sets it.
 *
 * The lane's order puts C3 after C1, and R2 tells the origin that a message has taken effect.
 * Taking one in never waits for a slot, so two ties cannot block each other. */
#ifndef TRANSPORTS_CHANNEL_RELAY_H
#define TRANSPORTS_CHANNEL_RELAY_H

#include <chorale/device/detail/lane.h>

#include "transports/channel/channel.h"
#include "transports/core/net.h"

#define RELAY_DEPTH 4
#define RELAY_PIECE_BYTES (256 * KIB)

enum message_kind { MESSAGE_ANSWER, MESSAGE_PUT, MESSAGE_GET, MESSAGE_REPLY, MESSAGE_SIGNAL };

/* The bytes of a put or a reply come on the next line. */
struct relay_header {
    uint64_t kind, channel, offset, bytes, value;
};

struct relay {
    struct job *job;
    const struct device *device;
    uint32_t peer;
    uint64_t opened, refused; /* channels, so far */
    chorale_channel *channels;
    struct relay *next;

    /* If the peer is near. */
    struct region inbox, outbox;
    struct exposure_table *own_table, *peer_table;

    bool is_linked;
    chorale_notice_sink sink;
    struct chorale_lane in, out;

    bool has_just_replied, has_task_waiting; /* so that the two take turns at the slots */
    uint64_t replies_taken;                  /* pieces */
    struct tasks gets;                       /* this rank's, which await their replies */
    struct tasks replies;                    /* to the peer's; `value` is the channel's number */
};

struct link_needs relay_needs(void);
void relay_link(struct relay *relay, const struct chorale_link *link);

/* NULL if it has been closed. */
chorale_channel *relay_find(const struct relay *relay, uint64_t number);

/* None of these waits. They return whether anything moved, and a failure fails the job. */

/* Takes messages in, and replies to gets. */
bool relay_serve(struct relay *relay);

bool relay_answer(const chorale_channel *channel);

/* Sends the next message for the channel's first task, which is no flush. Takes it off the queue if
 * that was its last. */
bool relay_carry(chorale_channel *channel);

/* Whether all that has been sent for the channel has taken effect. */
bool relay_has_delivered(const chorale_channel *channel);

#endif
