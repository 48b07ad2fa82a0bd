/* A layout says how many ranks there are, where, over what, and how hard to work them. */
#ifndef TEST_RANKS_LAYOUT_H
#define TEST_RANKS_LAYOUT_H

#include "lib/base.h"

/* Groups of cases. A layout runs the cases of its topics. */
enum topic {
    DATA = 1,      /* calls give the right result */
    INTERFACE = 2, /* start-up, bad input and faults, which make many communicators */
    HUGE_COUNTS = 4,
    LONG_RUN = 8,      /* the random mix alone */
    COMBINATIONS = 16, /* of every collective, type and operator */
    SHARING = 32,      /* registering memory of all kinds */
    ONE_PROCESS = 64,  /* what needs no second process, such as ranks that are threads */
    EXAMPLES = 128,    /* sums with known results, which hold on one node or with four ranks */
    SCALE = 256,       /* what shows only on many nodes */
    MULTICAST = 512,   /* the nvls transport */
    RDMA = 1024,       /* registered memory on a network that writes it, with a rank on each node */
    NODE_SHARING = 2048, /* registered memory on equal nodes of several ranks */

    /* These two are flags, and choose no cases. They put the buffers of all ranks, or of all but
     * rank 1, in memory that is ready for zero-copy. */
    ALL_REGISTERED = 4096,
    SOME_REGISTERED = 8192,
    FABRIC = 16384 /* a flag too: the first transport joins the nodes as well */
};

struct setting {
    const char *name, *value;
};

struct layout {
    const char *name;       /* NULL ends a list */
    const char *nodes;      /* one letter per rank, naming its node: "aab" */
    const char *transports; /* the first joins the ranks of a node, and the last joins nodes */
    unsigned topics;
    int rounds;                     /* calls in a long run, such as the random mix */
    size_t max_bytes;               /* about the largest message */
    const struct setting *settings; /* ended by a NULL name; may be NULL */
};

extern const struct layout cpu_layouts[], gpu_layouts[];

#endif
