#include "perf/sweep/table.h"

#include <inttypes.h>
#include <math.h>

#include "perf/sweep/job.h"
#include "perf/sweep/types.h"

/* The titles and the rows share these, and so stay aligned. */
#define KEY_COLUMNS "%11s %12s %9s %6s %5s"
#define CHORALE_COLUMNS "  %8s %7s %7s %6s"
#define PEER_COLUMNS "  %8s %6s"

static const char *const placement_names[PLACEMENTS] = {"out-of-place", "in-place"};

struct cell {
    char text[32];
};

/* Two decimals, or fewer for a large value. */
static struct cell figure(double value)
{
    struct cell cell = {"N/A"};
    if (isfinite(value))
        snprintf(cell.text, sizeof cell.text, "%.*f", value < 1e4 ? 2 : value < 1e5, value);
    return cell;
}

static struct cell whole(int64_t value)
{
    struct cell cell;
    snprintf(cell.text, sizeof cell.text, "%" PRId64, value);
    return cell;
}

static struct cell wrong_cell(int64_t wrong)
{
    return wrong == UNCHECKED ? (struct cell){"N/A"} : whole(wrong);
}

static void print_settings(const struct report *report)
{
    const struct options *options = report->options;
    printf("# %s: %s on %d %s rank%s\n", report->descriptions[CHORALE_INDEX],
           options->collective->name, job.size, device_is_gpu() ? "GPU" : "CPU",
           job.size == 1 ? "" : "s");
    printf("# nThread %d nGpus %d minBytes %" PRIu64 " maxBytes %" PRIu64, options->threads,
           options->gpus, options->min_bytes, options->max_bytes);
    if (options->step_factor > 1)
        printf(" step: %d(factor)", options->step_factor);
    else
        printf(" step: %" PRIu64 "(bytes)", options->step_bytes);
    printf(" warmup iters: %d iters: %d large iters: %d agg iters: %d validation: %d "
           "graph: %d repeats: %d%s%s\n",
           options->warmup_iters, options->iters, options->large_iters, options->calls_per_group,
           options->checks, options->graph_launches, options->repeats,
           options->reuse_buffers ? " buffers: reused" : "",
           options->rewrites_inputs ? " inputs: rewritten" : "");
    for (int peer = 1; peer < options->contender_count; peer++)
        printf("# vs %s: %s\n", options->contenders[peer]->name, report->descriptions[peer]);
    if (options->contender_count > 1)
        puts("# A ratio is the peer's time over Chorale's: above 1, Chorale is faster.");
}

static void print_titles(const char *const key[5], const char *const chorale[4], const char *peer[],
                         int peers)
{
    printf("#" KEY_COLUMNS, key[0], key[1], key[2], key[3], key[4]);
    for (int i = 0; i < PLACEMENTS; i++)
        printf(CHORALE_COLUMNS, chorale[0], chorale[1], chorale[2], chorale[3]);
    for (int i = 0; i < peers * PLACEMENTS; i++)
        printf(PEER_COLUMNS, peer[0], peer[1]);
    putchar('\n');
}

void table_print_header(const struct report *report)
{
    const struct options *options = report->options;
    print_settings(report);
    puts("#\n# Using devices");
    for (int rank = 0; rank < job.size; rank++) {
        const struct rank_info *info = &report->ranks[rank];
        printf("#  Rank %2d Pid %6d on %s device %s transport %s\n", rank, info->pid, info->host,
               info->device, info->transports);
    }

    int peers = options->contender_count - 1;
    printf("#\n#" KEY_COLUMNS "%27s%31s%*s", "", "", "", "", "", placement_names[OUT_OF_PLACE],
           placement_names[IN_PLACE], peers ? 8 : 0, "");
    for (int peer = 1; peer <= peers; peer++) {
        const char *name = options->contenders[peer]->name;
        printf("%13s out%14s in", name, name);
    }
    putchar('\n');
    print_titles((const char *[]){"size", "count", "type", "redop", "root"},
                 (const char *[]){"time", "algbw", "busbw", "#wrong"},
                 (const char *[]){"time", "ratio"}, peers);
    print_titles((const char *[]){"(B)", "(elements)", "", "", ""},
                 (const char *[]){"(us)", "(GB/s)", "(GB/s)", ""}, (const char *[]){"(us)", ""},
                 peers);
    fflush(stdout);
}

void table_print_combination(const struct report *report, int combination)
{
    if (!settings_grid_is_set(&report->options->grid))
        return;
    fputs("# With", stdout);
    settings_grid_print(stdout, &report->options->grid, combination, false);
    putchar('\n');
    fflush(stdout);
}

void table_print_row(const struct report *report, const struct row *row)
{
    const struct call *call = &row->call;
    printf(" " KEY_COLUMNS, whole((int64_t)call_bytes(call)).text, whole((int64_t)call->count).text,
           types[call->type].name, row_op_name(row), whole(call->root).text);
    for (enum placement placement = 0; placement < PLACEMENTS; placement++) {
        const struct result *result = &row->results[placement][CHORALE_INDEX];
        printf(CHORALE_COLUMNS, figure(result->time_us).text,
               figure(row_algbw(row, placement, CHORALE_INDEX)).text,
               figure(row_busbw(row, placement, CHORALE_INDEX)).text,
               wrong_cell(result->wrong).text);
    }
    for (int peer = 1; peer < report->options->contender_count; peer++)
        for (enum placement placement = 0; placement < PLACEMENTS; placement++)
            printf(PEER_COLUMNS, figure(row->results[placement][peer].time_us).text,
                   figure(row_ratio(row, placement, peer)).text);
    putchar('\n');
    fflush(stdout);
}

void table_print_footer(const struct report *report)
{
    int64_t wrong = report_wrong(report, CHORALE_INDEX);
    const char *result = wrong == UNCHECKED ? "(not checked)" : wrong ? "FAILED" : "OK";
    printf("# Out of bounds values : %s %s\n", wrong_cell(wrong).text, result);
    printf("# Avg bus bandwidth    : %g\n", report_mean_busbw(report));
    const struct settings_grid *grid = &report->options->grid;
    for (int i = 0; settings_grid_is_set(grid) && i < settings_grid_size(grid); i++) {
        fputs("#   with", stdout);
        settings_grid_print(stdout, grid, i, false);
        printf(" : %g\n", report_combination_busbw(report, i));
    }
    for (int peer = 1; peer < report->options->contender_count; peer++) {
        const char *name = report->options->contenders[peer]->name;
        printf("# Geomean ratio, %-5s : %s %s, %s %s\n", name,
               figure(report_geomean_ratio(report, OUT_OF_PLACE, peer)).text,
               placement_names[OUT_OF_PLACE],
               figure(report_geomean_ratio(report, IN_PLACE, peer)).text,
               placement_names[IN_PLACE]);
        wrong = report_wrong(report, peer);
        if (wrong > 0)
            printf("# Warning: %s gave %" PRId64 " wrong values\n", name, wrong);
    }
    for (int i = 0; i < report->options->contender_count; i++)
        if (!isnan(report->start_up_ms[i]))
            printf("# Start-up, %-10s : %s ms\n", report->options->contenders[i]->name,
                   figure(report->start_up_ms[i]).text);
    puts("#");
}
