#include "bootstrap/control/stall_probe.h"

#include <errno.h>
#include <string.h>

#include "bootstrap/job/job.h"
#include "bootstrap/socket/socket.h"

/* A wait that has not been noted for this long is over. */
#define STALE_NS (350 * MILLISECOND)

/* Threads may wait for different peers at once. The inquiry stays with one wait for as long as that
 * is noted this often, or it would never get an answer. */
#define TENURE_NS (150 * MILLISECOND)

/* For what a peer sent before it left to arrive, or for the news of why it left. */
#define DEPARTURE_NS (2 * SECOND)

/* Questions get rarer as a wait goes on, since each costs a connection. */
#define SHORTEST_PAUSE_NS (50 * MILLISECOND)
#define LONGEST_PAUSE_NS (2 * SECOND)

void stall_probe_init(struct stall_probe *stall_probe)
{
    *stall_probe = (struct stall_probe){.lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1};
}

void stall_probe_close(struct stall_probe *stall_probe)
{
    if (stall_probe->is_connecting)
        connector_cancel(&stall_probe->connector);
    stall_probe->is_connecting = false;
    fd_close(&stall_probe->fd);
}

static bool is_waiting(const struct stall_probe *stall_probe)
{
    return stall_probe->noted_ns && clock_ns() - stall_probe->noted_ns < STALE_NS;
}

static bool is_sure(const struct job *job)
{
    const struct wait_state *heard = &job->stall_probe.heard;
    return job->stall_probe.has_result &&
           (!heard->is_waiting || (heard->is_sure && heard->awaited != job->rank &&
                                   heard->culprit != job->rank && heard->culprit < job->size));
}

/* Where ranks only wait in a circle, each blames the next. */
static uint32_t culprit_of(const struct job *job)
{
    const struct stall_probe *stall_probe = &job->stall_probe;
    return is_sure(job) && stall_probe->heard.is_waiting ? stall_probe->heard.culprit
                                                         : stall_probe->awaited;
}

static void turn_to(struct stall_probe *stall_probe, uint32_t suspect)
{
    stall_probe->awaited = suspect;
    stall_probe->has_result = false;
    stall_probe->heard = (struct wait_state){0};
    stall_probe->refused_ns = 0;
}

struct wait_state stall_probe_note_wait(struct job *job, const struct awaited_ranks *awaited_ranks,
                                        const uint64_t call[2], uint64_t waited_ns)
{
    struct stall_probe *stall_probe = &job->stall_probe;
    pthread_mutex_lock(&stall_probe->lock);
    if (awaited_ranks->count == 1 && *awaited_ranks->ranks != stall_probe->awaited &&
        *awaited_ranks->ranks < job->size && *awaited_ranks->ranks != job->rank &&
        stall_probe->awaited_ranks.count && clock_ns() - stall_probe->noted_ns < TENURE_NS &&
        waited_ns > TENURE_NS) {
        pthread_mutex_unlock(&stall_probe->lock);
        return (struct wait_state){.awaited = *awaited_ranks->ranks,
                                   .culprit = *awaited_ranks->ranks};
    }
    stall_probe->awaited_ranks.count = 0;
    for (uint32_t i = 0; i < awaited_ranks->count;
         i++) /* a rank's lane to itself is never the cause */
        if (awaited_ranks->ranks[i] != job->rank && awaited_ranks->ranks[i] < job->size)
            awaited_ranks_add(&stall_probe->awaited_ranks, awaited_ranks->ranks[i]);
    if (!is_waiting(stall_probe) ||
        !awaited_ranks_include(&stall_probe->awaited_ranks, stall_probe->awaited)) {
        turn_to(stall_probe,
                stall_probe->awaited_ranks.count ? stall_probe->awaited_ranks.ranks[0] : job->rank);
        stall_probe->next_question_ns =
            min_u64(stall_probe->next_question_ns, deadline_after(SHORTEST_PAUSE_NS));
    }
    uint32_t peer = stall_probe->awaited;
    bool has_left = stall_probe->refused_ns && waited_ns > DEPARTURE_NS &&
                    clock_ns() - stall_probe->refused_ns > DEPARTURE_NS;
    memcpy(stall_probe->call, call, sizeof stall_probe->call);
    stall_probe->noted_ns = clock_ns();
    stall_probe->waited_ns = waited_ns;
    struct wait_state wait_state = stall_probe->heard;
    wait_state.awaited = peer;
    wait_state.culprit = culprit_of(job);
    pthread_mutex_unlock(&stall_probe->lock);
    if (has_left)
        fault_raise(&job->fault, CHORALE_ERR_PEER,
                    "%s has destroyed its communicator or exited, but %s is waiting for it",
                    job_name(job, peer).text, job_name(job, job->rank).text);
    return wait_state;
}

