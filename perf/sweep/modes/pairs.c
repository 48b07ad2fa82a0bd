#include "perf/sweep/modes/pairs.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "perf/sweep/loop.h"
#include "perf/sweep/measure.h"

/* A pair is slow if it exceeds the median by both the factor and the margin, once that is scaled by
 * what the model predicts for its path. The margin is needed
 * because placement on CPU sockets and caches alone can double a short time. */
#define SLOW_FACTOR 2
#define SLOW_MARGIN_S 5e-6
#define RETRIES 3

enum pair_kind { WITHIN_NODE, ACROSS_NODES, PAIR_KINDS };

static const char *const kind_names[PAIR_KINDS] = {"within a node", "across nodes"};

/* One rank's measurements in one round. */
struct sample {
    double seconds[SIZES], predicted[SIZES];
    int64_t wrong;
};

struct pair {
    int round, ranks[2];
    enum pair_kind kind;
    double seconds[SIZES]; /* the best time of one exchange */
    int64_t wrong[2];      /* the most wrong elements that each rank has received in a round */
    double predicted[SIZES];
};

/* All pairs and their results. Every rank has the same copy, so all repeat the same rounds. */
struct pair_table {
    struct trial *trial;
    struct pair *pairs; /* in the order of their rounds */
    int count;
    double medians_s[PAIR_KINDS][SIZES];   /* zeros until all pairs have been timed */
    double predicted_s[PAIR_KINDS][SIZES]; /* medians too */
};

static void list_pairs(struct pair_table *table)
{
    const struct schedule *schedule = table->trial->schedule;
    table->pairs = job_calloc((size_t)schedule->round_count * (job.size / 2), sizeof *table->pairs);
    for (int round = 0; round < schedule->round_count; round++) {
        int partner = schedule->partners[round];
        if (!trial_links(table->trial, partner))
            partner = job.process;
        int *partners = job_gather_all(&partner, sizeof partner);
        for (int a = 0; a < job.size; a++) {
            int b = partners[a];
            enum pair_kind kind = schedule_same_node(schedule, a, b) ? WITHIN_NODE : ACROSS_NODES;
            if (a < b && partners[b] == a)
                table->pairs[table->count++] =
                    (struct pair){round, {a, b}, kind, {INFINITY, INFINITY}, {0}, {0}};
        }
        free(partners);
    }
}

static bool is_slow(const struct pair_table *table, const struct pair *pair)
{
    for (enum size size = 0; size < SIZES; size++) {
        double median_s = table->medians_s[pair->kind][size];
        if (median_s > 0)
            median_s *= pair->predicted[size] / table->predicted_s[pair->kind][size];
        if (pair->seconds[size] > fmax(SLOW_FACTOR * median_s, median_s + SLOW_MARGIN_S))
            return true;
    }
    return false;
}

/* A rank with no partner sends itself empty messages, so that it makes the same MPI calls. */
static struct sample exchange_with(const struct trial *trial, int partner)
{
    struct sample sample = {0};
    for (enum size size = 0; size < SIZES; size++) {
        struct call call = trial_call(trial, SENDRECV, size);
        int iters = options_iters(trial->options, call_bytes(&call));
        call.is_paired = true;
        call.partner = partner;
        if (partner == job.process)
            call.count = 0;
        sample.wrong += measure_local_wrong(trial->options, trial->buffers, call);
        sample.seconds[size] = measure_local_seconds(trial->options, trial->buffers, call, iters);
        sample.predicted[size] = measure_local_prediction(trial->buffers, call);
    }
    return sample;
}

static void record(struct pair *pair, const struct sample *samples)
{
    const struct sample *ends[2] = {&samples[pair->ranks[0]], &samples[pair->ranks[1]]};
    for (enum size size = 0; size < SIZES; size++) {
        pair->seconds[size] =
            fmin(pair->seconds[size], fmax(ends[0]->seconds[size], ends[1]->seconds[size]));
        pair->predicted[size] = ends[0]->predicted[size];
    }
    for (int end = 0; end < 2; end++)
        if (ends[end]->wrong > pair->wrong[end])
            pair->wrong[end] = ends[end]->wrong;
}

