/* The report as JSON, in the format that docs/benchmarking.md describes. */
#ifndef PERF_SWEEP_JSON_H
#define PERF_SWEEP_JSON_H

#include "perf/sweep/report.h"

/* On failure it returns false, sets errno, and leaves an existing file as it was. */
bool json_save(const struct report *report, const char *path);

#endif