void stall_probe_answer(struct job *job, int fd)
{
    struct stall_probe *stall_probe = &job->stall_probe;
    pthread_mutex_lock(&stall_probe->lock);
    struct wait_state own = {is_waiting(stall_probe),
                             stall_probe->awaited,
                             culprit_of(job),
                             is_sure(job),
                             {stall_probe->call[0], stall_probe->call[1]}};
    pthread_mutex_unlock(&stall_probe->lock);
    socket_send(fd, &own, sizeof own, 0);
}

void stall_probe_fill_polls(const struct stall_probe *stall_probe,
                            struct pollfd polls[MAX_ENDPOINTS])
{
    for (size_t i = 0; i < MAX_ENDPOINTS; i++)
        polls[i] = stall_probe->is_connecting
                       ? stall_probe->connector.attempts[i]
                       : (struct pollfd){i ? -1 : stall_probe->fd, POLLIN, 0};
}

static void turn_to_next(struct stall_probe *stall_probe)
{
    const struct awaited_ranks *awaited_ranks = &stall_probe->awaited_ranks;
    for (uint32_t i = 0; awaited_ranks->count > 1 && i < awaited_ranks->count; i++) {
        if (awaited_ranks->ranks[i] == stall_probe->awaited) {
            turn_to(stall_probe, awaited_ranks->ranks[(i + 1) % awaited_ranks->count]);
            return;
        }
    }
}

static void ask_if_due(struct job *job)
{
    struct stall_probe *stall_probe = &job->stall_probe;
    if (!is_waiting(stall_probe) || clock_ns() < stall_probe->next_question_ns ||
        stall_probe->awaited == job->rank || fault_status(&job->fault) != CHORALE_OK)
        return;
    /* A peer that has not answered by now is stopped, whatever it said before. */
    if ((stall_probe->is_connecting || stall_probe->fd >= 0) &&
        stall_probe->asked == stall_probe->awaited) {
        stall_probe->heard = (struct wait_state){0};
        stall_probe->has_result = true;
    }
    if (stall_probe->has_result && !is_sure(job))
        turn_to_next(stall_probe);
    stall_probe_close(stall_probe);
    stall_probe->asked = stall_probe->awaited;
    struct hello hello = job_hello(job, stall_probe->asked, SERVICE_ASK);
    connector_start(&job->ranks[stall_probe->asked].listen_address, &hello,
                    &stall_probe->connector);
    stall_probe->is_connecting = true;
    stall_probe->next_question_ns =
        deadline_after(clamp_u64(stall_probe->waited_ns / 16, SHORTEST_PAUSE_NS, LONGEST_PAUSE_NS));
}

static void advance_question(struct stall_probe *stall_probe)
{
    enum connect_state state = connector_advance(&stall_probe->connector, &stall_probe->fd);
    stall_probe->is_connecting = state == CONNECT_PENDING;
    if (state == CONNECT_FAILED && stall_probe->connector.error == ECONNREFUSED &&
        stall_probe->asked == stall_probe->awaited && !stall_probe->refused_ns) {
        stall_probe->refused_ns = clock_ns();
        stall_probe->heard = (struct wait_state){0};
        stall_probe->has_result = true;
    }
}

static void hear_answer(struct stall_probe *stall_probe)
{
    struct wait_state answer;
    ssize_t got = recv(stall_probe->fd, &answer, sizeof answer, 0);
    if (got < 0 && socket_would_block())
        return;
    if (got == sizeof answer && stall_probe->asked == stall_probe->awaited) {
        stall_probe->heard = answer;
        stall_probe->has_result = true;
    }
    fd_close(&stall_probe->fd);
}

void stall_probe_serve(struct job *job)
{
    struct stall_probe *stall_probe = &job->stall_probe;
    pthread_mutex_lock(&stall_probe->lock);
    ask_if_due(job);
    if (stall_probe->is_connecting)
        advance_question(stall_probe);
    if (stall_probe->fd >= 0)
        hear_answer(stall_probe);
    pthread_mutex_unlock(&stall_probe->lock);
}
