#include "bootstrap/control/stall_probe.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/control/request.h"

/* A wait that has not been noted for this long is over. */
#define STALE_NS (350 * MILLISECOND)

/* Threads may wait for different peers at once. The probe stays with one wait for as long as that
 * is noted this often, or it would never get an answer. */
#define SAME_WAIT_NS (150 * MILLISECOND)

/* For what a peer sent before it left to arrive, or for the failure that made it leave. */
#define DEPARTURE_NS (2 * SECOND)

/* Questions get rarer as a wait goes on. */
#define MIN_PAUSE_NS (90 * MILLISECOND)
#define MAX_PAUSE_NS (2 * SECOND)

struct stall_probe {
    struct request question;
    struct wait_state reply;
    uint64_t next_question_ns;

    struct job *job;
    struct awaited_ranks awaited;
    uint64_t call[2];
    uint64_t noted_ns;

    /* The awaited rank whose turn it is. */
    uint32_t peer;
    bool has_result;         /* an answer, or none in time */
    struct wait_state state; /* its answer during this wait */

    /* The latest that was found to have left. A kernel may name it only now and then. */
    uint32_t left_peer;
    uint64_t left_ns; /* when, or 0 */
};

static bool is_waiting(const struct stall_probe *probe)
{
    return probe->noted_ns && clock_ns() - probe->noted_ns < STALE_NS;
}

static bool is_sure(const struct stall_probe *probe)
{
    const struct wait_state *state = &probe->state;
    const struct job *job = probe->job;
    return probe->has_result &&
           (!state->is_waiting || (state->is_sure && state->awaited != job->rank &&
                                   state->culprit != job->rank && state->culprit < job->size));
}

/* Where ranks only wait in a circle, each names the next. */
static uint32_t culprit_of(const struct stall_probe *probe)
{
    return is_sure(probe) && probe->state.is_waiting ? probe->state.culprit : probe->peer;
}

static void turn_to(struct stall_probe *probe, uint32_t peer)
{
    request_cancel(&probe->question);
    probe->peer = peer;
    probe->has_result = false;
    probe->state = (struct wait_state){0};
}

static void turn_to_next(struct stall_probe *probe)
{
    const struct awaited_ranks *awaited = &probe->awaited;
    for (uint32_t i = 0; awaited->count > 1 && i < awaited->count; i++) {
        if (awaited->ranks[i] == probe->peer) {
            turn_to(probe, awaited->ranks[(i + 1) % awaited->count]);
            return;
        }
    }
}

static void take_answer(struct request *question)
{
    struct stall_probe *probe = (struct stall_probe *)question;
    probe->has_result = true;
    probe->state = question->error ? (struct wait_state){0} : probe->reply;
    if (question->error == ECONNREFUSED && !(probe->left_ns && probe->left_peer == probe->peer)) {
        probe->left_peer = probe->peer;
        probe->left_ns = clock_ns();
    }
}

static void ask_if_due(struct stall_probe *probe, uint64_t waited_ns)
{
    if (clock_ns() < probe->next_question_ns || probe->peer == probe->job->rank)
        return;
    probe->next_question_ns = deadline_after(clamp_u64(waited_ns / 16, MIN_PAUSE_NS, MAX_PAUSE_NS));
    if (probe->question.is_pending) { /* the peer is stopped, whatever it said before */
        probe->state = (struct wait_state){0};
        probe->has_result = true;
        return;
    }
    if (probe->has_result && !is_sure(probe))
        turn_to_next(probe);
    request_start(probe->job, probe->peer, (struct outgoing){.service = SERVICE_STALL_PROBE},
                  &probe->reply, sizeof probe->reply, NEVER, &probe->question);
}

static bool is_other_rank(const struct job *job, uint32_t rank)
{
    return rank != job->rank && rank < job->size;
}

static bool is_another_threads_wait(const struct stall_probe *probe,
                                    const struct awaited_ranks *awaited, uint64_t waited_ns)
{
    return awaited->count == 1 && *awaited->ranks != probe->peer &&
           is_other_rank(probe->job, *awaited->ranks) && probe->awaited.count &&
           clock_ns() - probe->noted_ns < SAME_WAIT_NS && waited_ns > SAME_WAIT_NS;
}

static struct wait_state note_wait(struct stall_probe *probe, const struct awaited_ranks *awaited,
                                   const uint64_t call[2], uint64_t waited_ns)
{
    probe->awaited.count = 0;
    for (uint32_t i = 0; i < awaited->count; i++)
        if (is_other_rank(probe->job, awaited->ranks[i])) /* a lane to itself is never the cause */
            awaited_ranks_add(&probe->awaited, awaited->ranks[i]);
    const uint32_t departed = job_departed_rank(probe->job);
    const bool awaits_departed = awaited_ranks_include(&probe->awaited, departed);
    if (!is_waiting(probe) || !awaited_ranks_include(&probe->awaited, probe->peer) ||
        (awaits_departed && probe->peer != departed)) {
        turn_to(probe, awaits_departed        ? departed
                       : probe->awaited.count ? probe->awaited.ranks[0]
                                              : probe->job->rank);
        probe->next_question_ns = min_u64(probe->next_question_ns, deadline_after(MIN_PAUSE_NS));
    }
    memcpy(probe->call, call, sizeof probe->call);
    probe->noted_ns = clock_ns();

    struct wait_state state = probe->state;
    state.awaited = probe->peer;
    state.culprit = culprit_of(probe);
    state.has_left = probe->left_ns && probe->left_peer == probe->peer &&
                     waited_ns > DEPARTURE_NS && clock_ns() - probe->left_ns > DEPARTURE_NS;
    ask_if_due(probe, waited_ns);
    return state;
}

struct wait_state stall_probe_note_wait(struct job *job, const struct awaited_ranks *awaited,
                                        const uint64_t call[2], uint64_t waited_ns)
{
    control_lock();
    struct wait_state state =
        is_another_threads_wait(job->stall_probe, awaited, waited_ns)
            ? (struct wait_state){.awaited = *awaited->ranks, .culprit = *awaited->ranks}
            : note_wait(job->stall_probe, awaited, call, waited_ns);
    control_unlock();
    return state;
}

static void answer(void *context, struct message *message)
{
    const struct stall_probe *probe = context;
    struct wait_state own = {is_waiting(probe), probe->peer, culprit_of(probe), is_sure(probe),
                             .call = {probe->call[0], probe->call[1]}};
    request_reply(probe->job, message, &own, sizeof own);
}

chorale_status stall_probe_open(struct job *job)
{
    struct stall_probe *probe = job->stall_probe = malloc(sizeof *probe);
    if (!probe)
        return fail_memory("the stall probe");
    *probe = (struct stall_probe){.question.on_end = take_answer, .job = job};
    message_set_handler(job, SERVICE_STALL_PROBE, answer, probe);
    return CHORALE_OK;
}

void stall_probe_stop(struct stall_probe *probe)
{
    if (probe)
        request_cancel(&probe->question);
}
