/* The receiving end of a connection of frame.h. All of it needs the control lock. */
#ifndef BOOTSTRAP_CONTROL_RECEIVER_H
#define BOOTSTRAP_CONTROL_RECEIVER_H

#include "bootstrap/control/event_loop.h"
#include "bootstrap/control/frame.h"

struct receiver {
    struct event_source source; /* its owner calls receiver_next() from it */
    bool is_unix;
    int fd, error;
    struct nonce nonce;
    uint64_t sequence; /* the latest; it outlasts a connection */
    bool is_complete;  /* F5: an end of the connection now would leave nothing out */
    bool owes_ack;

    /* The frame that is being read. */
    struct {
        struct message_header header;
        struct sha256_digest signature;
    } head;
    size_t head_bytes, data_bytes;
    struct message *message; /* NULL if there was no memory for it */
    int fds[MAX_PASSED_FDS];
    size_t fd_count;
};

enum receiver_event {
    RECEIVER_IDLE,
    RECEIVER_MESSAGE,
    /* After these three the receiver is closed. */
    RECEIVER_CLOSED, /* F4: the connection was idle */
    RECEIVER_ENDED,  /* F4: it was not */
    RECEIVER_BROKEN, /* with `error` */
};

/* Takes over `fd`, even on failure. The receiver must be closed. */
bool receiver_open(struct receiver *receiver, int fd, const struct nonce *nonce);
void receiver_close(struct receiver *receiver);

/* With RECEIVER_MESSAGE, `head` describes a frame whose signature has yet to be checked. The caller
 * owns *message, which is NULL if there was no memory for it. */
enum receiver_event receiver_next(struct receiver *receiver, struct message **message);

/* F3, for the latest frame. */
void receiver_bounce(struct receiver *receiver);

/* F2, if a frame has asked for it. */
void receiver_acknowledge(struct receiver *receiver);

#endif
