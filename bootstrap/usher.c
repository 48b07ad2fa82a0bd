#include "bootstrap/usher.h"

#include <stdlib.h>

#include "bootstrap/control.h"
#include "bootstrap/socket.h"

struct answer {
    uint32_t status;
    struct invitation invitation;
    char message[256];
};

/* It is kept until every rank has had its answer. */
struct session {
    uint64_t number;
    uint32_t answered;
    struct answer answer;
    struct session *next;
};

struct usher {
    const struct job *job;
    struct session *sessions;
    uint64_t asked[]; /* by rank */
};

static struct session *open_session(const struct usher *usher, uint64_t number)
{
    struct session *session = calloc(1, sizeof *session);
    if (!session)
        return NULL;
    struct answer *answer = &session->answer;
    session->number = number;
    answer->status = root_start(usher->job->settings.ifname, &answer->invitation);
    if (answer->status != CHORALE_OK)
        text_append(answer->message, sizeof answer->message, "%s", chorale_last_error());
    return session;
}

static void take_connection(void *context, const struct hello *hello, int fd)
{
    uint32_t peer = hello->from;
    struct usher *usher = context;
    struct session **link = &usher->sessions;
    while (*link && (*link)->number != usher->asked[peer])
        link = &(*link)->next;
    if (!*link)
        *link = open_session(usher, usher->asked[peer]);
    struct session *session = *link;
    if (session && socket_send(fd, &session->answer, sizeof session->answer, 0)) {
        usher->asked[peer]++;
        if (++session->answered == usher->job->size) {
            *link = session->next;
            free(session);
        }
    }
    fd_close(&fd);
}

chorale_status usher_open(struct job *job)
{
    if (job->rank != 0)
        return CHORALE_OK;
    job->usher = calloc(1, sizeof *job->usher + job->size * sizeof *job->usher->asked);
    if (!job->usher)
        return fail_memory("the usher");
    job->usher->job = job;
    control_set_taker(job->control, PURPOSE_MEET, take_connection, job->usher);
    return CHORALE_OK;
}

void usher_close(struct usher *usher)
{
    while (usher && usher->sessions) {
        struct session *session = usher->sessions;
        usher->sessions = session->next;
        free(session);
    }
    free(usher);
}

chorale_status usher_ask(const struct job *job, struct invitation *invitation)
{
    int fd;
    struct answer answer = {0};
    uint64_t deadline_ns = deadline_after(job->settings.timeout_ns);
    chorale_status status = job_dial(job, 0, PURPOSE_MEET, &fd);
    if (status == CHORALE_OK && !(socket_await(fd, &job->fault.event_fd, 1, deadline_ns) &&
                                  socket_receive(fd, &answer, sizeof answer, deadline_ns)))
        status = fail(CHORALE_ERR_PEER, "asking %s for a meeting: %m", job_name(job, 0).text);
    fd_close(&fd);
    if (status == CHORALE_OK &&
        (answer.status != CHORALE_OK || !invitation_is_valid(&answer.invitation)))
        return fail(CHORALE_ERR_PEER, "%s could not open a meeting: %.*s", job_name(job, 0).text,
                    (int)sizeof answer.message - 1, answer.message);
    *invitation = answer.invitation;
    return status;
}
