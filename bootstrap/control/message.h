/* Tagged messages between ranks, for set-up. A sender dials the peer once and keeps the socket. On
 * it each letter is an envelope, its descriptors and its bytes. The peer's desk takes letters in
 * with no call from the application, so a sender never waits for one.
 *
 * Letters with descriptors go over a Unix socket. Those of one kind and tag keep their order. Any
 * thread may use the mail, and one that waits for a peer holds up none that write to others.
 *
 * A sender's socket has no time limit, because a stopped peer would run it out. The desk's end of
 * it notices a cut or a reset, and fails the job. */
#ifndef BOOTSTRAP_CONTROL_MESSAGE_H
#define BOOTSTRAP_CONTROL_MESSAGE_H

#include "bootstrap/job/job.h"

#define MAX_MESSAGE_FDS 160

/* The application's tags lie below these. */
#define MESSAGE_TAG_GATHER ((uint64_t)1 << 32)
#define MESSAGE_TAG_CHANNELS ((uint64_t)2 << 32)

struct message_header {
    uint64_t tag, bytes, fd_count;
};

/* As an envelope's `bytes`: it has none, and holds the place of a send that was refused. */
#define MESSAGE_REFUSED UINT64_MAX

struct message {
    struct message_header header;
    uint32_t peer;
    int *fds; /* behind the data */
    struct message *next;
    _Alignas(8) char data[];
};

/* Sets job->mail. */
chorale_status messages_open(struct job *job);

/* After the control thread has stopped. NULL is accepted. */
void messages_close(struct messages *messages);

/* Blocks until the letter is on its way. The descriptors stay the caller's. A failure fails the
 * job, but a refusal or a channel's offer to a peer that has left is dropped: it may never be
 * missed. */
chorale_status message_send(struct messages *messages, uint32_t peer, struct message_header header,
                            const void *data, const int *fds);

/* Waits until all letters have left this host. Returns false at the deadline, or if the job has
 * failed, as it does when a peer takes nothing for its whole timeout. */
bool messages_flush(struct messages *messages, uint64_t deadline_ns);

/* The oldest such letter that has arrived, or NULL. That of a refused send fails the job instead.
 */
struct message *message_take(struct messages *messages, uint32_t peer, uint64_t tag);

/* For a receive that was refused. It uses up the next such letter, now or when that arrives. The
 * job fails unless the send was refused too. */
void message_skip(struct messages *messages, uint32_t peer, uint64_t tag);

/* Closes its descriptors. NULL is accepted. */
void message_free(struct message *message);

#endif
