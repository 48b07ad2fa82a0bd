#include "perf/sweep/modes/copies.h"

#include <stdlib.h>
#include <string.h>

#include "perf/sweep/loop.h"

#define BATCH_STREAMS 4
#define KINDS (CHORALE_MEM_MANAGED + 1)

/* A loop takes some stations in turn. The one after the batch's has the NULL stream. */
static const struct way {
    const char *name;
    int first, count;
} ways[] = {{"NULL", BATCH_STREAMS, 1}, {"1", 0, 1}, {"4", 0, BATCH_STREAMS}};

/* Each stream of a batch has its own stretch of the buffers. */
struct trial {
    const struct options *options;
    const struct way *way;
    char *to, *from;
    size_t bytes;
};

static void require(chorale_status status)
{
    job_require(status == CHORALE_OK, "%s", chorale_last_error());
}

static void sync_streams(const struct way *way)
{
    for (int i = 0; i < way->count; i++) {
        device.enter(way->first + i);
        device.sync();
    }
}

/* Returns the seconds per copy. */
static double time_loop(const struct trial *trial, bool is_raw, int iters)
{
    double start_s = now_s();
    for (int i = 0; i < iters; i++) {
        int turn = i % trial->way->count, station = trial->way->first + turn;
        char *to = trial->to + turn * trial->bytes, *from = trial->from + turn * trial->bytes;
        device.enter(station);
        if (is_raw)
            device.copy(to, from, trial->bytes);
        else if (chorale_copy(to, from, trial->bytes, stations[station].stream) != CHORALE_OK)
            job_die("%s", chorale_last_error());
    }
    sync_streams(trial->way);
    return (now_s() - start_s) / iters;
}

static bool copy_is_right(const struct trial *trial)
{
    static int mark;
    size_t bytes = trial->bytes * trial->way->count;
    char *wanted = job_calloc(2, bytes + 1), *got = wanted + bytes;
    mark = mark % 200 + 1;
    for (size_t i = 0; i < bytes; i++)
        wanted[i] = (char)(mark + i % 53);
    device.copy(trial->from, wanted, bytes);
    device.sync();
    time_loop(trial, false, trial->way->count);
    device.copy(got, trial->to, bytes);
    device.sync();
    bool is_right = memcmp(got, wanted, bytes) == 0;
    free(wanted);
    return is_right;
}

static bool print_row(const struct trial *trial, chorale_mem_kind from, chorale_mem_kind to)
{
    const struct options *options = trial->options;
    int iters = options_iters(options, trial->bytes);
    double seconds[2][MAX_REPEATS];
    time_loop(trial, true, options->warmup_iters + trial->way->count);
    for (int turn = 0; turn < 2 * options->repeats; turn++) {
        bool is_raw = (turn + turn / 2) % 2;
        seconds[is_raw][turn / 2] = time_loop(trial, is_raw, iters);
    }
    double ours_us = 1e6 * median(seconds[0], options->repeats);
    double raw_us = 1e6 * median(seconds[1], options->repeats);
    bool is_right = !options->checks || copy_is_right(trial);
    printf(" %11zu %8s %8s %7s %10.2f %10.2f %9.2f %6s\n", trial->bytes,
           chorale_mem_kind_name(from), chorale_mem_kind_name(to), trial->way->name, ours_us,
           raw_us, ours_us - raw_us,
           !options->checks ? "N/A"
           : is_right       ? "ok"
                            : "WRONG");
    fflush(stdout);
    return is_right;
}

bool copies_run(const struct options *options)
{
    job_require(job.processes == 1, "copy runs in one process, and needs no mpirun");
    device_open(options->device, 1);
    for (int i = 1; i <= BATCH_STREAMS; i++)
        device_add_stream(i, i < BATCH_STREAMS);
    int kinds = device_is_gpu() ? KINDS : 1;
    size_t way_count = device_is_gpu() ? LENGTH(ways) : 1;
    size_t half_bytes = options->max_bytes * ways[way_count - 1].count;
    void *memory[KINDS] = {0};
    for (int kind = 0; kind < kinds; kind++)
        require(chorale_mem_alloc(kind, stations[0].ordinal, 2 * half_bytes + 1, &memory[kind]));

    printf("# chorale_copy beside %s, on %s\n#\n", device_is_gpu() ? "cudaMemcpyAsync" : "memcpy",
           stations[0].name);
    printf("#%11s %8s %8s %7s %10s %10s %9s %6s\n", "size", "from", "to", "streams", "time", "raw",
           "overhead", "check");
    printf("#%11s %25s %10s %10s %9s\n", "(B)", "", "(us)", "(us)", "(us)");
    bool all_right = true;
    for (int pair = 0; pair < kinds * kinds; pair++) {
        int from = pair / kinds, to = pair % kinds;
        struct trial trial = {options, ways, (char *)memory[to] + half_bytes, memory[from], 0};
        for (; trial.way < ways + way_count; trial.way++)
            for (trial.bytes = options->min_bytes; trial.bytes <= options->max_bytes;
                 trial.bytes = options_next_size(options, trial.bytes))
                all_right &= print_row(&trial, from, to);
    }
    for (int kind = 0; kind < kinds; kind++)
        require(chorale_mem_free(memory[kind]));
    return all_right;
}