static void run_round(struct trial *trial, struct pair *first, const struct pair *end)
{
    int partner = job.process;
    for (const struct pair *pair = first; pair < end; pair++)
        for (int side = 0; side < 2; side++)
            if (pair->ranks[side] == job.process)
                partner = pair->ranks[!side];
    struct sample sample = exchange_with(trial, partner);
    if (!trial_is_ok(trial, "a round of pairs"))
        return;
    struct sample *samples = job_gather_all(&sample, sizeof sample);
    for (struct pair *pair = first; pair < end; pair++)
        record(pair, samples);
    free(samples);
}

/* Runs each round that has a slow pair; a pair that has not been timed counts as slow. The whole
 * round runs, because a pair that had the network to itself could not be compared with
 * the median. */
static void run_slow_rounds(struct pair_table *table)
{
    struct pair *first = table->pairs, *last = first + table->count;
    while (first < last && !table->trial->has_failed) {
        bool any_slow = false;
        struct pair *end = first;
        for (; end < last && end->round == first->round; end++)
            any_slow |= is_slow(table, end);
        if (any_slow)
            run_round(table->trial, first, end);
        first = end;
    }
}

struct speed {
    char text[64];
};

static struct speed speed_of(const struct trial *trial, const double seconds[SIZES])
{
    struct call large = trial_call(trial, SENDRECV, LARGE);
    struct speed speed;
    snprintf(speed.text, sizeof speed.text, "%.2f us and %.3g GB/s", 1e6 * seconds[SMALL],
             (double)call_bytes(&large) / 1e9 / seconds[LARGE]);
    return speed;
}

static void find_medians(struct pair_table *table, enum pair_kind kind)
{
    double *values = job_calloc(2 * (size_t)table->count + 1, sizeof *values);
    double *predicted = values + table->count;
    int count = 0;
    for (enum size size = 0; size < SIZES; size++) {
        count = 0;
        for (const struct pair *pair = table->pairs; pair < table->pairs + table->count; pair++) {
            if (pair->kind != kind)
                continue;
            predicted[count] = pair->predicted[size];
            values[count++] = pair->seconds[size];
        }
        table->medians_s[kind][size] = count ? median(values, count) : 0;
        table->predicted_s[kind][size] = count ? median(predicted, count) : 0;
    }
    free(values);
    if (count)
        trial_print(table->trial, "timed %d pair%s %s: median %s; the model predicts %s", count,
                    count == 1 ? "" : "s", kind_names[kind],
                    speed_of(table->trial, table->medians_s[kind]).text,
                    speed_of(table->trial, table->predicted_s[kind]).text);
}

static void report_if_wrong(struct trial *trial, const struct pair *pair)
{
    trial->wrong_pairs += pair->wrong[0] || pair->wrong[1];
    for (int end = 0; end < 2; end++)
        if (pair->wrong[end])
            trial_print(trial, "WRONG from %s to %s: #wrong %" PRId64,
                        trial_label(trial, pair->ranks[!end]).text,
                        trial_label(trial, pair->ranks[end]).text, pair->wrong[end]);
}

static void report_if_slow(const struct pair_table *table, const struct pair *pair)
{
    struct trial *trial = table->trial;
    if (!is_slow(table, pair))
        return;
    trial->slow_pairs++;
    trial_print(
        trial,
        "SLOW between %s and %s: %s, but the median %s is %s; the model predicts %s for this pair",
        trial_label(trial, pair->ranks[0]).text, trial_label(trial, pair->ranks[1]).text,
        speed_of(trial, pair->seconds).text, kind_names[pair->kind],
        speed_of(trial, table->medians_s[pair->kind]).text, speed_of(trial, pair->predicted).text);
}

void pairs_test(struct trial *trial)
{
    struct pair_table table = {.trial = trial};
    list_pairs(&table);
    run_slow_rounds(&table);
    for (enum pair_kind kind = 0; kind < PAIR_KINDS && !trial->has_failed; kind++)
        find_medians(&table, kind);
    for (int retry = 0; retry < RETRIES; retry++)
        run_slow_rounds(&table);
    for (int i = 0; i < table.count; i++) {
        report_if_wrong(trial, &table.pairs[i]);
        if (!trial->has_failed)
            report_if_slow(&table, &table.pairs[i]);
    }
    free(table.pairs);
}
