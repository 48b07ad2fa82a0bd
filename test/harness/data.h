/* What goes into a call, what must come out, and the check of its output. All of these work on
 * host memory. */
#ifndef TEST_HARNESS_DATA_H
#define TEST_HARNESS_DATA_H

#include "test/harness/call.h"

/* Data repeats after this many elements, so the slow reference costs the same at any size. It is
 * prime, so that a part at a wrong offset is unlikely to have the right values. */
#define PERIOD 1021

/* These leave the gaps between parts alone. The output depends on `input` only if the call is
 * `chained`. */
void call_write_input(const struct call *call, const struct caller *caller, void *input);
void call_write_output(const struct call *call, const struct caller *caller, const void *input,
                       void *output);

/* These invert an expected output, so that every byte is wrong until the call writes it. */
void call_poison(const struct call *call, const struct caller *caller, void *output);
void poison(void *output, size_t bytes);

/* Compares bit for bit, except for the payloads of NaNs in a reduction. `index` numbers the call in
 * the message. */
bool call_expect_output(const struct call *call, const void *got, const void *wanted, size_t bytes,
                        int index);

#endif
