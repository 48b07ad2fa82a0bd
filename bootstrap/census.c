#include "bootstrap/census.h"

#include <errno.h>
#include <string.h>

#define DIALS_AT_ONCE 32

struct visit {
    uint64_t deadline_ns;
    uint32_t rank, tries;
    struct dial dial;
    bool is_under_way;
};

static void knock(const struct job *job, struct visit *visit)
{
    struct hello hello = job_hello(job, visit->rank, PURPOSE_ASK);
    dial_start(&job->members[visit->rank].contact, &hello, &visit->dial);
    visit->tries++;
}

/* `is_lost` is by rank. */
static chorale_status advance(const struct job *job, struct visit *visit, int *is_lost)
{
    int fd = -1;
    enum dial_state state = dial_advance(&visit->dial, &fd);
    fd_close(&fd);
    if (state == DIAL_FAILED && dial_is_worth_repeating(visit->dial.error, visit->tries)) {
        knock(job, visit);
        return CHORALE_OK;
    }
    if (state == DIAL_PENDING && clock_ns() < visit->deadline_ns)
        return CHORALE_OK;
    dial_cancel(&visit->dial);
    visit->is_under_way = false;
    is_lost[visit->rank] = state != DIAL_CONNECTED;
    bool is_own_fault =
        state == DIAL_FAILED && (visit->dial.error == EMFILE || visit->dial.error == ENFILE);
    return is_own_fault ? job_fail_to_dial(job, visit->rank, PURPOSE_ASK, visit->dial.error)
                        : CHORALE_OK;
}

static chorale_status visit_all(const struct job *job, struct visit *visits, int *is_lost)
{
    uint64_t patience_ns = min_u64(job->settings.network_timeout_ns, job->settings.timeout_ns);
    for (uint32_t next = 0;;) {
        struct pollfd polls[DIALS_AT_ONCE * MAX_ENDPOINTS];
        size_t count = 0;
        for (struct visit *visit = visits; visit < visits + DIALS_AT_ONCE; visit++) {
            if (!visit->is_under_way && next < job->size) {
                *visit = (struct visit){.is_under_way = true,
                                        .rank = next++,
                                        .deadline_ns = deadline_after(patience_ns)};
                knock(job, visit);
            }
            chorale_status status = visit->is_under_way ? advance(job, visit, is_lost) : CHORALE_OK;
            if (status != CHORALE_OK)
                return status;
            if (visit->is_under_way) {
                memcpy(polls + count, visit->dial.attempts, sizeof visit->dial.attempts);
                count += MAX_ENDPOINTS;
            }
        }
        if (!count && next == job->size)
            return CHORALE_OK;
        if (count)
            socket_poll(polls, count, deadline_after(10 * MILLISECOND));
    }
}

chorale_status census_take(const struct job *job, int *lost, int *count)
{
    struct visit visits[DIALS_AT_ONCE] = {0};
    chorale_status status = visit_all(job, visits, lost);
    for (size_t i = 0; i < DIALS_AT_ONCE; i++)
        if (visits[i].is_under_way)
            dial_cancel(&visits[i].dial);
    *count = 0;
    for (uint32_t rank = 0; status == CHORALE_OK && rank < job->size; rank++)
        if (lost[rank] && rank != job->rank)
            lost[(*count)++] = (int)rank;
    return status;
}
