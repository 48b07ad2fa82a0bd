/* The modes of chorale-perf. The command line's first operand picks an entry in modes.c. */
#ifndef PERF_SWEEP_MODES_MODES_H
#define PERF_SWEEP_MODES_MODES_H

#include "perf/sweep/options.h"

struct mode {
    const char *name;          /* NULL for the sweep, which a collective's name picks */
    const char *usage;         /* the command line, up to its flags */
    const char *purpose;       /* for the help; starts with a verb */
    const char *flags;         /* the long names of the accepted flags, or NULL */
    const char *refused_flags; /* if `flags` is NULL, all but these are accepted */
    bool tries_every_transport;
    struct {
        uint64_t min_bytes, max_bytes;
        int repeats, timeout_s;
        int iters, large_iters; /* 0 for the sweep's default */
    } defaults;

    void (*prepare)(void); /* before MPI starts; may be NULL */

    /* Collective. Returns whether all went well. */
    bool (*run)(const struct options *options);
};

#define MODE_SWEEP (&modes[0])

extern const struct mode modes[];
extern const size_t mode_count;

#endif
