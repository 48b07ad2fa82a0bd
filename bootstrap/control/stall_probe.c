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

void inquiry_init(struct inquiry *inquiry)
{
    *inquiry = (struct inquiry){.lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1};
}

void inquiry_close(struct inquiry *inquiry)
{
    if (inquiry->is_dialling)
        dial_cancel(&inquiry->dial);
    inquiry->is_dialling = false;
    fd_close(&inquiry->fd);
}

static bool is_waiting(const struct inquiry *inquiry)
{
    return inquiry->noted_ns && clock_ns() - inquiry->noted_ns < STALE_NS;
}

static bool is_sure(const struct job *job)
{
    const struct standing *heard = &job->inquiry.heard;
    return job->inquiry.has_result &&
           (!heard->is_waiting || (heard->is_sure && heard->awaited != job->rank &&
                                   heard->culprit != job->rank && heard->culprit < job->size));
}

/* Where ranks only wait in a circle, each blames the next. */
static uint32_t culprit_of(const struct job *job)
{
    const struct inquiry *inquiry = &job->inquiry;
    return is_sure(job) && inquiry->heard.is_waiting ? inquiry->heard.culprit : inquiry->awaited;
}

static void turn_to(struct inquiry *inquiry, uint32_t suspect)
{
    inquiry->awaited = suspect;
    inquiry->has_result = false;
    inquiry->heard = (struct standing){0};
    inquiry->refused_ns = 0;
}

struct standing inquiry_note_wait(struct job *job, const struct suspects *suspects,
                                  const uint64_t call[2], uint64_t waited_ns)
{
    struct inquiry *inquiry = &job->inquiry;
    pthread_mutex_lock(&inquiry->lock);
    if (suspects->count == 1 && *suspects->ranks != inquiry->awaited &&
        *suspects->ranks < job->size && *suspects->ranks != job->rank && inquiry->suspects.count &&
        clock_ns() - inquiry->noted_ns < TENURE_NS && waited_ns > TENURE_NS) {
        pthread_mutex_unlock(&inquiry->lock);
        return (struct standing){.awaited = *suspects->ranks, .culprit = *suspects->ranks};
    }
    inquiry->suspects.count = 0;
    for (uint32_t i = 0; i < suspects->count; i++) /* a rank's lane to itself is never the cause */
        if (suspects->ranks[i] != job->rank && suspects->ranks[i] < job->size)
            suspects_add(&inquiry->suspects, suspects->ranks[i]);
    if (!is_waiting(inquiry) || !suspects_include(&inquiry->suspects, inquiry->awaited)) {
        turn_to(inquiry, inquiry->suspects.count ? inquiry->suspects.ranks[0] : job->rank);
        inquiry->next_question_ns =
            min_u64(inquiry->next_question_ns, deadline_after(SHORTEST_PAUSE_NS));
    }
    uint32_t peer = inquiry->awaited;
    bool has_left = inquiry->refused_ns && waited_ns > DEPARTURE_NS &&
                    clock_ns() - inquiry->refused_ns > DEPARTURE_NS;
    memcpy(inquiry->call, call, sizeof inquiry->call);
    inquiry->noted_ns = clock_ns();
    inquiry->waited_ns = waited_ns;
    struct standing standing = inquiry->heard;
    standing.awaited = peer;
    standing.culprit = culprit_of(job);
    pthread_mutex_unlock(&inquiry->lock);
    if (has_left)
        fault_raise(&job->fault, CHORALE_ERR_PEER,
                    "%s has destroyed its communicator or exited, but %s is waiting for it",
                    job_name(job, peer).text, job_name(job, job->rank).text);
    return standing;
}

void inquiry_answer(struct job *job, int fd)
{
    struct inquiry *inquiry = &job->inquiry;
    pthread_mutex_lock(&inquiry->lock);
    struct standing own = {is_waiting(inquiry),
                           inquiry->awaited,
                           culprit_of(job),
                           is_sure(job),
                           {inquiry->call[0], inquiry->call[1]}};
    pthread_mutex_unlock(&inquiry->lock);
    socket_send(fd, &own, sizeof own, 0);
}

void inquiry_fill_polls(const struct inquiry *inquiry, struct pollfd polls[MAX_ENDPOINTS])
{
    for (size_t i = 0; i < MAX_ENDPOINTS; i++)
        polls[i] = inquiry->is_dialling ? inquiry->dial.attempts[i]
                                        : (struct pollfd){i ? -1 : inquiry->fd, POLLIN, 0};
}

static void turn_to_next(struct inquiry *inquiry)
{
    const struct suspects *suspects = &inquiry->suspects;
    for (uint32_t i = 0; suspects->count > 1 && i < suspects->count; i++) {
        if (suspects->ranks[i] == inquiry->awaited) {
            turn_to(inquiry, suspects->ranks[(i + 1) % suspects->count]);
            return;
        }
    }
}

static void ask_if_due(struct job *job)
{
    struct inquiry *inquiry = &job->inquiry;
    if (!is_waiting(inquiry) || clock_ns() < inquiry->next_question_ns ||
        inquiry->awaited == job->rank || fault_status(&job->fault) != CHORALE_OK)
        return;
    /* A peer that has not answered by now is stopped, whatever it said before. */
    if ((inquiry->is_dialling || inquiry->fd >= 0) && inquiry->asked == inquiry->awaited) {
        inquiry->heard = (struct standing){0};
        inquiry->has_result = true;
    }
    if (inquiry->has_result && !is_sure(job))
        turn_to_next(inquiry);
    inquiry_close(inquiry);
    inquiry->asked = inquiry->awaited;
    struct hello hello = job_hello(job, inquiry->asked, PURPOSE_ASK);
    dial_start(&job->members[inquiry->asked].contact, &hello, &inquiry->dial);
    inquiry->is_dialling = true;
    inquiry->next_question_ns =
        deadline_after(clamp_u64(inquiry->waited_ns / 16, SHORTEST_PAUSE_NS, LONGEST_PAUSE_NS));
}

static void advance_question(struct inquiry *inquiry)
{
    enum dial_state state = dial_advance(&inquiry->dial, &inquiry->fd);
    inquiry->is_dialling = state == DIAL_PENDING;
    if (state == DIAL_FAILED && inquiry->dial.error == ECONNREFUSED &&
        inquiry->asked == inquiry->awaited && !inquiry->refused_ns) {
        inquiry->refused_ns = clock_ns();
        inquiry->heard = (struct standing){0};
        inquiry->has_result = true;
    }
}

static void hear_answer(struct inquiry *inquiry)
{
    struct standing answer;
    ssize_t got = recv(inquiry->fd, &answer, sizeof answer, 0);
    if (got < 0 && socket_would_block())
        return;
    if (got == sizeof answer && inquiry->asked == inquiry->awaited) {
        inquiry->heard = answer;
        inquiry->has_result = true;
    }
    fd_close(&inquiry->fd);
}

void inquiry_serve(struct job *job)
{
    struct inquiry *inquiry = &job->inquiry;
    pthread_mutex_lock(&inquiry->lock);
    ask_if_due(job);
    if (inquiry->is_dialling)
        advance_question(inquiry);
    if (inquiry->fd >= 0)
        hear_answer(inquiry);
    pthread_mutex_unlock(&inquiry->lock);
}
