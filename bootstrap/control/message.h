/* Messages between the ranks of a job. A message has a service, a tag, bytes and descriptors. The
 * control thread passes it to the service's handler, with no call from the application. Those from
 * one rank arrive once and in order, unless that rank is lost; see frame.h.
 *
 * The process has one listener for each set of interfaces that its jobs use. Any thread may call
 * these functions, with or without the control lock, unless they say otherwise. */
#ifndef BOOTSTRAP_CONTROL_MESSAGE_H
#define BOOTSTRAP_CONTROL_MESSAGE_H

#include "bootstrap/control/event_loop.h"
#include "bootstrap/control/peer.h"
#include "bootstrap/job/job.h"

/* Lets the job be reached, and fills in the address and id of `self`. It uses the listener of
 * `parent`, or else one on the interfaces of its settings. The caller must not hold the lock. */
chorale_status mailbox_open(struct job *job, const struct job *parent, struct rank_info *self);

/* No watch of the job may be active, and the caller must not hold the lock. A job that has no
 * mailbox is accepted. */
void mailbox_close(struct job *job);

/* Runs under the control lock, owns the message, and must not block. A connection comes as a
 * message with its hello's tag and one descriptor. */
typedef void message_handler(void *context, struct message *message);

/* With NULL, no handler is running when this returns. */
void message_set_handler(struct job *job, enum service service, message_handler *handle,
                         void *context);

/* Until this call, messages wait for their handler to be set: a peer may finish starting first. */
void mailbox_stop_holding(struct job *job);

struct outgoing {
    enum service service;
    uint64_t tag;
    const void *data;
    size_t bytes; /* at most MAX_FRAME_BYTES */
    const int *fds;
    size_t fd_count; /* 0 unless job_can_pass_fds() */
    uint16_t flags;
};

/* Copies the message and its descriptors, and never waits. It fails only for lack of room. */
chorale_status message_post(const struct job *job, uint32_t peer, const struct outgoing *outgoing);

/* Needs the lock. The caller has filled in the watch's callback. */
chorale_status message_watch(const struct job *job, uint32_t peer, struct watch *watch);

#define ANY_RANK UINT32_MAX

/* Of what the job has posted. `service` may be ANY_SERVICE. */
struct backlog message_find_backlog(const struct job *job, uint32_t peer, uint8_t service);

/* Gives the job's last messages a moment to leave, since the process may end next. The last job to
 * leave also waits, unless it has failed, for a stopped peer that has no room for the goodbyes of
 * all. The caller must not hold the lock. */
void message_linger(const struct job *job);

#endif
