/* A message that gets one reply, from the handler of its service. Any thread may call these. */
#ifndef BOOTSTRAP_CONTROL_REQUEST_H
#define BOOTSTRAP_CONTROL_REQUEST_H

#include "bootstrap/control/message.h"

/* Starts zeroed, and may be used again once it is over. */
struct request {
    struct watch watch;
    /* Runs under the control lock when the request ends, unless it is cancelled. May be NULL. */
    void (*on_end)(struct request *);
    uint32_t peer;
    void *reply;
    size_t reply_bytes;
    uint64_t number, deadline_ns;
    atomic_bool is_pending;
    int error; /* once it is over: 0, or an errno. ECONNREFUSED means that the rank has left */
    LIST_ENTRY(request) link;
};

chorale_status requests_open(struct job *job);
void requests_close(struct job *job);

/* It sets the tag and flags of `outgoing`. The timeout takes effect in request_poll(). */
void request_start(const struct job *job, uint32_t peer, struct outgoing outgoing, void *reply,
                   size_t reply_bytes, uint64_t timeout_ns, struct request *request);

/* Both return whether the request is over. The second blocks until then or the deadline. */
bool request_poll(struct request *request);
bool request_wait(struct request *request, uint64_t deadline_ns);

/* A request that is over is accepted. */
void request_cancel(struct request *request);

/* Frees the message. A failure fails the job, because the peer would wait in vain. */
void request_reply(struct job *job, struct message *message, const void *reply, size_t bytes);

#endif
