/* How messages travel between processes. All jobs share the connections.
 *
 * A process opens one connection to each process that it sends to: a Unix socket within a domain,
 * and TCP otherwise. Messages go one way on it, each as a frame, and receipts come back.
 *
 *   F1 A connection is opened with the secret of the job whose message is first in line. Each frame
 *      is signed with the secret of its own job, over the connection's nonce.
 *   F2 On TCP the sender keeps a message until the receiver has acknowledged it. After a reset it
 *      connects again and repeats what it has kept, and the receiver drops repeats by their
 *      sequence numbers. So messages arrive once and in order, or the peer is reported lost.
 *   F3 A frame for a rank that has left bounces: its header comes back as a receipt.
 *   F4 A sender closes an idle connection with a last frame that says so, and resets one that it
 *      gives up. So any other end shows that its process has ended, or has left all its jobs.
 *   F5 Such an end also shows that nothing is missing, unless the last frame warned otherwise. An
 *      empty frame gives or withdraws that warning when no message does.
 *
 * A process that ends with a receipt unread resets its connection, which shows nothing. So receipts
 * are rare: an acknowledgement comes only when the sender asks for it. */
#ifndef BOOTSTRAP_CONTROL_FRAME_H
#define BOOTSTRAP_CONTROL_FRAME_H

#include "bootstrap/socket/secret.h"
#include "bootstrap/socket/socket.h"
#include "lib/work_queue.h"

/* Bounds how long one job's message can hold up another's. */
#define MAX_FRAME_BYTES (256 * KIB)

enum {
    FRAME_CLOSES = 1,          /* F4 */
    FRAME_MAY_NOT_BE_LAST = 2, /* F5 */
    FRAME_ASKS_FOR_ACK = 4,    /* F2 */
    MESSAGE_BOUNCES = 8,       /* F3; others are dropped */
    MESSAGE_MUST_ARRIVE = 16,  /* or the sender's job fails; see needs_report() in peer.c */
    MESSAGE_IS_REQUEST = 32,
    MESSAGE_SERVICE_FLAG = 64, /* this and those above are the service's own */
};

/* As a receipt with no destination, it acknowledges all up to its sequence number. */
struct message_header {
    uint64_t sequence;
    uint64_t source, destination; /* the two ranks' ids; see struct rank_info */
    uint64_t tag;
    uint32_t from, to; /* ranks */
    uint32_t bytes;
    uint8_t service, fd_count;
    uint16_t flags;
};

struct message {
    struct work_item item; /* for a handler that passes the message to a work queue */
    STAILQ_ENTRY(message) link;
    int *fds;       /* behind the data */
    bool lacks_fds; /* the process had no room for them, and fd_count is 0 */
    /* Of a message that is being sent. It may outlive its job. */
    bool was_written;
    uint64_t end_offset; /* in the latest connection that it was written to */
    struct secret secret;

    /* The frame. */
    struct message_header header;
    struct sha256_digest signature;
    char data[];
};

STAILQ_HEAD(message_list, message);

#define FRAME_HEAD_BYTES (offsetof(struct message, data) - offsetof(struct message, header))

/* Has room for the header's bytes and descriptors, which start as -1. NULL without memory. */
struct message *message_alloc(const struct message_header *header);

/* Closes the message's descriptors. NULL is accepted. */
void message_free(struct message *message);
void message_list_free(struct message_list *list);

/* Frees the message, but for its first descriptor. Returns that, or -1 if there is none. */
int message_take_fd(struct message *message);

struct sha256_digest frame_sign(const struct message_header *header, const struct secret *secret,
                                const struct nonce *nonce);

#endif
