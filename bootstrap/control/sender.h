/* The sending end of a connection of frame.h. All of it needs the control lock. */
#ifndef BOOTSTRAP_CONTROL_SENDER_H
#define BOOTSTRAP_CONTROL_SENDER_H

#include "bootstrap/control/event_loop.h"
#include "bootstrap/control/frame.h"
#include "bootstrap/socket/connect.h"

/* The `service` of the hello that opens such a connection. Its `tag` is 1 on a Unix socket. */
#define SERVICE_OF_FRAMES 0

struct sender {
    struct event_source source;    /* its owner calls sender_serve() from it */
    struct listen_address address; /* with no endpoints, the Unix socket is used */
    uint64_t process;              /* that the hello comes from */

    struct message_list queue;
    size_t queued_bytes;
    struct message *unwritten; /* the first in the queue that has yet to be written whole */
    size_t written_bytes;      /* of that */
    size_t unasked_bytes;      /* written since an acknowledgement was last asked for */
    uint64_t progress_ns;      /* when the queue last moved, or began to wait */
    bool has_lost_peer;        /* so a later connection cannot show that nothing is missing */

    bool is_connecting;
    bool is_prompt; /* see struct connector */
    struct connector connector;
    uint32_t tries; /* since a connection last lasted */
    int fd, error;
    uint64_t offset; /* bytes written to it */
    bool wants_room, is_congested;
    bool has_warned; /* F5, in its latest frame */
    struct message_header receipt;
    size_t receipt_bytes;
};

enum sender_event {
    SENDER_IDLE,
    SENDER_BOUNCED, /* F3 */
    SENDER_RESET,   /* sender_resume() connects again */
    SENDER_FAILED,  /* with `error`. The owner must call sender_give_up() */
};

void sender_init(struct event_source source, uint64_t process, struct sender *sender);

/* Resets the connection, and moves the queue to `dropped`. */
void sender_give_up(struct sender *sender, struct message_list *dropped);

/* F4, for a process that has left all its jobs. Frees the queue. */
void sender_close(struct sender *sender);

static inline bool sender_is_open(const struct sender *sender)
{
    return sender->fd >= 0 || sender->is_connecting;
}

/* Takes over the message. It reports nothing itself, so it is safe inside any callback. */
void sender_push(struct sender *sender, struct message *message);

/* Writes what it can, or starts to connect if there is anything to write. */
void sender_resume(struct sender *sender);

/* Call it until it is idle, also after each wake and tick. */
enum sender_event sender_serve(struct sender *sender, struct message_header *bounced);

void sender_tick(struct sender *sender);

/* Whether a queued message would arrive even if this process ended now. */
bool sender_has_delivered(const struct sender *sender, const struct message *message);

/* F4. While messages are kept it only asks for their acknowledgement, and must be called again. */
void sender_close_if_idle(struct sender *sender);

#endif
