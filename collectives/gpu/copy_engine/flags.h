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
 * lane's first R1 a kernel compares the stamp, and silences this rank's `is_sound` if it differs.
 * C3 the stream waits for `is_sound` before it drains. A lane takes turns between two stamps: a
 * sender that comes to its third has passed the second's S1, and so the first has been read.
 *
 * Abort: the host sets the upper half of every bell, which no stream writes, so that all waits pass
 * for good. The queued copies and rings then still run, and must not pass for results. So a rank
 * that is released while it has work first spoils its peers, by silencing their `is_sound`:
 * Kernel of C1:  A1 set `is_sending`; fence; if `released`, spoil. The stream clears it at the end.
 * Host:          A2 set `released`; fence; if `is_sending`, spoil; A3 open the bells.
 * Receiver:      A4 wait for `is_sound` after the last drain.
 * A1 or A2 sees the other, and so whoever has drained a false piece is held at A4. */
#ifndef COLLECTIVES_GPU_COPY_ENGINE_FLAGS_H
#define COLLECTIVES_GPU_COPY_ENGINE_FLAGS_H

#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/kernel/stored_args.h"

#define MOST_MARKS (LANES_PAIR * MAX_FAN) /* and the threads of a kernel that takes them */
#define REDUCE_THREADS 256
#define REDUCE_VECTOR_BYTES 16

/* A stream waits until the two halves, as one number, are at least 1. */
struct bell {
    uint32_t is_rung, is_open;
} __attribute__((aligned(8)));

struct stamp {
    struct chorale_signature signature;
    uint64_t scale;
};

/* In shared host memory. A rank has one for each peer and channel, which that peer writes. */
struct porch {
    struct bell data[CE_DEPTH], room[CE_DEPTH];
    struct stamp stamps[2];
};

/* In shared host memory, one for each rank. */
struct health {
    struct bell is_sound;
    struct bell doorbell; /* see transfers.c */
    uint32_t spoiler;     /* the rank to blame if it is not sound */
};

/* What a stream is waiting for. It writes the whole word, and the host only `is_seen`. */
union wait_note {
    uint64_t word; /* 0 while it is not waiting */
    struct {
        uint32_t peers; /* a bit for each */
        uint8_t kind, lane_class, slot, is_seen;
    } is;
};

enum wait_kind { WAITS_FOR_DATA = 1, WAITS_FOR_ROOM, WAITS_FOR_HEALTH, WAITS_FOR_DOORBELL };

/* In pinned host memory, for the watchdog. */
struct sight {
    uint64_t is_sending;
    struct chorale_signature call; /* the latest collective */
    union wait_note note;
    struct yield_note transfers;
};

/* In GPU memory. */
struct ledger {
    uint64_t calls[MOST_MARKS]; /* each thread counts them, which saves a barrier */
    uint64_t scales[MAX_FAN];   /* the ranks' factors in the latest collective */
    uint32_t stamped[LANES_PAIR][MAX_FAN], checked[LANES_PAIR][MAX_FAN];
    struct health *healths[MAX_FAN];
    uint32_t *doorbells[MAX_FAN];
};

/* For the kernels that stamp and check. Thread i takes mark i. */
struct mark_args {
    struct kernel_home home;
    struct sight *sight;
    struct ledger *ledger;
    struct operands operands;
    uint32_t rank, size, count;

    struct mark {
        struct porch *porch; /* the receiver's */
        uint64_t part_bytes;
        uint32_t peer, lane_class;
    } marks[MOST_MARKS];
};

/* Source r is rank r's. */
struct reduce_args {
    const struct ledger *ledger;
    uint32_t type, op, divisor;
    uint32_t bytes, vector_bytes; /* the first so many are whole, aligned vectors */
    uint32_t source_count, sink_count;
    const char *sources[MAX_FAN];
    char *sinks[MAX_FAN];
};

CHORALE_INLINE void health_spoil(struct health *health, uint32_t spoiler)
{
    *(volatile uint32_t *)&health->spoiler = spoiler;
    chorale_semaphore_fence();
    *(volatile uint32_t *)&health->is_sound.is_rung = 0;
    chorale_semaphore_fence();
}

CHORALE_INLINE bool bell_is_rung(const struct bell *bell)
{
    return (uint32_t)chorale_semaphore_read((const uint64_t *)bell) != 0;
}

#endif
