#include "bootstrap/control/liveness.h"

#include <errno.h>
#include <string.h>

#include "bootstrap/socket/socket.h"

#define QUERIES_AT_ONCE 32

/* A rank refuses dials a moment before the ranks beside it see its connections end. */
#define MOST_COUNTS 10
#define RECOUNT_NS (100 * MILLISECOND)

/* For a rank that has been silent to every census since it was first found so. */
#define STILL_SILENT_NS SECOND

/* What is known of a rank. */
enum { ANSWERS = 1, IS_SILENT = 2, END_WAS_SEEN = 4, END_WAS_MISSED = 8 };

struct census {
    struct job *job;
    int *marks; /* by rank */
    bool may_have_been_silent;
};

static chorale_status mark(struct census *census, const struct query *query) /* C1 */
{
    struct job *job = census->job;
    const struct report *report = &query->report;
    uint32_t rank = query->connector.hello.to;
    if (query->error == EMFILE || query->error == ENFILE)
        return job_fail_to_connect(job, rank, SERVICE_ASK, query->error);
    job->ranks[rank].is_silent = query->error == ETIMEDOUT;
    if (!query->error && report->has_dropped_asker)
        return fail(CHORALE_ERR_PEER, "%s has gone on without %s", job_name(job, rank).text,
                    job_name(job, job->rank).text);
    if (query->error == ECONNREFUSED || (!query->error && report->is_in_doubt))
        return CHORALE_OK;
    if (query->error || shrinks_have_dropped(&job->shrinks, rank)) {
        census->marks[rank] |= IS_SILENT;
        return CHORALE_OK;
    }
    census->marks[rank] |= ANSWERS;
    census->may_have_been_silent |= report->may_have_been_silent;
    for (enum ring_side side = 0; side < SIDES; side++)
        census->marks[job_rank_beside(job, rank, side)] |=
            report->saw_end[side] ? END_WAS_SEEN : END_WAS_MISSED;
    return CHORALE_OK;
}

static chorale_status ask_all(struct census *census, struct query *queries)
{
    const struct job *job = census->job;
    for (uint32_t next = 0;;) {
        struct pollfd polls[QUERIES_AT_ONCE * MAX_ENDPOINTS];
        size_t count = 0;
        for (struct query *query = queries; query < queries + QUERIES_AT_ONCE; query++) {
            if (!query->is_pending && next < job->size) {
                uint64_t limit_ns = job->ranks[next].is_silent ? STILL_SILENT_NS : NEVER;
                job_query(job, next++, REPORT_TAG, min_u64(job_peer_timeout_ns(job), limit_ns),
                          query);
            }
            chorale_status status =
                query->is_pending && query_advance(query) ? mark(census, query) : CHORALE_OK;
            if (status != CHORALE_OK)
                return status;
            if (query->is_pending)
                count += query_fill_polls(query, polls + count);
        }
        if (!count && next == job->size)
            return CHORALE_OK;
        if (count)
            socket_poll(polls, count, deadline_after(10 * MILLISECOND));
    }
}

static chorale_status count_all(struct census *census)
{
    const struct job *job = census->job;
    struct query queries[QUERIES_AT_ONCE] = {0};
    memset(census->marks, 0, job->size * sizeof *census->marks);
    chorale_status status = ask_all(census, queries);
    for (size_t i = 0; i < QUERIES_AT_ONCE; i++)
        query_cancel(&queries[i]);
    /* A rank that is too busy to answer itself in time may have been silent to others. */
    census->may_have_been_silent |= !(census->marks[job->rank] & ANSWERS);
    census->marks[job->rank] = ANSWERS;
    return status;
}

/* The ranks whose marks, of those in `mask`, are `wanted`. */
struct tally {
    uint32_t count, first;
    bool is_quorum;
};

static struct tally tally_of(const struct census *census, int mask, int wanted)
{
    struct tally tally = {0};
    uint32_t size = census->job->size;
    for (uint32_t rank = 0; rank < size; rank++)
        if ((census->marks[rank] & mask) == wanted && !tally.count++)
            tally.first = rank;
    tally.is_quorum = 2 * tally.count > size || (2 * tally.count == size && tally.first == 0);
    return tally;
}

/* Returns CHORALE_IN_PROGRESS for a failure that another count may mend. */
static chorale_status decide(const struct census *census)
{
    const struct job *job = census->job;
    struct tally answering = tally_of(census, ANSWERS, ANSWERS);
    struct tally silent = tally_of(census, IS_SILENT, IS_SILENT);
    struct tally unseen = tally_of(census, ANSWERS | END_WAS_SEEN, 0);
    struct tally missed = tally_of(census, ANSWERS | END_WAS_SEEN | END_WAS_MISSED, END_WAS_MISSED);
    if (answering.is_quorum) /* C2 */
        return CHORALE_OK;
    if (silent.count)
        return fail(CHORALE_ERR_PEER,
                    "%s is silent, and only %u of %u ranks answer %s; to drop a silent rank takes "
                    "more than half of them, or half with rank 0",
                    job_name(job, silent.first).text, answering.count, job->size,
                    job_name(job, job->rank).text);
    if (!unseen.is_quorum || (!missed.count && !census->may_have_been_silent)) /* C4, C5 */
        return CHORALE_OK;
    return fail(CHORALE_IN_PROGRESS,
                "%s has left, and may have gone on without %s, whom only %u of %u ranks answer",
                job_name(job, missed.count ? missed.first : unseen.first).text,
                job_name(job, job->rank).text, answering.count, job->size);
}

static chorale_status count_and_decide(struct census *census)
{
    struct job *job = census->job;
    if (job->shrinks.is_in_doubt) /* C6 */
        return fail(CHORALE_ERR_PEER,
                    "%s lost the others at the very end of a shrink, and they may have gone on "
                    "without it",
                    job_name(job, job->rank).text);
    for (int counts = 1;; counts++) {
        chorale_status status = count_all(census);
        if (status == CHORALE_OK)
            status = decide(census);
        if (status != CHORALE_IN_PROGRESS)
            return status;
        if (counts == MOST_COUNTS)
            return CHORALE_ERR_PEER;
        socket_poll(NULL, 0, deadline_after(RECOUNT_NS));
    }
}

chorale_status liveness_find_lost(struct job *job, int *lost, int *count)
{
    chorale_status status = count_and_decide(&(struct census){job, lost, false});
    *count = 0;
    for (uint32_t rank = 0; status == CHORALE_OK && rank < job->size; rank++)
        if (!(lost[rank] & ANSWERS))
            lost[(*count)++] = (int)rank;
    shrinks_note_census(&job->shrinks, lost, *count);
    return status;
}
