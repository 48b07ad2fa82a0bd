#include "perf/sweep/timing.h"

#include <stdlib.h>

#include "lib/clock.h"

double now_s(void)
{
    return (double)clock_monotonic_ns() / SECOND;
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
