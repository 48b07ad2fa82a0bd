/* A sweep's results, and the figures derived from it. Only rank 0 keeps one. */
#ifndef PERF_SWEEP_REPORT_H
#define PERF_SWEEP_REPORT_H

#include "perf/sweep/device.h"
#include "perf/sweep/measure.h"

#define CHORALE_INDEX 0 /* among the contenders */

enum placement { OUT_OF_PLACE, IN_PLACE, PLACEMENTS };

struct rank_info {
    int pid;
    char host[256];
    char device[DEVICE_NAME_BYTES];
    char transports[64];
    size_t gpu_bytes; /* that Chorale's communicator holds */
};

struct row {
    struct call call;
    int iters;
    int combination; /* an index into options->grid */
    struct result results[PLACEMENTS][MAX_CONTENDERS];
};

struct report {
    const struct options *options;
    char descriptions[MAX_CONTENDERS][DESCRIPTION_BYTES];
    double start_up_ms[MAX_CONTENDERS]; /* NaN where it was not timed */
    struct rank_info *ranks;
    struct row *rows;
    size_t row_count, row_capacity;
};

void report_add(struct report *report, const struct row *row);
void report_release(struct report *report);

const char *row_op_name(const struct row *row);

/* These give NaN where there is no figure. Bandwidths are in GB/s. */
double row_algbw(const struct row *row, enum placement placement, int contender);
double row_busbw(const struct row *row, enum placement placement, int contender);
/* The peer's time over Chorale's. */
double row_ratio(const struct row *row, enum placement placement, int peer);
double report_mean_busbw(const struct report *report);
double report_combination_busbw(const struct report *report, int combination);
double report_geomean_ratio(const struct report *report, enum placement placement, int peer);

/* The wrong elements of all rows, or UNCHECKED. */
int64_t report_wrong(const struct report *report, int contender);

#endif
