/* A trial is one case on one layout. It has a process of its own, the supervisor, which forks the
 * ranks and makes the faults. They keep in step through a board in shared memory.
 *
 * expect(), skip() and die() end the whole trial here, from any of its processes. */
#ifndef TEST_FAULTS_TRIAL_H
#define TEST_FAULTS_TRIAL_H

#include <stdatomic.h>
#include <sys/types.h>

#include "test/faults/calls.h"
#include "test/ranks/random.h"
#include "test/ranks/verdict.h"
#include "test/ranks/wait.h"

#define MOST_RANKS 8
#define RANK(rank) (1u << (rank)) /* as a member of a set */

/* The contract's limits. */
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

extern const struct fault_layout cpu_fault_layouts[], gpu_fault_layouts[];

struct scope {
    const char *layouts; /* patterns, or NULL for none */
    int ranks;
};

struct fault_case {
    const char *name; /* NULL ends a list */
    void (*run_rank)(void);
    void (*supervise)(void); /* may be NULL; the ranks' ends are awaited after it */
    struct scope cpu, gpu;

    void (*prepare)(void); /* in the supervisor, before there are ranks */
    int extra_runs;        /* with other seeds */
    int extra_s;           /* on top of the usual time limit */
    bool needs_whole_gpu;

    /* For the functions that several cases share. */
    unsigned victims;
    int id_maker;
    struct call call;
};

enum outcome { PASSED, FAILED, SKIPPED };

struct board {
    atomic_bool is_claimed, is_decided; /* the first finding is the one that counts */
    enum outcome outcome;
    char reason[2048];

    struct seat {
        atomic_int meetings, cues;
        atomic_bool vote, is_gone;
        char note[128]; /* printed with the result */
    } seats[MOST_RANKS];

    atomic_int signals;      /* from the supervisor to the ranks */
    _Atomic double fault_s;  /* when the latest fault was made */
    _Atomic double moment_s; /* a time or a span that a case shares */
    atomic_uint killed;
    chorale_id id;
    unsigned char uuid[16];
};

struct trial {
    const struct fault_case *test;
    const struct fault_layout *layout;
    bool gpu, verbose;
    int run; /* up to the case's extra_runs */
    uint64_t seed;

    /* The supervisor sets these. */
    int size;
    pid_t supervisor;
    struct board *board;
};

/* The one that this process belongs to. */
extern struct trial trial;

/* Zeroed, and shared with the processes that are forked later. */
void *allocate_shared(size_t bytes);

/* A fork whose child does not outlive the caller. */
pid_t fork_bound(void);

/* 0 or 1. The later half of the ranks is on the second node, if the layout has one. */
int node_of(int rank);

int first_victim(void);

/* Whether `text` has the words, and not just as the start of a longer number. */
bool text_mentions(const char *text, const char *format, ...) PRINTF_LIKE(2);
bool text_names_one_of(const char *text, unsigned ranks);

void expect_within(double start_s, double limit_s, const char *what);

#endif
