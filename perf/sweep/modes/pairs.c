#include "perf/sweep/modes/pairs.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "perf/sweep/loop.h"
#include "perf/sweep/measure.h"

/* A slow pair exceeds the median by both, because sockets and caches alone double a short time. */
#define SLOW_FACTOR 2
#define SLOW_MARGIN_S 5e-6
#define RETRIES 3

enum reach { WITHIN_NODE, ACROSS_NODES, REACHES };

static const char *const reach_names[REACHES] = {"within a node", "across nodes"};

/* What one rank has found in one round. */
struct sample {
    double seconds[SIZES];
    int64_t wrong;
};

struct pair {
    int round, ranks[2];
    enum reach reach;
    double seconds[SIZES]; /* of one exchange, at its best */
    int64_t wrong[2];      /* elements that each rank has received, at its worst */
};

/* The same on every rank, which so all choose the same rounds. */
struct survey {
    struct trial *trial;
    struct pair *pairs; /* in the order of their rounds */
    int count;
    double medians_s[REACHES][SIZES]; /* zeros until all pairs have been timed */
};

static void list_pairs(struct survey *survey)
{
    const struct schedule *schedule = survey->trial->schedule;
    survey->pairs =
        job_calloc((size_t)schedule->round_count * (job.size / 2), sizeof *survey->pairs);
    for (int round = 0; round < schedule->round_count; round++) {
        int partner = schedule->partners[round];
        if (!trial_links(survey->trial, partner))
            partner = job.process;
        int *partners = job_gather_all(&partner, sizeof partner);
        for (int a = 0; a < job.size; a++) {
            int b = partners[a];
            enum reach reach = schedule_same_node(schedule, a, b) ? WITHIN_NODE : ACROSS_NODES;
            if (a < b && partners[b] == a)
                survey->pairs[survey->count++] =
                    (struct pair){round, {a, b}, reach, {INFINITY, INFINITY}, {0}};
        }
        free(partners);
    }
}

static bool is_slow(const struct survey *survey, const struct pair *pair)
{
    for (enum size size = 0; size < SIZES; size++) {
        double median_s = survey->medians_s[pair->reach][size];
        if (pair->seconds[size] > fmax(SLOW_FACTOR * median_s, median_s + SLOW_MARGIN_S))
            return true;
    }
    return false;
}

/* A rank that sits out keeps in step by sending nothing to itself. */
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
        sample.wrong += measure_wrong_here(trial->options, trial->buffers, call);
        sample.seconds[size] = measure_seconds_here(trial->options, trial->buffers, call, iters);
    }
    return sample;
}

static void record(struct pair *pair, const struct sample *samples)
{
    const struct sample *ends[2] = {&samples[pair->ranks[0]], &samples[pair->ranks[1]]};
    for (enum size size = 0; size < SIZES; size++)
        pair->seconds[size] =
            fmin(pair->seconds[size], fmax(ends[0]->seconds[size], ends[1]->seconds[size]));
    for (int end = 0; end < 2; end++)
        if (ends[end]->wrong > pair->wrong[end])
            pair->wrong[end] = ends[end]->wrong;
}

static void play_round(struct trial *trial, struct pair *first, const struct pair *end)
{
    int partner = job.process;
    for (const struct pair *pair = first; pair < end; pair++)
        for (int side = 0; side < 2; side++)
            if (pair->ranks[side] == job.process)
                partner = pair->ranks[!side];
    struct sample sample = exchange_with(trial, partner);
    if (!trial_survives(trial, "a round of pairs"))
        return;
    struct sample *samples = job_gather_all(&sample, sizeof sample);
    for (struct pair *pair = first; pair < end; pair++)
        record(pair, samples);
    free(samples);
}

/* A pair that has no time yet counts as slow. Its whole round plays: alone it would have the
 * network to itself, and could not be compared with the median. */
static void play_slow_rounds(struct survey *survey)
{
    struct pair *first = survey->pairs, *last = first + survey->count;
    while (first < last && !survey->trial->has_failed) {
        bool any_slow = false;
        struct pair *end = first;
        for (; end < last && end->round == first->round; end++)
            any_slow |= is_slow(survey, end);
        if (any_slow)
            play_round(survey->trial, first, end);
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

static void find_medians(struct survey *survey, enum reach reach)
{
    double *values = job_calloc((size_t)survey->count + 1, sizeof *values);
    int count = 0;
    for (enum size size = 0; size < SIZES; size++) {
        count = 0;
        for (int i = 0; i < survey->count; i++)
            if (survey->pairs[i].reach == reach)
                values[count++] = survey->pairs[i].seconds[size];
        survey->medians_s[reach][size] = count ? median(values, count) : 0;
    }
    free(values);
    if (count)
        trial_say(survey->trial, "timed %d pair%s %s: median %s", count, count == 1 ? "" : "s",
                  reach_names[reach], speed_of(survey->trial, survey->medians_s[reach]).text);
}

static void name_if_wrong(struct trial *trial, const struct pair *pair)
{
    trial->wrong_pairs += pair->wrong[0] || pair->wrong[1];
    for (int end = 0; end < 2; end++)
        if (pair->wrong[end])
            trial_say(trial, "WRONG from %s to %s: #wrong %" PRId64,
                      trial_label(trial, pair->ranks[!end]).text,
                      trial_label(trial, pair->ranks[end]).text, pair->wrong[end]);
}

static void name_if_slow(const struct survey *survey, const struct pair *pair)
{
    struct trial *trial = survey->trial;
    if (!is_slow(survey, pair))
        return;
    trial->slow_pairs++;
    trial_say(trial, "SLOW between %s and %s: %s, but the median %s is %s",
              trial_label(trial, pair->ranks[0]).text, trial_label(trial, pair->ranks[1]).text,
              speed_of(trial, pair->seconds).text, reach_names[pair->reach],
              speed_of(trial, survey->medians_s[pair->reach]).text);
}

void pairs_try(struct trial *trial)
{
    struct survey survey = {.trial = trial};
    list_pairs(&survey);
    play_slow_rounds(&survey);
    for (enum reach reach = 0; reach < REACHES && !trial->has_failed; reach++)
        find_medians(&survey, reach);
    for (int retry = 0; retry < RETRIES; retry++)
        play_slow_rounds(&survey);
    for (int i = 0; i < survey.count; i++) {
        name_if_wrong(trial, &survey.pairs[i]);
        if (!trial->has_failed)
            name_if_slow(&survey, &survey.pairs[i]);
    }
    free(survey.pairs);
}
