/* What kernels and the host tell each other while a kernel runs, and what outlasts a kernel. */
#ifndef COLLECTIVES_GPU_STATUS_H
#define COLLECTIVES_GPU_STATUS_H

#include "collectives/exec/signature.h"
#include "lib/call_log.h"

/* In pinned host memory. A kernel reads it only after a long wait.
 *
 * A failure does not end a wait: the kernel holds its stream, so that later ones cannot consume a
 * wrong result. Only `released` does, which the host sets on abort and destroy. */
struct kernel_status {
    uint64_t released;
    uint64_t dead_peers; /* a bit for each whose process has ended; set only after the release */

    /* A waiting kernel keeps rewriting these, and the host keeps clearing them. */
    uint64_t stalls[2 * MAX_STEPS]; /* milliseconds << 32 | peer; for data, then for room */
    struct chorale_signature stalled_call;
    uint64_t first_block_tag; /* the only block that counts every call */

    uint64_t has_mismatch; /* a semaphore over the rest */
    uint64_t mismatched_peer;
    struct chorale_signature mine, theirs;

    /* Of rooted calls that go through lanes, refused calls, and calls that have stalled. In any
     * other, the ranks have compared their signatures. */
    struct call_log call_log;
};

/* In GPU memory, one for each block. */
struct worker_state {
    uint64_t calls;        /* collectives that this block took part in */
    uint32_t packet_calls; /* those of them that went as packets */
    uint32_t dead;         /* it has given up a call, and so must skip the ones queued behind */
} __attribute__((aligned(16)));

/* In GPU memory, one for all blocks. */
struct kernel_counters {
    uint64_t zero_copies;
    uint32_t mismatches; /* the first to count one reports it */
};

struct kernel_state {
    struct kernel_status *status;
    struct worker_state *workers;
    struct kernel_counters *counters;
};

#endif
