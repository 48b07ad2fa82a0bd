#include "bootstrap/control/shrinks.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/control/control.h"
#include "bootstrap/control/subgroup.h"

#define SWEEP_PAUSE_NS (200 * MILLISECOND)

/* How long the watch may keep a rank from its meeting. */
#define TURN_NS (50 * MILLISECOND)

/* Where a silent rank is only late, it is passed over after this long. */
#define SILENCE_NS (2 * SECOND)

/* Opening a GPU and its links takes its time, however short the limit on silence. */
#define LEAST_ROUND_NS (5 * SECOND)

void shrinks_close(struct shrinks *shrinks)
{
    free(shrinks->recovery);
    free(shrinks->without_self);
}

void shrinks_note_census(struct shrinks *shrinks, const int *lost, int count)
{
    pthread_mutex_lock(&shrinks->lock);
    shrinks->census_shrink_hash = hash_bytes(HASH_START, lost, (size_t)count * sizeof *lost);
    pthread_mutex_unlock(&shrinks->lock);
}

bool shrinks_have_dropped(struct shrinks *shrinks, uint32_t rank)
{
    pthread_mutex_lock(&shrinks->lock);
    bool is_dropped = shrinks->recovery && shrinks->recovery->is_out[rank];
    pthread_mutex_unlock(&shrinks->lock);
    return is_dropped;
}

/* A query with this topic also tells a rank with another list that the two wait for each other. */
static uint32_t tag_of_list(const struct shrink *shrink)
{
    return (uint32_t)shrink->shrink_hash | (REPORT_TAG + 1);
}

void shrinks_fill_report(struct shrinks *shrinks, const struct hello *hello, struct report *report)
{
    report->has_dropped_asker = shrinks_have_dropped(shrinks, hello->from);
    pthread_mutex_lock(&shrinks->lock);
    struct shrink *oldest = shrinks->gathering;
    if (oldest) {
        report->awaits_asker = !oldest->is_out[hello->from];
        report->shrink_hash = oldest->shrink_hash;
        report->refusals_before = oldest->refusals_before;
    }
    if (oldest && report->awaits_asker && hello->tag != REPORT_TAG &&
        hello->tag != tag_of_list(oldest))
        oldest->rival = hello->from;
    report->is_in_doubt = shrinks->is_in_doubt;
    report->gathered_shrink_hash = shrinks->gathered_shrink_hash;
    report->refusals = shrinks->refusals;
    report->excluded_itself_by = shrinks->without_self ? shrinks->without_self->shrink_hash : 0;
    memcpy(report->refusal, shrinks->refusal, sizeof report->refusal);
    pthread_mutex_unlock(&shrinks->lock);
}

chorale_status shrink_make(struct job *job, const int *excluded, int count, struct shrink **out)
{
    struct shrink *shrink = *out = calloc(1, sizeof *shrink + job->size * sizeof *shrink->is_out);
    if (!shrink)
        return fail_memory("the shrink");
    shrink->job = job;
    shrink->shrink_hash = HASH_START;
    shrink->rival = shrink->asked = job->rank;
    for (int i = 0; i < count; i++)
        shrink->is_out[excluded[i]] = true;
    for (uint32_t rank = 0; rank < job->size; rank++) {
        if (shrink->is_out[rank])
            shrink->shrink_hash = hash_bytes(shrink->shrink_hash, &rank, sizeof rank);
        else if (!shrink->size++)
            shrink->lowest = rank;
        shrink->rank += !shrink->is_out[rank] && rank < job->rank;
    }
    return CHORALE_OK;
}

void shrinks_note_refusal(struct job *job, struct shrink *shrink)
{
    struct shrinks *shrinks = &job->shrinks;
    bool is_without_self = shrink && shrink->is_out[job->rank] && shrink->size;
    if (!is_without_self)
        free(shrink);
    pthread_mutex_lock(&shrinks->lock);
    free(shrinks->without_self);
    shrinks->without_self = is_without_self ? shrink : NULL;
    shrinks->refusals++;
    *shrinks->refusal = '\0';
    text_append(shrinks->refusal, sizeof shrinks->refusal, "the shrink of %s was refused: %s",
                job_name(job, job->rank).text, chorale_last_error());
    pthread_mutex_unlock(&shrinks->lock);
}

