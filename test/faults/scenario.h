/* A scenario is one fault case on one layout. It runs as a trial of the forking driver. */
#ifndef TEST_FAULTS_SCENARIO_H
#define TEST_FAULTS_SCENARIO_H

#include "test/harness/call.h"
#include "test/harness/trial.h"

/* The limits that docs/failures.md promises. */
#define NOTICE_WITHIN_S 5.0
#define ABORT_WITHIN_S 2.0

struct fault_layout {
    const char *name;         /* NULL ends a list */
    const char *near, *far;   /* the transports within and between nodes; one node if no `far` */
    const char *packet_bytes; /* NULL leaves the setting alone */
    bool zero_copy;
    bool may_be_lacking, only_if_named;
    bool takes_every_case; /* of its device, whatever layouts a case lists */
};

/* Where a case runs on one kind of device. */
struct scope {
    const char *layouts; /* patterns, or NULL for none */
    int ranks;
};

struct fault_case {
    const char *name; /* NULL ends a table */
    void (*run_rank)(void);
    void (*supervise)(void); /* may be NULL; the ranks' ends are awaited after it */
    struct scope cpu, gpu;

    void (*prepare)(void); /* in the supervisor, before there are ranks */
    int extra_runs;        /* with other seeds */
    int extra_s;           /* on top of the usual time limit */
    bool needs_whole_gpu;

    /* Arguments for the functions that several cases share. */
    unsigned victims; /* the set of ranks that the fault hits */
    int id_maker;     /* the rank that creates the unique id */
    struct call call;
};

struct scenario {
    const struct fault_case *test;
    const struct fault_layout *layout;
    bool gpu;
    int run; /* up to the case's extra_runs */

    /* In memory that the supervisor and the ranks share. */
    struct {
        _Atomic double moment_s; /* a time or a duration; each case gives it a meaning */
        chorale_id id;
        unsigned char uuid[16];
    } * shared;
};

/* The scenario that this process belongs to. */
extern struct scenario scenario;

/* Set in each rank. */
extern struct self {
    int rank; /* in the first communicator */
    struct device *device;
} self;

/* 0 or 1. The later half of the ranks is on the second node, if the layout has one. */
int node_of(int rank);

int first_victim(void);
bool rank_is_victim(void);

/* Whether `text` mentions a rank of the set. */
bool text_names_one_of(const char *text, unsigned ranks);

#endif
