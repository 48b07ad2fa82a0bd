/* Where a call's parts lie, what goes in, and what must come out. */
#ifndef TEST_RANKS_DATA_H
#define TEST_RANKS_DATA_H

#include "test/ranks/call.h"

/* Data repeats after this many elements, so the slow reference costs the same at any size. It is
 * prime, so no offset that the library computes lands on the same values by design. */
#define PERIOD 1021

/* In elements, by the rank at the other end. Where a buffer has one part, all that exist are it. */
struct parts {
    size_t counts[MAX_RANKS], offsets[MAX_RANKS];
    size_t total;
};

/* Of what `rank` gives from its input, or else takes into its output. */
struct parts call_parts(const struct call *call, const struct team *team, int rank, bool given);

struct extent {
    size_t input_bytes, output_bytes;
    size_t input_offset, output_offset; /* in place: within the larger of the two */
};

struct extent call_extent(const struct call *call, const struct team *team);

/* These leave the gaps between parts alone. Matching calls on different ranks pass the same seed.
 * `input` matters only if `chained`. */
void call_write_input(const struct call *call, const struct team *team, uint64_t seed, void *input);
void call_write_output(const struct call *call, const struct team *team, uint64_t seed,
                       const void *input, void *output);

/* Makes every byte of a wanted output wrong. */
void call_poison(const struct call *call, const struct team *team, void *output);
void poison(void *output, size_t bytes);

#endif
