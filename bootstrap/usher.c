#include "bootstrap/usher.h"

#include <errno.h>
#include <stdlib.h>

#include "bootstrap/control.h"
#include "bootstrap/socket.h"

struct answer {
    uint32_t status;
    struct referral referral;
    char message[256];
};

/* It is kept until all who will attend have had its answer. */
struct sitting {
    enum occasion occasion;
    uint32_t answered, attendance; /* the most that any has expected */
    struct answer answer;
    struct sitting *next;
    bool is_answered[]; /* by rank */
};

struct usher {
    const struct job *job;
    struct sitting *sittings;
};

/* A hello's topic is twice the attendance, plus the occasion. */
static struct sitting *open_sitting(const struct usher *usher, uint32_t topic)
{
    struct sitting *sitting =
        calloc(1, sizeof *sitting + usher->job->size * sizeof *sitting->is_answered);
    if (!sitting)
        return NULL;
    struct answer *answer = &sitting->answer;
    sitting->occasion = topic % 2;
    answer->status =
        root_start_derived(&usher->job->settings, &usher->job->secret, &answer->referral);
    if (answer->status != CHORALE_OK)
        text_append(answer->message, sizeof answer->message, "%s", chorale_last_error());
    return sitting;
}

static void take_connection(void *context, const struct hello *hello, int fd)
{
    struct usher *usher = context;
    struct sitting **link = &usher->sittings;
    while (*link && ((*link)->occasion != hello->topic % 2 || (*link)->is_answered[hello->from]))
        link = &(*link)->next;
    if (!*link)
        *link = open_sitting(usher, hello->topic);
    struct sitting *sitting = *link;
    if (sitting && socket_send(fd, &sitting->answer, sizeof sitting->answer, 0)) {
        sitting->is_answered[hello->from] = true;
        sitting->attendance = (uint32_t)max_u64(sitting->attendance, hello->topic / 2);
        if (++sitting->answered >= sitting->attendance) {
            *link = sitting->next;
            free(sitting);
        }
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
    while (usher && usher->sittings) {
        struct sitting *sitting = usher->sittings;
        usher->sittings = sitting->next;
        free(sitting);
    }
    free(usher);
}

chorale_status usher_ask(const struct job *job, enum occasion occasion, uint32_t host,
                         uint32_t attendance, int cancel_fd, struct invitation *invitation)
{
    struct answer answer;
    struct hello hello = job_hello(job, host, PURPOSE_MEET);
    hello.topic = 2 * attendance + occasion;
    uint64_t deadline_ns = deadline_after(job->settings.timeout_ns);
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
