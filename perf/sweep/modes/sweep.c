#include "perf/sweep/modes/sweep.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "perf/sweep/check.h"
#include "perf/sweep/device_open.h"
#include "perf/sweep/json.h"
#include "perf/sweep/save.h"
#include "perf/sweep/table.h"
#include "perf/sweep/types.h"

#define MAX_GROUP_BYTES (64 * MIB)
#define FIRST_CALL_BYTES 256

struct sweep {
    const struct options *options;
    struct buffers buffers[MAX_LOCAL_RANKS];
    const struct contender *allocator; /* NULL for device.allocate */
    int combination;                   /* an index into options->grid */
    struct report report;
};

struct range {
    int first, last;
};

static void refuse_impossible(const struct options *options)
{
    job_require(options->root < job.size, "-r %d: the ranks are 0 to %d", options->root,
                job.size - 1);
    job_require(!options->graph_launches || device_is_gpu(), "-G needs GPU ranks");
    job_require(!options->rewrites_inputs || !device_is_gpu(), "--rewrite-inputs needs CPU ranks");
    job_require(!options->grid.counts[SWEPT_BLOCKS] || device_is_gpu(), "--blocks needs GPU ranks");
    bool can_save = job.process != 0 || !options->json || save_is_possible(options->json);
    job_require(can_save, "--json: cannot write %s: %s", options->json, strerror(errno));
}

static struct rank_info *gather_ranks(void)
{
    struct rank_info infos[MAX_LOCAL_RANKS] = {{0}};
    for (int local = 0; local < job.locals; local++) {
        struct rank_info *info = &infos[local];
        info->pid = (int)getpid();
        gethostname(info->host, sizeof info->host - 1);
        memcpy(info->device, local_ranks[local].name, sizeof info->device);
        contender_chorale_transports(local, info->transports, sizeof info->transports);
        info->gpu_bytes = contender_chorale_gpu_bytes(local);
    }
    return job_gather(infos, (size_t)job.locals * sizeof *infos);
}

static char *allocate(const struct sweep *sweep, int local, size_t bytes)
{
    device.select(local);
    bytes += (size_t)sweep->options->offset_bytes;
    char *memory = sweep->allocator ? sweep->allocator->allocate(sweep->options, local, bytes)
                                    : device.allocate(bytes);
    return memory ? memory + sweep->options->offset_bytes : NULL;
}

static void open_buffers(struct sweep *sweep)
{
    const struct options *options = sweep->options;
    bool varies = false;
    for (int i = 0; i < options->contender_count; i++) {
        if (options->registers && options->contenders[i]->allocate)
            sweep->allocator = options->contenders[i];
        varies |= options->contenders[i]->vary != NULL;
    }
    /* The calls of a group would otherwise share buffers, and have to run one after another. */
    size_t bytes = max_u64(options->max_bytes, 1);
    bytes *= clamp_u64(MAX_GROUP_BYTES / bytes, 1, (uint64_t)options->calls_per_group);
    if (varies)
        bytes += (size_t)job.size * sizeof(uint64_t);
    for (int local = 0; local < job.locals; local++)
        buffers_open(allocate(sweep, local, bytes), allocate(sweep, local, bytes), bytes,
                     &sweep->buffers[local]);
}

static void open_contender(struct sweep *sweep, int index)
{
    const struct options *options = sweep->options;
    const struct contender *contender = options->contenders[index];
    char *description = sweep->report.descriptions[index];
    struct call first = {.collective = options->collective,
                         .type = options->type == EVERY ? CHORALE_FLOAT32 : options->type,
                         .root = -1};
    first.count = call_fit_count(&first, FIRST_CALL_BYTES);
    if (contender->load)
        contender->load(options);
    sweep->report.start_up_ms[index] = NAN;
    if (!contender->open)
        snprintf(description, DESCRIPTION_BYTES, "%s", contender->description);
    else if (contender->has_start_up && first.collective->id == ALLREDUCE && !options->registers &&
             options->max_bytes >= FIRST_CALL_BYTES &&
             !(contender->lacks && contender->lacks(&first)))
        sweep->report.start_up_ms[index] =
            measure_start_up_ms(options, sweep->buffers, first, contender, description);
    else
        contender->open(options, sweep->buffers, description);
}

