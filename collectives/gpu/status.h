/* The state that kernels share with the host, and the state that lasts from kernel to kernel. */
#ifndef COLLECTIVES_GPU_STATUS_H
#define COLLECTIVES_GPU_STATUS_H

#include "collectives/exec/signature.h"
#include "lib/call_log.h"

/* The channel between waiting kernels and the watchdog, in pinned host memory. A kernel reads it
 * only after a long wait.
 *
 * A failure does not end a wait: the kernel holds its stream, so that later kernels cannot consume
 * a wrong result. Only `released` ends it, which the host sets on abort and destroy. */
struct kernel_status {
    uint64_t released;
    uint64_t worker_count;
    /* A bit for each rank of the node whose process has ended. Set only after release. */
    uint64_t dead_peers[(MAX_GPU_RANKS + 63) / 64];

    /* A waiting kernel keeps rewriting these, and the host keeps clearing them. */
    uint64_t stalls[2 * MAX_STEPS]; /* milliseconds << 32 | peer; for data, then for a slot */
    struct chorale_signature stalled_call;
    uint64_t first_block_tag; /* block 0's tag: only that block counts every call */
    uint64_t is_held;         /* the call can no longer finish, so the stalls' peers mean little */

    uint64_t has_mismatch; /* releases the three fields below */
    uint64_t mismatched_peer;
    struct chorale_signature mine, theirs;

    uint64_t has_bad_data; /* releases `mine`, and the next */
    struct bad_data bad_data;

    /* Logs rooted calls that go through lanes or run ahead, refused calls, and calls that have
     * stalled. In any other call, the ranks have compared their signatures. */
    struct call_log call_log;
};

/* One block's counters, in GPU memory. */
struct worker_state {
    uint64_t calls;        /* collectives that this block took part in */
    uint32_t packet_calls; /* those of them that went as packets */
    union {
        struct {
            uint16_t dead;     /* it has aborted a call, and must skip those queued behind it */
            uint16_t is_ahead; /* it has yet to see the peers' heads of its last; see packet.h */
        };
        uint32_t cannot_send; /* either of those */
    };
} __attribute__((aligned(16)));

/* Counters that all blocks share, in GPU memory. */
struct kernel_counters {
    uint64_t zero_copies;
    uint32_t mismatches; /* the thread that counts the first mismatch reports it */
};

/* Where a kernel finds all of the above. */
struct kernel_state {
    struct kernel_status *status;
    struct worker_state *workers;
    struct kernel_counters *counters;
};

#endif
