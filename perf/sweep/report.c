#include "perf/sweep/report.h"

#include <math.h>
#include <stdlib.h>

#include "perf/sweep/job.h"
#include "perf/sweep/types.h"

void report_add(struct report *report, const struct row *row)
{
    if (report->row_count == report->row_capacity) {
        report->row_capacity = 2 * report->row_capacity + 64;
        struct row *rows = reallocarray(report->rows, report->row_capacity, sizeof *rows);
        if (!rows)
            job_die("out of memory for %zu rows", report->row_capacity);
        report->rows = rows;
    }
    report->rows[report->row_count++] = *row;
}

void report_release(struct report *report)
{
    free(report->ranks);
    free(report->rows);
}

const char *row_op_name(const struct row *row)
{
    return row->call.collective->reduces ? op_names[row->call.op] : "none";
}

double row_algbw(const struct row *row, enum placement placement, int contender)
{
    return (double)call_bytes(&row->call) / 1e3 / row->results[placement][contender].time_us;
}

double row_busbw(const struct row *row, enum placement placement, int contender)
{
    return row_algbw(row, placement, contender) *
           collective_bus_factor(row->call.collective, job.size);
}

double row_ratio(const struct row *row, enum placement placement, int peer)
{
    const struct result *results = row->results[placement];
    /* An empty call does no work, so its ratio would only distort the mean. */
    return row->call.count || row->call.collective->id == BARRIER
               ? results[peer].time_us / results[CHORALE_INDEX].time_us
               : NAN;
}

struct mean {
    double sum;
    size_t count;
};

static void mean_add(struct mean *mean, double value)
{
    if (!isfinite(value))
        return;
    mean->sum += value;
    mean->count++;
}

static double mean_value(const struct mean *mean)
{
    return mean->count ? mean->sum / (double)mean->count : NAN;
}

double report_mean_busbw(const struct report *report)
{
    struct mean mean = {0};
    for (size_t i = 0; i < report->row_count; i++)
        for (enum placement placement = 0; placement < PLACEMENTS; placement++)
            mean_add(&mean, row_busbw(&report->rows[i], placement, CHORALE_INDEX));
    return mean_value(&mean);
}

double report_combination_busbw(const struct report *report, int combination)
{
    /* Every combination has the same rows. */
    struct report part = *report;
    part.row_count /= (size_t)settings_grid_size(&report->options->grid);
    part.rows += (size_t)combination * part.row_count;
    return report_mean_busbw(&part);
}

double report_geomean_ratio(const struct report *report, enum placement placement, int peer)
{
    struct mean mean = {0};
    for (size_t i = 0; i < report->row_count; i++)
        mean_add(&mean, log(row_ratio(&report->rows[i], placement, peer)));
    return exp(mean_value(&mean));
}

int64_t report_wrong(const struct report *report, int contender)
{
    int64_t total = 0;
    bool checked = false;
    for (size_t i = 0; i < report->row_count; i++) {
        for (enum placement placement = 0; placement < PLACEMENTS; placement++) {
            int64_t wrong = report->rows[i].results[placement][contender].wrong;
            checked |= wrong != UNCHECKED;
            total += wrong != UNCHECKED ? wrong : 0;
        }
    }
    return checked ? total : UNCHECKED;
}