/* A rank that passes the same list as the others, and is on it, has failed no call of theirs. */
static bool have_others_shrunk_without_self(struct job *job)
{
    struct shrink *refused = job->shrinks.without_self;
    if (!refused)
        return false;
    const struct report *report = &refused->query.report;
    job_query(job, refused->lowest, REPORT_TAG, SILENCE_NS, &refused->query);
    query_await(&refused->query, NEVER);
    return !refused->query.error && (report->shrink_hash == refused->shrink_hash ||
                                     report->gathered_shrink_hash == refused->shrink_hash);
}

static struct subgroup_kind occasion_of(const struct shrink *shrink)
{
    return (struct subgroup_kind){.is_shrink = true,
                                  .expected_ranks = shrink->size,
                                  .key = shrink->shrink_hash + shrink->refusals_before};
}

chorale_status shrink_begin(struct shrink *shrink, struct unique_id *unique_id)
{
    struct job *job = shrink->job;
    struct shrinks *shrinks = &job->shrinks;
    bool is_refusal_void = have_others_shrunk_without_self(job);
    pthread_mutex_lock(&shrinks->lock);
    shrinks->refusals -= is_refusal_void && shrinks->refusals;
    free(shrinks->without_self);
    shrinks->without_self = NULL;
    shrink->refusals_before = shrinks->refusals;
    shrink->shrink_hash_before = shrinks->gathered_shrink_hash;
    shrink->follows_census = shrink->shrink_hash == shrinks->census_shrink_hash;
    shrink->is_recovery = shrink->follows_census || fault_status(&job->fault) != CHORALE_OK;
    struct shrink **end = &shrinks->gathering;
    while (*end)
        end = &(*end)->next;
    *end = shrink;
    pthread_mutex_unlock(&shrinks->lock);
    return subgroup_ask(job, shrink->lowest, occasion_of(shrink),
                        shrink->follows_census ? job_peer_timeout_ns(job)
                                               : job->settings.timeout_ns,
                        -1, unique_id);
}

static chorale_status fail_for_rival(const struct job *job, uint32_t rival)
{
    return fail(CHORALE_ERR_MISMATCH, "%s and %s have shrunk by different lists of ranks",
                job_name(job, job->rank).text, job_name(job, rival).text);
}

static chorale_status check_presence(const struct shrink *shrink)
{
    const struct job *job = shrink->job;
    const struct query *query = &shrink->query;
    struct rank_name name = job_name(job, shrink->asked);
    if (query->error == ECONNREFUSED)
        return fail(CHORALE_ERR_PEER, "%s died or left, and will not come to the shrink",
                    name.text);
    if (!shrink->follows_census)
        return CHORALE_OK;
    if (query->error)
        return job_fail_to_connect(job, shrink->asked, SERVICE_ASK, query->error);
    if (query->report.has_dropped_asker || query->report.is_in_doubt)
        return fail(CHORALE_ERR_PEER, "%s has finished another shrink", name.text);
    return CHORALE_OK;
}

/* Every other sweep starts further on, so that any two ranks compare their lists in the end. */
static void end_sweep(struct shrink *shrink)
{
    const struct job *job = shrink->job;
    shrink->sweeps++;
    shrink->asked = (job->rank + (shrink->sweeps % 2 ? shrink->sweeps / 2 + 1 : 0)) % job->size;
    shrink->next_query_ns = deadline_after(SWEEP_PAUSE_NS);
}

static chorale_status take_report(struct shrink *shrink)
{
    const struct report *report = &shrink->query.report;
    bool was_suspected = shrink->awaited_ranks_rival;
    shrink->awaited_ranks_rival = false;
    chorale_status status = check_presence(shrink);
    if (status != CHORALE_OK || shrink->query.error)
        return status;
    bool is_last_refusal_void =
        report->excluded_itself_by && report->excluded_itself_by == shrink->shrink_hash_before;
    bool is_in_step = report->awaits_asker && report->refusals_before == shrink->refusals_before;
    if (is_in_step && report->shrink_hash == shrink->shrink_hash) {
        end_sweep(shrink);
    } else if (is_in_step) {
        if (was_suspected)
            return fail_for_rival(shrink->job, shrink->asked);
        /* It may be about to notice what has made the lists differ. */
        shrink->awaited_ranks_rival = true;
        shrink->next_query_ns = deadline_after(2 * SWEEP_PAUSE_NS);
    } else if (report->refusals > shrink->refusals_before + is_last_refusal_void) {
        shrink->has_met_refusal = true;
        return fail(CHORALE_ERR_ARGUMENT, "%s", report->refusal);
    }
    return CHORALE_OK;
}

