/* What `verify` prints on rank 0, and the copy of it that --report asks for. */
#ifndef PERF_SWEEP_MODES_TRANSCRIPT_H
#define PERF_SWEEP_MODES_TRANSCRIPT_H

/* Collective. `path` may be NULL. */
void transcript_open(const char *path);

void transcript_print(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Ends the report with what chorale-info says of rank 0's host. */
void transcript_close(void);

#endif
