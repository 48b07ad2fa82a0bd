#include "perf/sweep/modes/speeds.h"

#include "perf/sweep/measure.h"

/* Only large calls are judged, since launches bound an eager small one. */
#define SLOW_FACTOR 2

static const enum collective_id timed[TIMED_COLLECTIVES] = {ALLREDUCE, REDUCE_SCATTER, ALLGATHER,
                                                            BROADCAST, ALLTOALL};

void speeds_test(struct trial *trial, struct speeds *speeds)
{
    for (size_t i = 0; i < TIMED_COLLECTIVES; i++) {
        double seconds[SIZES], predicted[SIZES];
        for (enum size size = 0; size < SIZES; size++) {
            struct call call = trial_call(trial, timed[i], size);
            int iters = options_iters(trial->options, call_bytes(&call));
            seconds[size] = job_average(
                measure_local_seconds(trial->options, trial->buffers, call, iters), AVERAGE_MAX);
            predicted[size] =
                job_average(measure_local_prediction(trial->buffers, call), AVERAGE_MAX);
        }
        if (!trial_is_ok(trial, "timing the collectives"))
            return;
        bool is_slow = seconds[LARGE] > SLOW_FACTOR * predicted[LARGE];
        trial->slow_calls += is_slow;
        trial_print(trial, "%s takes %.1f and %.0f us, and the model predicts %.1f and %.0f%s",
                    collectives[timed[i]].name, 1e6 * seconds[SMALL], 1e6 * seconds[LARGE],
                    1e6 * predicted[SMALL], 1e6 * predicted[LARGE],
                    is_slow ? ": OVER TWICE THAT" : "");
        for (enum size size = 0; size < SIZES; size++)
            speeds->seconds[i][size] = seconds[size];
    }
}

void speeds_compare(const struct trial *trial, const struct speeds *own, const char *other_name,
                    const struct speeds *other)
{
    for (size_t i = 0; i < TIMED_COLLECTIVES; i++)
        if (timed[i] != ALLTOALL && own->seconds[i][LARGE] > 0 && other->seconds[i][LARGE] > 0)
            trial_print(trial, "%s is %.2f and %.2f times as fast as on %s alone",
                        collectives[timed[i]].name,
                        other->seconds[i][SMALL] / own->seconds[i][SMALL],
                        other->seconds[i][LARGE] / own->seconds[i][LARGE], other_name);
}
