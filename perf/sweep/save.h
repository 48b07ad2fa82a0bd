/* Writes a file whole or not at all. On failure these return false and set errno. */
#ifndef PERF_SWEEP_SAVE_H
#define PERF_SWEEP_SAVE_H

#include <stdbool.h>
#include <stdio.h>

/* Whether save() can be expected to work. Leaves no trace. */
bool save_is_possible(const char *path);

bool save(const char *path, void (*print)(FILE *out, const void *subject), const void *subject);

#endif
