#include "perf/sweep/modes/copies.h"

#include <stdlib.h>
#include <string.h>

#include "perf/sweep/device_open.h"
#include "perf/sweep/loop.h"

#define BATCH_STREAMS 4
#define KINDS (CHORALE_MEM_MANAGED + 1)

/* The streams that a loop uses in turn, as a range of local_ranks. The entry at BATCH_STREAMS has
 * the NULL stream. */
static const struct stream_set {
    const char *name;
    int first, count;
} stream_sets[] = {{"NULL", BATCH_STREAMS, 1}, {"1", 0, 1}, {"4", 0, BATCH_STREAMS}};

/* One row of the table. Each stream copies its own `bytes` of the buffers. */
struct copy_row {
    const struct options *options;
    const struct stream_set *streams;
    char *to, *from;
    size_t bytes;
};

static void require(chorale_status status)
{
    job_require(status == CHORALE_OK, "%s", chorale_last_error());
}

static void sync_streams(const struct stream_set *streams)
{
    for (int i = 0; i < streams->count; i++) {
        device.select(streams->first + i);
        device.sync();
    }
}

/* Returns the seconds per copy. */
static double time_loop(const struct copy_row *row, bool is_raw, int iters)
{
    double start_s = now_s();
    for (int i = 0; i < iters; i++) {
        int turn = i % row->streams->count, index = row->streams->first + turn;
        char *to = row->to + turn * row->bytes, *from = row->from + turn * row->bytes;
        device.select(index);
        if (is_raw)
            device.copy(to, from, row->bytes);
        else if (chorale_copy(to, from, row->bytes, local_ranks[index].stream) != CHORALE_OK)
            job_die("%s", chorale_last_error());
    }
    sync_streams(row->streams);
    return (now_s() - start_s) / iters;
}

static bool copy_is_right(const struct copy_row *row)
{
    static int seed;
    size_t bytes = row->bytes * row->streams->count;
    char *wanted = job_calloc(2, bytes + 1), *got = wanted + bytes;
    seed = seed % 200 + 1;
    for (size_t i = 0; i < bytes; i++)
        wanted[i] = (char)(seed + i % 53);
    device.copy(row->from, wanted, bytes);
    device.sync();
    time_loop(row, false, row->streams->count);
    device.copy(got, row->to, bytes);
    device.sync();
    bool is_right = memcmp(got, wanted, bytes) == 0;
    free(wanted);
    return is_right;
}

static bool print_row(const struct copy_row *row, chorale_mem_kind from, chorale_mem_kind to)
{
    const struct options *options = row->options;
    int iters = options_iters(options, row->bytes);
    double seconds[2][MAX_REPEATS];
    time_loop(row, true, options->warmup_iters + row->streams->count);
    for (int turn = 0; turn < 2 * options->repeats; turn++) {
        bool is_raw = (turn + turn / 2) % 2;
        seconds[is_raw][turn / 2] = time_loop(row, is_raw, iters);
    }
    double ours_us = 1e6 * median(seconds[0], options->repeats);
    double raw_us = 1e6 * median(seconds[1], options->repeats);
    bool is_right = !options->checks || copy_is_right(row);
    printf(" %11zu %8s %8s %7s %10.2f %10.2f %9.2f %6s\n", row->bytes, chorale_mem_kind_name(from),
           chorale_mem_kind_name(to), row->streams->name, ours_us, raw_us, ours_us - raw_us,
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
    size_t set_count = device_is_gpu() ? LENGTH(stream_sets) : 1;
    size_t half_bytes = options->max_bytes * stream_sets[set_count - 1].count;
    void *memory[KINDS] = {0};
    for (int kind = 0; kind < kinds; kind++)
        require(chorale_mem_alloc(kind, local_ranks[0].ordinal, 2 * half_bytes + 1, &memory[kind]));

    printf("# chorale_copy beside %s, on %s\n#\n", device_is_gpu() ? "cudaMemcpyAsync" : "memcpy",
           local_ranks[0].name);
    printf("#%11s %8s %8s %7s %10s %10s %9s %6s\n", "size", "from", "to", "streams", "time", "raw",
           "overhead", "check");
    printf("#%11s %25s %10s %10s %9s\n", "(B)", "", "(us)", "(us)", "(us)");
    bool all_right = true;
    for (int pair = 0; pair < kinds * kinds; pair++) {
        int from = pair / kinds, to = pair % kinds;
        struct copy_row row = {options, stream_sets, (char *)memory[to] + half_bytes, memory[from],
                               0};
        for (; row.streams < stream_sets + set_count; row.streams++)
            for (row.bytes = options->min_bytes; row.bytes <= options->max_bytes;
                 row.bytes = options_next_size(options, row.bytes))
                all_right &= print_row(&row, from, to);
    }
    for (int kind = 0; kind < kinds; kind++)
        require(chorale_mem_free(memory[kind]));
    return all_right;
}
