#include "perf/sweep/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "perf/sweep/job.h"
#include "perf/sweep/save.h"
#include "perf/sweep/types.h"

#define FORMAT_VERSION 1

static const char *const placement_keys[PLACEMENTS] = {"out_of_place", "in_place"};

/* Each of these prints `before` as it is, and then a value. */

static void put_span(FILE *out, const char *before, const char *text, size_t length)
{
    fprintf(out, "%s\"", before);
    for (size_t i = 0; i < length; i++) {
        unsigned char letter = (unsigned char)text[i];
        if (letter < ' ' || letter == '"' || letter == '\\')
            fprintf(out, "\\u%04x", letter);
        else
            fputc(letter, out);
    }
    fputc('"', out);
}

static void put_text(FILE *out, const char *before, const char *text)
{
    put_span(out, before, text, strlen(text));
}

static void put_figure(FILE *out, const char *before, double value)
{
    if (isfinite(value))
        fprintf(out, "%s%.6g", before, value);
    else
        fprintf(out, "%snull", before);
}

static void put_wrong(FILE *out, const char *before, int64_t wrong)
{
    if (wrong != UNCHECKED)
        fprintf(out, "%s%" PRId64, before, wrong);
    else
        fprintf(out, "%snull", before);
}

static void print_settings(FILE *out, const struct options *options)
{
    fputs("  \"command\": [", out);
    for (int i = 0; options->argv[i]; i++)
        put_text(out, i ? ", " : "", options->argv[i]);
    fprintf(out,
            "],\n  \"flags\": {\"warmup_iters\": %d, \"cudagraph\": %d, \"repeats\": %d, "
            "\"average\": %d, \"check\": %d, \"nthreads\": %d, \"ngpus\": %d, "
            "\"agg_iters\": %d, \"local_register\": %d, \"offset\": %d, \"reuse_buffers\": %s, "
            "\"rewrite_inputs\": %s},\n",
            options->warmup_iters, options->graph_launches, options->repeats, options->average,
            options->checks, options->threads, options->gpus, options->calls_per_group,
            options->registers, options->offset_bytes, options->reuse_buffers ? "true" : "false",
            options->rewrites_inputs ? "true" : "false");

    fputs("  \"environment\": {", out);
    const char *separator = "";
    for (char **entry = environ; *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (!equals || (strncmp(*entry, "CHORALE_", 8) != 0 && strncmp(*entry, "NCCL_", 5) != 0))
            continue;
        if (settings_grid_overrides(&options->grid, *entry))
            continue;
        put_span(out, separator, *entry, (size_t)(equals - *entry));
        put_text(out, ": ", strncasecmp(*entry, "CHORALE_SECRET", 14) ? equals + 1 : "(hidden)");
        separator = ", ";
    }
    fputs("},\n", out);
}

static void print_ranks(FILE *out, const struct report *report)
{
    fputs("  \"ranks\": [", out);
    for (int rank = 0; rank < job.size; rank++) {
        const struct rank_info *info = &report->ranks[rank];
        fprintf(out, "%s\n    {\"rank\": %d, \"pid\": %d", rank ? "," : "", rank, info->pid);
        put_text(out, ", \"host\": ", info->host);
        put_text(out, ", \"device\": ", info->device);
        put_text(out, ", \"transport\": ", info->transports);
        fprintf(out, ", \"gpu_bytes\": %zu}", info->gpu_bytes);
    }
    fputs("\n  ],\n", out);
}

static void print_contenders(FILE *out, const struct report *report)
{
    fputs("  \"contenders\": {", out);
    for (int i = 0; i < report->options->contender_count; i++) {
        put_text(out, i ? ",\n    " : "\n    ", report->options->contenders[i]->name);
        put_text(out, ": {\"description\": ", report->descriptions[i]);
        put_figure(out, ", \"start_up_ms\": ", report->start_up_ms[i]);
        if (i != CHORALE_INDEX) {
            put_figure(out, ", \"geomean_ratio\": {\"out_of_place\": ",
                       report_geomean_ratio(report, OUT_OF_PLACE, i));
            put_figure(out, ", \"in_place\": ", report_geomean_ratio(report, IN_PLACE, i));
            fputc('}', out);
        }
        fputc('}', out);
    }
    fputs("\n  },\n", out);
}

static void print_result(FILE *out, const struct row *row, enum placement placement, int contender)
{
    const struct result *result = &row->results[placement][contender];
    if (isnan(result->time_us)) {
        fputs("null", out);
        return;
    }
    put_figure(out, "{\"time_us\": ", result->time_us);
    put_figure(out, ", \"algbw_gb_s\": ", row_algbw(row, placement, contender));
    put_figure(out, ", \"busbw_gb_s\": ", row_busbw(row, placement, contender));
    put_wrong(out, ", \"wrong\": ", result->wrong);
    if (contender != CHORALE_INDEX)
        put_figure(out, ", \"ratio\": ", row_ratio(row, placement, contender));
    fputc('}', out);
}

static void print_row(FILE *out, const struct options *options, const struct row *row)
{
    const struct call *call = &row->call;
    fprintf(out,
            "{\"bytes\": %zu, \"count\": %zu, \"type\": \"%s\", \"op\": \"%s\", \"root\": %d, "
            "\"iters\": %d",
            call_bytes(call), call->count, types[call->type].name, row_op_name(row), call->root,
            row->iters);
    settings_grid_print(out, &options->grid, row->combination, true);
    for (enum placement placement = 0; placement < PLACEMENTS; placement++) {
        fprintf(out, ",\n     \"%s\": {", placement_keys[placement]);
        for (int i = 0; i < options->contender_count; i++) {
            fprintf(out, "%s\"%s\": ", i ? ", " : "", options->contenders[i]->name);
            print_result(out, row, placement, i);
        }
        fputc('}', out);
    }
    fputc('}', out);
}

static void print_report(FILE *out, const void *subject)
{
    const struct report *report = subject;
    char date[32];
    time_t now = time(NULL);
    struct tm utc;
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &utc));
    fprintf(out,
            "{\n  \"format_version\": %d,\n  \"chorale_version\": %d,\n  \"date\": \"%s\",\n"
            "  \"collective\": \"%s\",\n  \"device\": \"%s\",\n",
            FORMAT_VERSION, chorale_version(), date, report->options->collective->name,
            device_is_gpu() ? "gpu" : "host");
    print_settings(out, report->options);
    print_ranks(out, report);
    print_contenders(out, report);
    fputs("  \"rows\": [", out);
    for (size_t i = 0; i < report->row_count; i++) {
        fputs(i ? ",\n    " : "\n    ", out);
        print_row(out, report->options, &report->rows[i]);
    }
    put_figure(out, "\n  ],\n  \"avg_busbw_gb_s\": ", report_mean_busbw(report));
    fputs("\n}\n", out);
}

bool json_save(const struct report *report, const char *path)
{
    return save(path, print_report, report);
}
