/* Settings are tuned one after another, each with the choices before it. */
#include "perf/sweep/modes/tune.h"

#include <math.h>
#include <stdlib.h>

#include "lib/base.h"
#include "lib/parse.h"
#include "perf/sweep/check.h"
#include "perf/sweep/device.h"
#include "perf/sweep/measure.h"

#define MOST_VALUES 6

/* A value must win by this much, twice, or it may be noise. */
#define LEAST_GAIN 1.03

enum scope { ANY_RANKS, GPU_RANKS, CPU_RANKS, REGISTERED };

static const struct question {
    const char *variable;
    const char *values[MOST_VALUES + 1];
    uint64_t least_bytes, most_bytes; /* of the calls that it can affect */
    int step_factor;
    enum scope scope;
} questions[] = {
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

static bool is_given[LENGTH(questions)];

void tune_prepare(void)
{
    for (size_t i = 0; i < LENGTH(questions); i++) {
        const char *value = getenv(questions[i].variable);
        is_given[i] = value && !parse_is_word(value, "") && !parse_is_word(value, "auto");
        if (!is_given[i])
            setenv(questions[i].variable, "auto", true);
    }
}

struct bench {
    struct options options; /* with the sizes of the question in hand */
    const struct question *question;
    struct buffers buffers;
    int64_t wrong;
};

/* The geometric mean over the sizes, in µs. It is the same on every rank. */
static double time_with(struct bench *bench, const char *value)
{
    const struct options *options = &bench->options;
    setenv(bench->question->variable, value, true);
    contender_chorale.open(options, &bench->buffers, (char[NOTE_BYTES]){""});
    struct call call = {.collective = &collectives[ALLREDUCE], .type = CHORALE_FLOAT32, .root = -1};
    call_place(&call, 0, &bench->buffers);
    check_fill(&call, &bench->buffers);
    double logs = 0;
    int sizes = 0;
    for (uint64_t bytes = options->min_bytes; bytes <= options->max_bytes;
         bytes = options_next_size(options, bytes), sizes++) {
        struct result results[MAX_CONTENDERS];
        call.count = call_fit_count(&call, bytes);
        measure(options, &bench->buffers, &call, options_iters(options, bytes), results);
        logs += log(results->time_us);
        bench->wrong += results->wrong;
    }
    contender_chorale.close();
    return exp(logs / sizes);
}

static const char *find_best(struct bench *bench)
{
    const char *best = "auto";
    double usual_us = time_with(bench, best), best_us = usual_us;
    bool prints = job.process == 0;
    if (prints)
        printf("# %s: auto %.2f us", bench->question->variable, usual_us);
    for (const char *const *value = bench->question->values; *value; value++) {
        double time_us = time_with(bench, *value);
        if (prints)
            printf(", %s %.2f", *value, time_us);
        best = time_us < best_us ? *value : best;
        best_us = fmin(best_us, time_us);
    }
    if (prints)
        putchar('\n');
    if (usual_us < LEAST_GAIN * best_us)
        return NULL;
    usual_us = time_with(bench, "auto");
    return usual_us < LEAST_GAIN * time_with(bench, best) ? NULL : best;
}

/* Returns how many elements were wrong. */
static int64_t answer(const struct options *asked, const struct question *question)
{
    struct bench bench = {*asked, question, {0}, 0};
    struct options *options = &bench.options;
    options->min_bytes = question->least_bytes;
    options->max_bytes =
        question->most_bytes < asked->max_bytes ? question->most_bytes : asked->max_bytes;
    options->step_factor = question->step_factor;
    options->registers = question->scope == REGISTERED;
    options->graph_launches = device_is_gpu(); /* or launching would hide the differences */
    if (options->min_bytes > options->max_bytes ||
        question->scope == (device_is_gpu() ? CPU_RANKS : GPU_RANKS))
        return 0;
    char *both[2];
    for (size_t i = 0; i < LENGTH(both); i++)
        both[i] = options->registers ? contender_chorale.allocate(options, 0, options->max_bytes)
                                     : device.allocate(options->max_bytes);
    buffers_open(both[0], both[1], options->max_bytes, &bench.buffers);
    const char *best = find_best(&bench);
    buffers_close(&bench.buffers, options->registers ? contender_chorale.release : device.release);
    setenv(question->variable, best ? best : "auto", true);
    if (best && !bench.wrong && job.process == 0)
        printf("export %s=%s\n", question->variable, best);
    return bench.wrong;
}

bool tune_run(const struct options *options)
{
    device_open(options->device, 1);
    job_require(job.size > 1, "tune needs two ranks or more");
    device.enter(0);
    check_open();
    contenders_abort_at_death(options);
    if (job.process == 0)
        printf("# Allreduce on %d %s ranks. A setting with no export is best left alone.\n",
               job.size, device_is_gpu() ? "GPU" : "CPU");
    int64_t wrong = 0;
    for (size_t i = 0; i < LENGTH(questions) && !wrong; i++) {
        if (job_all(!is_given[i]))
            wrong = answer(options, &questions[i]);
        else if (job.process == 0)
            printf("# %s is set, and stays\n", questions[i].variable);
        fflush(stdout);
    }
    check_close();
    if (wrong && job.process == 0)
        fputs("chorale-perf: results are wrong, so tuning has stopped\n", stderr);
    return !wrong;
}
