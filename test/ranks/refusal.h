/* Helpers for the cases about bad arguments. A call that returns CHORALE_ERR_ARGUMENT
 * is "refused". */
#ifndef TEST_RANKS_REFUSAL_H
#define TEST_RANKS_REFUSAL_H

#include "test/ranks/cases.h"

#define F32 CHORALE_FLOAT32
#define SUM CHORALE_SUM

static inline void expect_refusal(chorale_status status, const char *argument, const char *call)
{
    if (expect_status(status, CHORALE_ERR_ARGUMENT, call))
        expect(error_mentions(argument), "%s: \"%s\" is not in the message \"%s\"", call, argument,
               chorale_last_error());
}

#define EXPECT_REFUSAL(argument, call) expect_refusal(call, argument, #call)
#define EXPECT_MISUSE(call) expect_status(call, CHORALE_ERR_USAGE, #call)

/* Arguments that are valid for up to 1024 floats. */
struct arguments {
    char *in, *out;
    int peer, rank, size;
    chorale_comm *comm;
    chorale_stream stream;
};

/* The ranks are paired, so that two are each other's `peer`. */
static inline struct arguments valid_arguments(const struct team *team)
{
    return (struct arguments){.in = batch_scratch(),
                              .out = batch_scratch() + 512 * KIB,
                              .peer = team->size - 1 - team->rank,
                              .rank = team->rank,
                              .size = team->size,
                              .comm = team->comms[0],
                              .stream = team->device->streams[0]};
}

/* For bad calls that do not count in the communicator's sequence, so that one rank alone may make
 * them. */
static inline void try_on_last_rank(const struct team *team, void (*attempt)(struct arguments))
{
    if (team->rank == team->size - 1)
        attempt(valid_arguments(team));
    expect_usable();
}

static inline void try_on_all_ranks(const struct team *team, void (*attempt)(struct arguments))
{
    attempt(valid_arguments(team));
    expect_usable();
}

#endif