static void sweep_open(struct sweep *sweep)
{
    const struct options *options = sweep->options;
    device_open(options->device, job.locals);
    refuse_impossible(options);
    open_buffers(sweep);
    check_open();

    contenders_abort_on_failure(options);
    /* Chorale opens last: if a peer cannot start, the processes exit, and Chorale would report that
     * as the death of a rank. */
    for (int i = options->contender_count - 1; i >= 0; i--)
        open_contender(sweep, i);
    sweep->report.ranks = gather_ranks();
}

static void sweep_close(struct sweep *sweep)
{
    for (int i = 0; i < sweep->options->contender_count; i++)
        if (sweep->options->contenders[i]->close)
            sweep->options->contenders[i]->close();
    check_close();
    void (*release)(void *) = sweep->allocator ? sweep->allocator->release : device.release;
    for (int local = 0; local < job.locals; local++) {
        device.select(local);
        sweep->buffers[local].send -= sweep->options->offset_bytes;
        sweep->buffers[local].recv -= sweep->options->offset_bytes;
        buffers_close(&sweep->buffers[local], release);
    }
}

static void measure_row(struct sweep *sweep, struct call call)
{
    const struct options *options = sweep->options;
    struct row row = {
        .call = call,
        .iters = options_iters(options, call_bytes(&call)),
        .combination = sweep->combination,
    };
    for (enum placement placement = 0; placement < PLACEMENTS; placement++) {
        call.in_place = placement == IN_PLACE;
        measure(options, sweep->buffers, &call, row.iters, row.results[placement]);
    }
    if (job.process == 0) {
        report_add(&sweep->report, &row);
        table_print_row(&sweep->report, &row);
    }
}

static void measure_sizes(struct sweep *sweep, struct call call)
{
    const struct options *options = sweep->options;
    for (int local = 0; local < job.locals; local++) {
        call_bind(&call, local, &sweep->buffers[local]);
        check_fill(&call, &sweep->buffers[local]);
    }
    for (uint64_t bytes = options->min_bytes; bytes <= options->max_bytes;
         bytes = options_next_size(options, bytes)) {
        call.count = call_fit_count(&call, bytes);
        measure_row(sweep, call);
        if (call.collective->id == BARRIER)
            return;
    }
}

static struct range range_of(int choice, int count)
{
    return choice == EVERY ? (struct range){0, count - 1} : (struct range){choice, choice};
}

static void measure_all(struct sweep *sweep)
{
    const struct options *options = sweep->options;
    const struct collective *collective = options->collective;
    struct range kinds = range_of(options->type, TYPE_COUNT);
    struct range ops = range_of(collective->reduces ? options->op : CHORALE_SUM, OP_COUNT);
    struct range roots =
        collective->has_root ? range_of(options->root, job.size) : (struct range){-1, -1};

    struct call call = {.collective = collective};
    for (int type = kinds.first; type <= kinds.last; type++) {
        for (int op = ops.first; op <= ops.last; op++) {
            call.type = type;
            call.op = op;
            for (call.root = roots.first; op_suits(op, type) && call.root <= roots.last;
                 call.root++)
                measure_sizes(sweep, call);
        }
    }
}

/* Settings are read when a communicator is made. The peers and the buffers stay. */
static void measure_combinations(struct sweep *sweep)
{
    const struct options *options = sweep->options;
    for (; sweep->combination < settings_grid_size(&options->grid); sweep->combination++) {
        if (job.process == 0)
            table_print_combination(&sweep->report, sweep->combination);
        if (sweep->combination > 0) {
            contender_chorale.close();
            settings_grid_apply(&options->grid, sweep->combination);
            contender_chorale.open(options, sweep->buffers,
                                   sweep->report.descriptions[CHORALE_INDEX]);
        }
        measure_all(sweep);
    }
}

static bool finish_report(const struct report *report)
{
    const char *path = report->options->json;
    table_print_footer(report);
    fflush(stdout);
    if (report_wrong(report, CHORALE_INDEX) > 0) {
        if (path)
            fprintf(stderr, "chorale-perf: results are wrong, so %s was not written\n", path);
        return false;
    }
    if (path && !json_save(report, path)) {
        fprintf(stderr, "chorale-perf: --json: cannot write %s: %s\n", path, strerror(errno));
        return false;
    }
    return true;
}

bool sweep_run(const struct options *options)
{
    struct sweep sweep = {.options = options, .report.options = options};
    sweep_open(&sweep);
    if (job.process == 0)
        table_print_header(&sweep.report);
    measure_combinations(&sweep);
    sweep_close(&sweep);

    bool ok = job.process != 0 || finish_report(&sweep.report);
    report_release(&sweep.report);
    return job_all(ok);
}
