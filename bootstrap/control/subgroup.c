#include "bootstrap/control/subgroup.h"

#include <stdlib.h>
#include <string.h>

#include "bootstrap/control/request.h"
#include "bootstrap/rendezvous/server.h"

#define CANCEL_NS (500 * MILLISECOND)

struct answer {
    uint32_t status;
    struct derived_id id;
    char message[256];
};

/* A pending shrink. Freed once every expected rank has fetched its id. */
struct pending_subgroup {
    struct subgroup_kind kind;
    uint32_t answered;
    struct answer answer;
    TAILQ_ENTRY(pending_subgroup) link;
    bool is_answered[]; /* by rank */
};

struct subgroups {
    struct job *job;
    TAILQ_HEAD(, pending_subgroup) pending; /* the oldest first */
};

/* NULL if there is no memory. */
static struct pending_subgroup *add_pending(struct subgroups *subgroups, struct subgroup_kind kind)
{
    const struct job *job = subgroups->job;
    struct pending_subgroup *pending =
        calloc(1, sizeof *pending + job->size * sizeof *pending->is_answered);
    if (!pending)
        return NULL;
    struct answer *answer = &pending->answer;
    pending->kind = kind;
    answer->status = rendezvous_server_start_derived(&job->settings, &job->secret, &answer->id);
    if (answer->status != CHORALE_OK)
        text_append(answer->message, sizeof answer->message, "%s", chorale_last_error());
    TAILQ_INSERT_TAIL(&subgroups->pending, pending, link);
    return pending;
}

static void take_request(void *context, struct message *message)
{
    struct subgroups *subgroups = context;
    uint32_t rank = message->header.from;
    struct subgroup_kind kind = {0};
    memcpy(&kind, message->data, min_u64(message->header.bytes, sizeof kind));
    struct pending_subgroup *pending;
    TAILQ_FOREACH (pending, &subgroups->pending, link)
        if (pending->kind.key == kind.key && pending->kind.expected_ranks == kind.expected_ranks &&
            pending->is_answered[rank] == !!kind.cancels)
            break;
    if (!pending && !kind.cancels)
        pending = add_pending(subgroups, kind);
    struct answer none = {CHORALE_ERR_SYSTEM, .message = "out of memory"};
    request_reply(subgroups->job, message, pending ? &pending->answer : &none, sizeof none);
    if (!pending)
        return;
    pending->is_answered[rank] = true;
    if (kind.cancels || ++pending->answered >= kind.expected_ranks) {
        TAILQ_REMOVE(&subgroups->pending, pending, link);
        free(pending);
    }
}

chorale_status subgroups_open(struct job *job)
{
    struct subgroups *subgroups = job->subgroups = malloc(sizeof *subgroups);
    if (!subgroups)
        return fail_memory("the list of shrinks");
    subgroups->job = job;
    TAILQ_INIT(&subgroups->pending);
    message_set_handler(job, SERVICE_SUBGROUP, take_request, subgroups);
    return CHORALE_OK;
}

void subgroups_close(struct subgroups *subgroups)
{
    if (!subgroups)
        return;
    for (struct pending_subgroup *each = TAILQ_FIRST(&subgroups->pending), *next; each;
         each = next) {
        next = TAILQ_NEXT(each, link);
        free(each);
    }
    free(subgroups);
}

/* Returns 0, or an errno. */
static int ask(const struct job *job, uint32_t host, struct subgroup_kind kind, uint64_t timeout_ns,
               struct answer *answer)
{
    struct request request = {0};
    request_start(job, host, (struct outgoing){SERVICE_SUBGROUP, .data = &kind, sizeof kind},
                  answer, sizeof *answer, timeout_ns, &request);
    request_wait(&request, NEVER);
    return request.error;
}

void subgroup_cancel(const struct job *job, uint32_t host, struct subgroup_kind kind)
{
    kind.cancels = true;
    ask(job, host, kind, CANCEL_NS, &(struct answer){0});
}

chorale_status subgroup_ask(const struct job *job, uint32_t host, struct subgroup_kind kind,
                            uint64_t timeout_ns, struct unique_id *id)
{
    struct answer answer;
    int error = ask(job, host, kind, timeout_ns, &answer);
    if (error)
        return job_fail_to_connect(job, host, error);
    if (answer.status != CHORALE_OK || !derived_id_is_valid(&answer.id))
        return fail(CHORALE_ERR_PEER, "%s could not start a rendezvous server: %.*s",
                    job_name(job, host).text, (int)sizeof answer.message - 1, answer.message);
    *id = unique_id_from(&answer.id, &job->secret);
    return CHORALE_OK;
}
