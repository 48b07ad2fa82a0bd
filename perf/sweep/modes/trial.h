/* A trial is the test of one transport by `verify`. This is the state that its steps share, and
 * their reporting. */
#ifndef PERF_SWEEP_MODES_TRIAL_H
#define PERF_SWEEP_MODES_TRIAL_H

#include "perf/sweep/buffers.h"
#include "perf/sweep/comms.h"
#include "perf/sweep/modes/schedule.h"
#include "perf/sweep/options.h"

enum size { SMALL, LARGE, SIZES }; /* -b and -e */

struct trial {
    const struct options *options;
    const struct buffers *buffers;
    const struct schedule *schedule;
    const char *name;
    const char *list;       /* for config.transports, or NULL for the default */
    const char *transport;  /* that is tested, or NULL for whichever links a pair */
    struct failure failure; /* this rank's */
    bool has_failed;        /* this and the rest are the same on every rank */
    int wrong_calls, wrong_pairs, slow_pairs, slow_calls;
};

struct rank_label {
    char text[sizeof(struct location) + 32];
};

struct rank_label trial_label(const struct trial *trial, int rank);

/* A call on floats of about that size, but with no empty part. */
struct call trial_call(const struct trial *trial, enum collective_id id, enum size size);

/* Whether the transport is the one that reaches `peer`. */
bool trial_links(const struct trial *trial, int peer);

/* Prints one line about the transport, on rank 0. */
void trial_print(const struct trial *trial, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Collective. Gives every rank the failure that caused the others, and returns its rank. */
int trial_find_cause(const struct trial *trial, struct failure *cause);

/* Collective. Returns whether no rank has failed, and otherwise reports the cause, once. */
bool trial_is_ok(struct trial *trial, const char *step);

#endif
