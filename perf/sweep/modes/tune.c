/* Settings are tuned one after another, each with the values chosen for the earlier ones. */
#include "perf/sweep/modes/tune.h"

#include <math.h>
#include <stdlib.h>

#include "lib/base.h"
#include "lib/parse.h"
#include "perf/sweep/check.h"
#include "perf/sweep/device_open.h"
#include "perf/sweep/measure.h"

#define MAX_VALUES 6

/* A value must beat `auto` by this factor twice, to rule out noise. */
#define MIN_GAIN 1.03

enum scope { ANY_RANKS, GPU_RANKS, CPU_RANKS, REGISTERED };

static const struct tunable {
    const char *variable;
    const char *values[MAX_VALUES + 1];
    uint64_t min_bytes, max_bytes; /* of the calls that it can affect */
    int step_factor;
    enum scope scope;
} tunables[] = {
    {"CHORALE_SLOT_BYTES", {"8K", "16K", "32K", "64K", "128K", "256K"}, 4 * MIB, GIB, 4, ANY_RANKS},
    {"CHORALE_DEPTH", {"2", "4", "8"}, 4 * MIB, GIB, 4, ANY_RANKS},
    {"CHORALE_PACKET_BYTES",
     {"128K", "256K", "512K", "1M", "2M", "4M"},
     128 * KIB,
     4 * MIB,
     2,
     GPU_RANKS},
    {"CHORALE_ONE_SHOT_BYTES",
     {"1K", "4K", "16K", "64K", "256K", "1M"},
     2 * KIB,
     MIB,
     2,
     ANY_RANKS},
    {"CHORALE_DIRECT_BYTES", {"16K", "64K", "256K", "1M", "4M"}, 16 * KIB, 4 * MIB, 2, REGISTERED},
    {"CHORALE_STREAM_BYTES", {"1M", "4M", "64M", "1G"}, MIB, 256 * MIB, 4, CPU_RANKS},
};

static bool is_given[LENGTH(tunables)];

void tune_prepare(void)
{
    for (size_t i = 0; i < LENGTH(tunables); i++) {
        const char *value = getenv(tunables[i].variable);
        is_given[i] = value && !parse_is_word(value, "") && !parse_is_word(value, "auto");
        if (!is_given[i])
            setenv(tunables[i].variable, "auto", true);
    }
}

struct search {
    struct options options; /* with the sizes that this setting affects */
    const struct tunable *tunable;
    struct buffers buffers;
    int64_t wrong;
};

/* The geometric mean over the sizes, in µs. It is the same on every rank. */
static double time_with(struct search *search, const char *value)
{
    const struct options *options = &search->options;
    setenv(search->tunable->variable, value, true);
    contender_chorale.open(options, &search->buffers, (char[DESCRIPTION_BYTES]){""});
    struct call call = {.collective = &collectives[ALLREDUCE], .type = CHORALE_FLOAT32, .root = -1};
    call_bind(&call, 0, &search->buffers);
    check_fill(&call, &search->buffers);
    double logs = 0;
    int sizes = 0;
    for (uint64_t bytes = options->min_bytes; bytes <= options->max_bytes;
         bytes = options_next_size(options, bytes), sizes++) {
        struct result results[MAX_CONTENDERS];
        call.count = call_fit_count(&call, bytes);
        measure(options, &search->buffers, &call, options_iters(options, bytes), results);
        logs += log(results->time_us);
        search->wrong += results->wrong;
    }
    contender_chorale.close();
    return exp(logs / sizes);
}

static const char *find_best(struct search *search)
{
    const char *best = "auto";
    double auto_us = time_with(search, best), best_us = auto_us;
    bool prints = job.process == 0;
    if (prints)
        printf("# %s: auto %.2f us", search->tunable->variable, auto_us);
    for (const char *const *value = search->tunable->values; *value; value++) {
        double time_us = time_with(search, *value);
        if (prints)
            printf(", %s %.2f", *value, time_us);
        best = time_us < best_us ? *value : best;
        best_us = fmin(best_us, time_us);
    }
    if (prints)
        putchar('\n');
    if (auto_us < MIN_GAIN * best_us)
        return NULL;
    auto_us = time_with(search, "auto");
    return auto_us < MIN_GAIN * time_with(search, best) ? NULL : best;
}

/* Tunes one setting, and returns the number of wrong elements. */
static int64_t tune_setting(const struct options *asked, const struct tunable *tunable)
{
    struct search search = {*asked, tunable, {0}, 0};
    struct options *options = &search.options;
    options->min_bytes = tunable->min_bytes;
    options->max_bytes =
        tunable->max_bytes < asked->max_bytes ? tunable->max_bytes : asked->max_bytes;
    options->step_factor = tunable->step_factor;
    options->registers = tunable->scope == REGISTERED;
    options->graph_launches = device_is_gpu(); /* launch overhead would hide the differences */
    if (options->min_bytes > options->max_bytes ||
        tunable->scope == (device_is_gpu() ? CPU_RANKS : GPU_RANKS))
        return 0;
    char *both[2];
    for (size_t i = 0; i < LENGTH(both); i++)
        both[i] = options->registers ? contender_chorale.allocate(options, 0, options->max_bytes)
                                     : device.allocate(options->max_bytes);
    buffers_open(both[0], both[1], options->max_bytes, &search.buffers);
    const char *best = find_best(&search);
    buffers_close(&search.buffers, options->registers ? contender_chorale.release : device.release);
    setenv(tunable->variable, best ? best : "auto", true);
    if (best && !search.wrong && job.process == 0)
        printf("export %s=%s\n", tunable->variable, best);
    return search.wrong;
}

bool tune_run(const struct options *options)
{
    device_open(options->device, 1);
    job_require(job.size > 1, "tune needs two ranks or more");
    device.select(0);
    check_open();
    contenders_abort_on_failure(options);
    if (job.process == 0)
        printf("# Allreduce on %d %s ranks. A setting with no export is best left alone.\n",
               job.size, device_is_gpu() ? "GPU" : "CPU");
    int64_t wrong = 0;
    for (size_t i = 0; i < LENGTH(tunables) && !wrong; i++) {
        if (job_all(!is_given[i]))
            wrong = tune_setting(options, &tunables[i]);
        else if (job.process == 0)
            printf("# %s is set, and stays\n", tunables[i].variable);
        fflush(stdout);
    }
    check_close();
    if (wrong && job.process == 0)
        fputs("chorale-perf: results are wrong, so tuning has stopped\n", stderr);
    return !wrong;
}
