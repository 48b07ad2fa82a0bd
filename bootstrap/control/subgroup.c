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
    struct derived_id derived_id;
    char message[256];
};

/* It is kept until all who will attend have had its answer. */
struct sitting {
    uint32_t tag, answered;
    struct answer answer;
    struct sitting *next;
    bool is_answered[]; /* by rank */
};

struct subgroup {
    const struct job *job;
    struct sitting *sittings;
};

static struct sitting *open_sitting(const struct subgroup *subgroup, uint32_t tag)
{
    struct sitting *sitting =
        calloc(1, sizeof *sitting + subgroup->job->size * sizeof *sitting->is_answered);
    if (!sitting)
        return NULL;
    struct answer *answer = &sitting->answer;
    sitting->tag = tag;
    const struct job *job = subgroup->job;
    /* The parent of a refused split stays in use, so a rank may be as late as for any call. */
    uint64_t refusal_linger_ns = tag & IS_SHRINK ? 0 : job->settings.timeout_ns;
    answer->status = rendezvous_server_start_derived(&job->settings, &job->secret,
                                                     refusal_linger_ns, &answer->derived_id);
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
    struct subgroup *subgroup = context;
    bool cancels = hello->tag & CANCELS;
    uint32_t tag = hello->tag & ~CANCELS;
    uint32_t expected_ranks = tag % (1u << KEY_SHIFT) >> ATTENDANCE_SHIFT;
    struct sitting **link = &subgroup->sittings;
    while (*link && ((*link)->tag != tag || (*link)->is_answered[hello->from] != cancels))
        link = &(*link)->next;
    if (!*link && !cancels)
        *link = open_sitting(subgroup, tag);
    struct sitting *sitting = *link;
    if (sitting && cancels) {
        close_sitting(link);
    } else if (sitting && socket_send(fd, &sitting->answer, sizeof sitting->answer, 0)) {
        sitting->is_answered[hello->from] = true;
        if (++sitting->answered >= expected_ranks)
            close_sitting(link);
    }
    fd_close(&fd);
}

chorale_status subgroup_open(struct job *job)
{
    job->subgroup = calloc(1, sizeof *job->subgroup);
    if (!job->subgroup)
        return fail_memory("the usher");
    job->subgroup->job = job;
    control_set_handler(job->control, SERVICE_MEET, take_connection, job->subgroup);
    return CHORALE_OK;
}

void subgroup_close(struct subgroup *subgroup)
{
    while (subgroup && subgroup->sittings)
        close_sitting(&subgroup->sittings);
    free(subgroup);
}

static struct hello hello_for(const struct job *job, uint32_t host,
                              struct subgroup_kind subgroup_kind)
{
    struct hello hello = job_hello(job, host, SERVICE_MEET);
    hello.tag = (uint32_t)subgroup_kind.key << KEY_SHIFT |
                subgroup_kind.expected_ranks << ATTENDANCE_SHIFT |
                (subgroup_kind.is_shrink ? IS_SHRINK : 0);
    return hello;
}

void subgroup_cancel(const struct job *job, uint32_t host, struct subgroup_kind subgroup_kind)
{
    struct hello hello = hello_for(job, host, subgroup_kind);
    hello.tag |= CANCELS;
    uint64_t deadline_ns = deadline_after(CANCEL_NS);
    int fd = connect_and_wait(&job->ranks[host].listen_address, &hello, deadline_ns, -1);
    if (fd >= 0)
        socket_await(fd, NULL, 0, deadline_ns); /* for the host to hang up */
    fd_close(&fd);
}

chorale_status subgroup_ask(const struct job *job, uint32_t host,
                            struct subgroup_kind subgroup_kind, uint64_t patience_ns, int cancel_fd,
                            struct unique_id *unique_id)
{
    struct answer answer;
    struct hello hello = hello_for(job, host, subgroup_kind);
    uint64_t deadline_ns = deadline_after(patience_ns);
    int fd = connect_and_wait(&job->ranks[host].listen_address, &hello, deadline_ns, cancel_fd);
    bool is_answered = fd >= 0 && socket_await(fd, &cancel_fd, 1, deadline_ns) &&
                       socket_receive(fd, &answer, sizeof answer, deadline_ns);
    int cause = errno;
    fd_close(&fd);
    if (!is_answered)
        return job_fail_to_connect(job, host, SERVICE_MEET, cause);
    if (answer.status != CHORALE_OK || !derived_id_is_valid(&answer.derived_id))
        return fail(CHORALE_ERR_PEER, "%s could not open a meeting: %.*s", job_name(job, host).text,
                    (int)sizeof answer.message - 1, answer.message);
    *unique_id = unique_id_from(&answer.derived_id, &job->secret);
    return CHORALE_OK;
}
