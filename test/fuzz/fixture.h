/* What the fuzz targets share. Each defines fuzz(), and takes what it needs from the input. */
#ifndef TEST_FUZZ_FIXTURE_H
#define TEST_FUZZ_FIXTURE_H

#include "bootstrap/job/job.h"

#include <stdlib.h>

void fuzz(void);

size_t input_left(void);

/* Past its end, the input is zeros. */
void take_bytes(void *out, size_t bytes);
uint8_t take_byte(void);

/* Mostly near 0 or near `limit`, where checks go wrong, but it can be anything. */
uint64_t take_number(uint64_t limit);

/* Up to the next zero. The caller frees it, and ASan sees any read past its end. */
char *take_text(void);

_Noreturn void fail_requirement(const char *file, int line, const char *claim);
#define require(claim) ((claim) ? (void)0 : fail_requirement(__FILE__, __LINE__, #claim))

/* Not NULL, and zeroed. */
void *allocate(size_t bytes);

/* Returns one end of a pair of sockets, and gives the other. */
int open_pair(int *other);

/* Sends what the other end, which may have closed, will take without waiting. */
void feed(int fd, const void *data, size_t bytes);

/* Rank 0 of a job with no services, whose ranks have no address. The caller frees `ranks`. */
#define FAKE_JOB_SIZE 3
void fake_job_open(struct job *job);

#endif