static void ask_next(struct shrink *shrink)
{
    const struct job *job = shrink->job;
    if (!shrink->awaited_ranks_rival) {
        do
            shrink->asked = (shrink->asked + 1) % job->size;
        while (shrink->is_out[shrink->asked]);
    }
    if (shrink->asked == job->rank)
        end_sweep(shrink);
    else
        job_query(job, shrink->asked,
                  shrink->awaited_ranks_rival ? tag_of_list(shrink) : REPORT_TAG,
                  shrink->follows_census ? job_peer_timeout_ns(job) : SILENCE_NS, &shrink->query);
}

chorale_status shrink_watch(void *context)
{
    struct shrink *shrink = context;
    struct job *job = shrink->job;
    pthread_mutex_lock(&job->shrinks.lock);
    bool is_oldest = job->shrinks.gathering == shrink;
    uint32_t rival = shrink->rival;
    pthread_mutex_unlock(&job->shrinks.lock);
    chorale_status status = rival == job->rank ? CHORALE_OK : fail_for_rival(job, rival);
    for (uint64_t end_ns = deadline_after(TURN_NS); is_oldest && status == CHORALE_OK &&
                                                    clock_ns() >= shrink->next_query_ns &&
                                                    clock_ns() < end_ns;) {
        if (!shrink->query.is_pending)
            ask_next(shrink);
        else if (query_await(&shrink->query, end_ns))
            status = take_report(shrink);
    }
    return status;
}

uint64_t shrink_later_timeout_ns(const struct shrink *shrink, uint64_t timeout_ns)
{
    return shrink->follows_census
               ? min_u64(timeout_ns, max_u64(job_peer_timeout_ns(shrink->job), LEAST_ROUND_NS))
               : timeout_ns;
}

/* Returns whether it was still gathering. The caller holds the lock. */
static bool stop_gathering(struct shrinks *shrinks, struct shrink *shrink)
{
    query_cancel(&shrink->query);
    for (struct shrink **link = &shrinks->gathering; *link; link = &(*link)->next) {
        if (*link == shrink) {
            *link = shrink->next;
            return true;
        }
    }
    return false;
}

void shrink_note_arrival_of_all(struct shrink *shrink)
{
    struct job *job = shrink->job;
    struct shrinks *shrinks = &job->shrinks;
    pthread_mutex_lock(&shrinks->lock);
    stop_gathering(shrinks, shrink);
    shrinks->gathered_shrink_hash = shrink->shrink_hash;
    shrinks->refusals -= min_u64(shrinks->refusals, shrink->refusals_before);
    pthread_mutex_unlock(&shrinks->lock);
    for (enum ring_side side = 0; side < SIDES; side++) /* C3 */
        if (shrink->is_recovery && shrink->is_out[job_rank_beside(job, job->rank, side)])
            control_drop_neighbour(job->control, side);
}

chorale_status shrink_end(struct shrink *shrink, const struct rendezvous *rendezvous,
                          chorale_status status)
{
    const struct job *job = shrink->job;
    struct shrinks *shrinks = &shrink->job->shrinks;
    pthread_mutex_lock(&shrinks->lock);
    bool has_waited_in_vain = stop_gathering(shrinks, shrink) && rendezvous;
    bool was_refused =
        has_waited_in_vain && (shrink->has_met_refusal || rendezvous->has_refused_member);
    bool cancels = was_refused || (has_waited_in_vain && shrink->follows_census);
    uint32_t host = shrink->lowest;
    struct subgroup_kind subgroup_kind = occasion_of(shrink);
    if (was_refused) {
        status = CHORALE_ERR_PEER;
        shrinks->refusals = max_u64(shrinks->refusals, shrink->refusals_before + 1);
        *shrinks->refusal = '\0';
        text_append(shrinks->refusal, sizeof shrinks->refusal, "%s", chorale_last_error());
    }
    if (rendezvous && rendezvous->is_in_doubt && shrink->follows_census) /* C6 */
        shrinks->is_in_doubt = true;
    if (status == CHORALE_OK && shrink->is_recovery) {
        struct shrink *earlier = shrinks->recovery;
        for (uint32_t rank = 0; earlier && rank < job->size; rank++)
            shrink->is_out[rank] |= earlier->is_out[rank];
        shrinks->recovery = shrink;
        shrink = earlier;
    }
    pthread_mutex_unlock(&shrinks->lock);
    if (cancels) /* those that have yet to come are due at a later meeting */
        subgroup_cancel(job, host, subgroup_kind);
    free(shrink);
    return status;
}
