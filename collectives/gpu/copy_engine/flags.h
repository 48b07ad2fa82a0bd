/* How streams hand pieces to each other, and what their short kernels get.
 *
 * A lane is CE_DEPTH slots in the receiver's inbox. Piece k of a collective uses slot
 * k % depth. A graph freezes the values of its waits, so a slot has two bells instead of counters.
 *
 * Sender:    S1 wait for `room`, and silence it; fill the slot; S2 ring `data`.
 * Receiver:  R1 wait for `data`, and silence it; drain the slot; R2 ring `room`.
 * S2 -> R1 publishes the piece, and R2 -> S1 frees the slot. Each bell is rung only after it has
 * been silenced, because a stream write follows all that is before it.
 *
 * Signatures: C1 a kernel stamps every lane that a call sends on, before its first S1. C2 after a
 * lane's first R1 a kernel compares the stamp, and silences this rank's `valid` if it differs.
 * C3 the stream waits for `valid` before it drains. A lane takes turns between two stamps: a
 * sender that comes to its third has passed the second's S1, and so the first has been read.
 *
 * Abort: the host sets the upper half of every bell, which no stream writes, so that all waits pass
 * for good. The queued copies and rings then still run, and must not pass for results. So a rank
 * that is released while it has work first spoils its peers, by silencing their `valid`:
 * Kernel of C1:  A1 set `is_sending`; fence; if `released`, spoil. The stream clears it at the end.
 * Host:          A2 set `released`; fence; if `is_sending`, spoil; A3 open the bells.
 * Receiver:      A4 wait for `valid` after the last drain.
 * A1 or A2 sees the other, and so whoever has drained a false piece is held at A4. */
#ifndef COLLECTIVES_GPU_COPY_CE_FLAGS_H
#define COLLECTIVES_GPU_COPY_CE_FLAGS_H

#include "collectives/gpu/operands.h"
#include "collectives/gpu/transfer_args.h"

#define MAX_SIGNATURE_OPS (LANES_PAIR * MAX_FAN) /* and the threads of a kernel that takes them */
#define REDUCE_THREADS 256
#define REDUCE_VECTOR_BYTES 16

/* A stream waits until the two halves, as one number, are at least 1. */
struct flag {
    uint32_t is_set, is_forced;
} __attribute__((aligned(8)));

struct signature_slot {
    struct chorale_signature signature;
    uint64_t scale;
};

/* In shared host memory. A rank has one for each peer and channel, which that peer writes. */
struct peer_flags {
    struct flag data_ready[CE_DEPTH], slot_free[CE_DEPTH];
    struct signature_slot signatures[2];
};

/* In shared host memory, one for each rank. */
struct rank_flags {
    struct flag valid;
    struct flag doorbell;    /* see transfers.c */
    uint32_t invalidated_by; /* the rank to blame if it is not sound */
};

/* What a stream is waiting for. It writes the whole word, and the host only `is_seen`. */
union stream_wait {
    uint64_t word; /* 0 while it is not waiting */
    struct {
        uint32_t peers; /* a bit for each */
        uint8_t kind, lane_class, slot, is_seen;
    } is;
};

enum wait_kind { WAITS_FOR_DATA = 1, WAITS_FOR_SLOT, WAITS_FOR_VALID, WAITS_FOR_DOORBELL };

/* In pinned host memory, for the watchdog. */
struct ce_status {
    uint64_t is_sending;
    struct chorale_signature call; /* the latest collective */
    union stream_wait wait;
    struct yield_status transfers;
};

/* In GPU memory. */
struct ce_state {
    uint64_t calls[MAX_SIGNATURE_OPS]; /* each thread counts them, which saves a barrier */
    uint64_t scales[MAX_FAN];          /* the ranks' factors in the latest collective */
    uint32_t signatures_sent[LANES_PAIR][MAX_FAN], signatures_checked[LANES_PAIR][MAX_FAN];
    struct rank_flags *ranks[MAX_FAN];
    uint32_t *doorbells[MAX_FAN];
};

/* For the kernels that stamp and check. Thread i takes mark i. */
struct signature_args {
    struct kernel_state kernel;
    struct ce_status *status;
    struct ce_state *state;
    struct operands operands;
    uint32_t rank, size, count;

    struct signature_op {
        struct peer_flags *peer_flags; /* the receiver's */
        uint64_t part_bytes;
        uint32_t peer, lane_class;
    } items[MAX_SIGNATURE_OPS];
};

/* Source r is rank r's. */
struct reduce_args {
    const struct ce_state *state;
    uint32_t type, op, divisor;
    uint32_t bytes, vector_bytes; /* the first so many are whole, aligned vectors */
    uint32_t source_count, sink_count;
    const char *sources[MAX_FAN];
    char *sinks[MAX_FAN];
};

CHORALE_INLINE void invalidate_rank(struct rank_flags *rank_flags, uint32_t invalidated_by)
{
    *(volatile uint32_t *)&rank_flags->invalidated_by = invalidated_by;
    chorale_semaphore_fence();
    *(volatile uint32_t *)&rank_flags->valid.is_set = 0;
    chorale_semaphore_fence();
}

CHORALE_INLINE bool flag_is_set(const struct flag *flag)
{
    return (uint32_t)chorale_semaphore_read((const uint64_t *)flag) != 0;
}

#endif
