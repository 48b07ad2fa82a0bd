#include "bootstrap/control/liveness.h"

#include <errno.h>
#include <string.h>

#include "bootstrap/control/shrinks.h"
#include "lib/backoff.h"

#define QUERIES_AT_ONCE 32

/* A rank refuses connections a moment before the ranks beside it see its connections end. So a
 * check that is inconclusive is repeated. */
#define MAX_PASSES 10
#define PASS_PAUSE_NS (100 * MILLISECOND)

/* The shorter timeout for a rank that was silent in the previous check. */
#define STILL_SILENT_NS SECOND

/* What is known of a rank. The last two say whether a neighbour that answers saw its end (C4). */
enum { ANSWERS = 1, IS_SILENT = 2, END_WAS_SEEN = 4, END_WAS_MISSED = 8 };

struct liveness {
    struct job *job;
    int *marks; /* by rank */
    bool may_have_been_silent;
};

static chorale_status mark(struct liveness *liveness, const struct query *query) /* C1 */
{
    struct job *job = liveness->job;
    const struct report *report = &query->report;
    uint32_t rank = query->request.peer;
    int error = query->request.error;
    if (error == EMFILE || error == ENFILE || error == ENOMEM)
        return job_fail_to_connect(job, rank, error);
    job->ranks[rank].is_silent = error == ETIMEDOUT;
    if (!error && report->has_dropped_asker)
        return fail(CHORALE_ERR_PEER, "%s has gone on without %s", job_name(job, rank).text,
                    job_name(job, job->rank).text);
    if (error == ECONNREFUSED || (!error && report->is_in_doubt))
        return CHORALE_OK;
    if (error || shrinks_have_dropped(job->shrinks, rank)) {
        liveness->marks[rank] |= IS_SILENT;
        return CHORALE_OK;
    }
    liveness->marks[rank] |= ANSWERS;
    liveness->may_have_been_silent |= report->may_have_been_silent;
    for (enum ring_side side = 0; side < SIDES; side++)
        liveness->marks[job_rank_beside(job, rank, side)] |=
            report->saw_end[side] ? END_WAS_SEEN : END_WAS_MISSED;
    return CHORALE_OK;
}

/* Each rank starts with itself, so that all do not ask the same ranks at once. */
static chorale_status ask_all(struct liveness *liveness, struct query *queries)
{
    const struct job *job = liveness->job;
    bool is_open[QUERIES_AT_ONCE] = {0};
    struct backoff backoff = {0};
    for (uint32_t asked = 0, answered = 0; answered < job->size; backoff_pause(&backoff)) {
        for (size_t i = 0; i < QUERIES_AT_ONCE; i++) {
            if (!is_open[i] && asked < job->size) {
                uint32_t rank = (job->rank + asked++) % job->size;
                uint64_t limit_ns = job->ranks[rank].is_silent ? STILL_SILENT_NS : NEVER;
                query_start(job, rank, 0, min_u64(job_peer_timeout_ns(job), limit_ns), &queries[i]);
                is_open[i] = true;
            }
            if (!is_open[i] || !request_poll(&queries[i].request))
                continue;
            chorale_status status = mark(liveness, &queries[i]);
            if (status != CHORALE_OK)
                return status;
            is_open[i] = false;
            answered++;
            backoff = (struct backoff){0};
        }
    }
    return CHORALE_OK;
}

static chorale_status probe_all(struct liveness *liveness)
{
    const struct job *job = liveness->job;
    struct query queries[QUERIES_AT_ONCE] = {0};
    memset(liveness->marks, 0, job->size * sizeof *liveness->marks);
    chorale_status status = ask_all(liveness, queries);
    for (size_t i = 0; i < QUERIES_AT_ONCE; i++)
        request_cancel(&queries[i].request);
    /* A rank that is too busy to answer itself in time may have been silent to others. */
    liveness->may_have_been_silent |= !(liveness->marks[job->rank] & ANSWERS);
    liveness->marks[job->rank] = ANSWERS;
    return status;
}

/* The ranks whose marks, of those in `mask`, are `wanted`. */
struct rank_count {
    uint32_t count, first;
    bool is_quorum;
};

static struct rank_count count_ranks(const struct liveness *liveness, int mask, int wanted)
{
    struct rank_count rank_count = {0};
    uint32_t size = liveness->job->size;
    for (uint32_t rank = 0; rank < size; rank++)
        if ((liveness->marks[rank] & mask) == wanted && !rank_count.count++)
            rank_count.first = rank;
    rank_count.is_quorum =
        2 * rank_count.count > size || (2 * rank_count.count == size && rank_count.first == 0);
    return rank_count;
}

/* Returns CHORALE_IN_PROGRESS for a failure that another pass may mend. */
static chorale_status decide(const struct liveness *liveness)
{
    const struct job *job = liveness->job;
    struct rank_count answering = count_ranks(liveness, ANSWERS, ANSWERS);
    struct rank_count silent = count_ranks(liveness, IS_SILENT, IS_SILENT);
    struct rank_count unseen = count_ranks(liveness, ANSWERS | END_WAS_SEEN, 0);
    struct rank_count missed =
        count_ranks(liveness, ANSWERS | END_WAS_SEEN | END_WAS_MISSED, END_WAS_MISSED);
    if (answering.is_quorum) /* C2 */
        return CHORALE_OK;
    if (silent.count)
        return fail(CHORALE_ERR_PEER,
                    "%s is silent, and only %u of %u ranks answer %s; to drop a silent rank takes "
                    "more than half of them, or half with rank 0",
                    job_name(job, silent.first).text, answering.count, job->size,
                    job_name(job, job->rank).text);
    if (!unseen.is_quorum || (!missed.count && !liveness->may_have_been_silent)) /* C4, C5 */
        return CHORALE_OK;
    return fail(CHORALE_IN_PROGRESS,
                "%s has left, and may have gone on without %s, whom only %u of %u ranks answer",
                job_name(job, missed.count ? missed.first : unseen.first).text,
                job_name(job, job->rank).text, answering.count, job->size);
}

static chorale_status probe_and_decide(struct liveness *liveness)
{
    struct job *job = liveness->job;
    if (job->shrinks->is_in_doubt) /* C6 */
        return fail(CHORALE_ERR_PEER,
                    "%s lost the others at the very end of a shrink, and they may have gone on "
                    "without it",
                    job_name(job, job->rank).text);
    for (int passes = 1;; passes++) {
        chorale_status status = probe_all(liveness);
        if (status == CHORALE_OK)
            status = decide(liveness);
        if (status != CHORALE_IN_PROGRESS)
            return status;
        if (passes == MAX_PASSES)
            return CHORALE_ERR_PEER;
        socket_poll(NULL, 0, deadline_after(PASS_PAUSE_NS));
    }
}

chorale_status liveness_find_lost(struct job *job, int *lost, int *count)
{
    chorale_status status = probe_and_decide(&(struct liveness){job, lost, false});
    *count = 0;
    for (uint32_t rank = 0; status == CHORALE_OK && rank < job->size; rank++)
        if (!(lost[rank] & ANSWERS))
            lost[(*count)++] = (int)rank;
    shrinks_note_lost(job->shrinks, lost, *count);
    return status;
}
