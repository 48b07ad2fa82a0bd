/* One call as a value: its buffers' sizes, what goes in, what must come out, and how to make it. */
#ifndef TEST_RANKS_CALL_H
#define TEST_RANKS_CALL_H

#include <chorale.h>
#include <stdbool.h>
#include <stdint.h>

#include "test/ranks/team.h"

#define TYPES (CHORALE_FLOAT8_E5M2 + 1)
#define OPS (CHORALE_AVG + 1)

/* Data repeats after this many elements, so the slow reference costs the same at any size. It is
 * prime, so no offset that the library computes lands on the same values by design. */
#define PERIOD 1021

enum call_kind {
    ALLREDUCE,
    ALLGATHER,
    RING, /* short for a group that receives from the rank before and sends to the one after */
    SEND,
    RECV,
    GROUP_BEGIN,
    GROUP_END
};

/* Every rank makes the kinds below this with the same arguments, so a case can loop over them. */
#define SYMMETRIC_KINDS (RING + 1)

struct call {
    enum call_kind kind;
    chorale_type type;
    chorale_op op;
    int peer;
    size_t count;
    int comm, stream; /* indices into the team's and the device's */
    int stagger;      /* if not 0, each buffer of each rank has a different alignment */
    bool in_place;    /* no effect on sends and receives */
    bool edges;       /* a reduction's inputs include NaNs, infinities, subnormals and extremes */
    bool chained;     /* an allreduce whose input is the output of the allreduce before it */
    double delay_s;   /* this rank sleeps first */
};

struct extent {
    size_t input_bytes, output_bytes;
    size_t in_place_offset; /* of the input within the output */
};

struct extent call_extent(const struct call *call, const struct team *team);

/* Matching calls on different ranks pass the same seed. `input` matters only if `chained`. */
void call_write_input(const struct call *call, const struct team *team, uint64_t seed, void *input);
void call_write_output(const struct call *call, const struct team *team, uint64_t seed,
                       const void *input, void *output);

/* Makes every byte of a wanted output wrong. */
void poison(void *output, size_t bytes);

chorale_status call_make(const struct call *call, const struct team *team, const void *input,
                         void *output);

/* Valid until the next description. */
const char *call_describe(const struct call *call);

#endif
