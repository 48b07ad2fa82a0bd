/* The report on standard output. Lines that are not rows start with '#'. */
#ifndef PERF_SWEEP_TABLE_H
#define PERF_SWEEP_TABLE_H

#include "perf/sweep/report.h"

void table_print_header(const struct report *report);
void table_print_combination(const struct report *report, int combination);
void table_print_row(const struct report *report, const struct row *row);
void table_print_footer(const struct report *report);

#endif
