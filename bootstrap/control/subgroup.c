#include "bootstrap/control/subgroup.h"

#include <errno.h>
#include <stdlib.h>

#include "bootstrap/control/control.h"
#include "bootstrap/socket/socket.h"

#define CANCEL_NS (500 * MILLISECOND)

/* The fields of a hello's topic. */
enum { CANCELS = 1, IS_SHRINK = 2, ATTENDANCE_SHIFT = 2, KEY_SHIFT = 23 };
_Static_assert(CHORALE_MAX_RANKS < 1 << (KEY_SHIFT - ATTENDANCE_SHIFT), "any attendance fits");

struct answer {
    uint32_t status;
    struct referral referral;
    char message[256];
};

/* It is kept until all who will attend have had its answer. */
struct sitting {
    uint32_t topic, answered;
    struct answer answer;
    struct sitting *next;
    bool is_answered[]; /* by rank */
};

struct usher {
    const struct job *job;
    struct sitting *sittings;
};

static struct sitting *open_sitting(const struct usher *usher, uint32_t topic)
{
    struct sitting *sitting =
        calloc(1, sizeof *sitting + usher->job->size * sizeof *sitting->is_answered);
    if (!sitting)
        return NULL;
    struct answer *answer = &sitting->answer;
    sitting->topic = topic;
    const struct job *job = usher->job;
    /* The parent of a refused split stays in use, so a rank may be as late as for any call. */
    uint64_t refusal_linger_ns = topic & IS_SHRINK ? 0 : job->settings.timeout_ns;
    answer->status =
        root_start_derived(&job->settings, &job->secret, refusal_linger_ns, &answer->referral);
    if (answer->status != CHORALE_OK)
        text_append(answer->message, sizeof answer->message, "%s", chorale_last_error());
    return sitting;
}

static void close_sitting(struct sitting **link)
{
    struct sitting *sitting = *link;
    *link = sitting->next;
    free(sitting);
}

static void take_connection(void *context, const struct hello *hello, int fd)
{
    struct usher *usher = context;
    bool cancels = hello->topic & CANCELS;
    uint32_t topic = hello->topic & ~CANCELS;
    uint32_t attendance = topic % (1u << KEY_SHIFT) >> ATTENDANCE_SHIFT;
    struct sitting **link = &usher->sittings;
    while (*link && ((*link)->topic != topic || (*link)->is_answered[hello->from] != cancels))
        link = &(*link)->next;
    if (!*link && !cancels)
        *link = open_sitting(usher, topic);
    struct sitting *sitting = *link;
    if (sitting && cancels) {
        close_sitting(link);
    } else if (sitting && socket_send(fd, &sitting->answer, sizeof sitting->answer, 0)) {
        sitting->is_answered[hello->from] = true;
        if (++sitting->answered >= attendance)
            close_sitting(link);
    }
    fd_close(&fd);
}

chorale_status usher_open(struct job *job)
{
    job->usher = calloc(1, sizeof *job->usher);
    if (!job->usher)
        return fail_memory("the usher");
    job->usher->job = job;
    control_set_taker(job->control, PURPOSE_MEET, take_connection, job->usher);
    return CHORALE_OK;
}

void usher_close(struct usher *usher)
{
    while (usher && usher->sittings)
        close_sitting(&usher->sittings);
    free(usher);
}

static struct hello hello_for(const struct job *job, uint32_t host, struct occasion occasion)
{
    struct hello hello = job_hello(job, host, PURPOSE_MEET);
    hello.topic = (uint32_t)occasion.key << KEY_SHIFT | occasion.attendance << ATTENDANCE_SHIFT |
                  (occasion.is_shrink ? IS_SHRINK : 0);
    return hello;
}

void usher_cancel(const struct job *job, uint32_t host, struct occasion occasion)
{
    struct hello hello = hello_for(job, host, occasion);
    hello.topic |= CANCELS;
    uint64_t deadline_ns = deadline_after(CANCEL_NS);
    int fd = dial_and_wait(&job->members[host].contact, &hello, deadline_ns, -1);
    if (fd >= 0)
        socket_await(fd, NULL, 0, deadline_ns); /* for the host to hang up */
    fd_close(&fd);
}

chorale_status usher_ask(const struct job *job, uint32_t host, struct occasion occasion,
                         uint64_t patience_ns, int cancel_fd, struct invitation *invitation)
{
    struct answer answer;
    struct hello hello = hello_for(job, host, occasion);
    uint64_t deadline_ns = deadline_after(patience_ns);
    int fd = dial_and_wait(&job->members[host].contact, &hello, deadline_ns, cancel_fd);
    bool is_answered = fd >= 0 && socket_await(fd, &cancel_fd, 1, deadline_ns) &&
                       socket_receive(fd, &answer, sizeof answer, deadline_ns);
    int cause = errno;
    fd_close(&fd);
    if (!is_answered)
        return job_fail_to_dial(job, host, PURPOSE_MEET, cause);
    if (answer.status != CHORALE_OK || !referral_is_valid(&answer.referral))
        return fail(CHORALE_ERR_PEER, "%s could not open a meeting: %.*s", job_name(job, host).text,
                    (int)sizeof answer.message - 1, answer.message);
    *invitation = invitation_from(&answer.referral, &job->secret);
    return CHORALE_OK;
}
