/* Tables of cases, and the filter that chooses among them.
 *
 * A table is an array of structs that start with a name and a function, and it ends with {0}. The
 * struct is each program's own, so that the function can take that program's fixture. */
#ifndef TEST_HARNESS_TABLE_H
#define TEST_HARNESS_TABLE_H

#include <stdbool.h>

/* A row for CASE(function, further fields...), named after its function. */
#define CASE(...) CASE_ROW(__VA_ARGS__, )
#define CASE_ROW(function, ...) \
    { \
        .name = #function, function, __VA_ARGS__ \
    }

/* Each field is a list of patterns for name_matches(). A NULL `layouts` or `cases` chooses all. */
struct filter {
    const char *layouts, *cases, *excluded;
};

/* Whether `name` matches one of the comma-separated shell patterns. */
bool name_matches(const char *patterns, const char *name);

bool filter_takes_layout(const struct filter *filter, const char *name);
bool filter_takes_case(const struct filter *filter, const char *name);

/* Declares `test`, and points it at each case that the filter takes. `tables` ends with NULL. */
#define EACH_CASE(test, tables, filter) \
    for (int table = 0; (tables)[table]; table++) \
        for (__typeof__(**(tables)) *(test) = (tables)[table]; (test)->name; (test)++) \
            if (filter_takes_case(filter, (test)->name))

#endif
