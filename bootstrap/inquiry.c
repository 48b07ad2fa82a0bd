#include "bootstrap/inquiry.h"

#include <errno.h>
#include <string.h>

#include "bootstrap/job.h"
#include "bootstrap/socket.h"

/* A wait that has not been noted for this long is over. */
#define STALE_NS (350 * MILLISECOND)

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

/* Where ranks wait in a circle, each blames the next. */
static uint32_t culprit_of(const struct job *job)
{
    const struct inquiry *inquiry = &job->inquiry;
    uint32_t named = inquiry->heard.culprit;
    return inquiry->heard.is_waiting && named != job->rank && named < job->size ? named
                                                                                : inquiry->awaited;
}

struct standing inquiry_note_wait(struct job *job, uint32_t peer, const uint64_t call[2],
                                  uint64_t waited_ns)
{
    struct inquiry *inquiry = &job->inquiry;
    pthread_mutex_lock(&inquiry->lock);
    if (peer != inquiry->awaited || !is_waiting(inquiry)) {
        inquiry->heard = (struct standing){0};
        inquiry->refused_ns = 0;
    }
    bool has_left = inquiry->refused_ns && waited_ns > DEPARTURE_NS &&
                    clock_ns() - inquiry->refused_ns > DEPARTURE_NS;
    inquiry->awaited = peer;
    memcpy(inquiry->call, call, sizeof inquiry->call);
    inquiry->noted_ns = clock_ns();
    inquiry->waited_ns = waited_ns;
    struct standing standing = inquiry->heard;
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
    struct standing own = {
        is_waiting(inquiry), culprit_of(job), {inquiry->call[0], inquiry->call[1]}};
    pthread_mutex_unlock(&inquiry->lock);
    socket_send(fd, &own, sizeof own, 0);
}

void inquiry_fill_polls(const struct inquiry *inquiry, struct pollfd polls[MAX_ENDPOINTS])
{
    for (size_t i = 0; i < MAX_ENDPOINTS; i++)
        polls[i] = inquiry->is_dialling ? inquiry->dial.attempts[i]
                                        : (struct pollfd){i ? -1 : inquiry->fd, POLLIN, 0};
}

static void ask_if_due(struct job *job)
{
    struct inquiry *inquiry = &job->inquiry;
    if (!is_waiting(inquiry) || clock_ns() < inquiry->next_question_ns ||
        inquiry->awaited == job->rank || fault_status(&job->fault) != CHORALE_OK)
        return;
    /* A peer that has not answered by now is stopped, whatever it said before. */
    if (inquiry->is_dialling || inquiry->fd >= 0)
        inquiry->heard = (struct standing){0};
    inquiry_close(inquiry);
    inquiry->asked = inquiry->awaited;
    struct hello hello = job_hello(job, inquiry->asked, PURPOSE_ASK);
    dial_start(&job->members[inquiry->asked].contact, &hello, &inquiry->dial);
    inquiry->is_dialling = true;
    inquiry->next_question_ns =
        deadline_after(clamp_u64(inquiry->waited_ns / 4, SHORTEST_PAUSE_NS, LONGEST_PAUSE_NS));
}

static void advance_question(struct inquiry *inquiry)
{
    enum dial_state state = dial_advance(&inquiry->dial, &inquiry->fd);
    inquiry->is_dialling = state == DIAL_PENDING;
    if (state == DIAL_FAILED && inquiry->dial.error == ECONNREFUSED &&
        inquiry->asked == inquiry->awaited && !inquiry->refused_ns)
        inquiry->refused_ns = clock_ns();
}

static void hear_answer(struct inquiry *inquiry)
{
    struct standing answer;
    ssize_t got = recv(inquiry->fd, &answer, sizeof answer, 0);
    if (got < 0 && socket_would_block())
        return;
    if (got == sizeof answer && inquiry->asked == inquiry->awaited)
        inquiry->heard = answer;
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
