/* The multicast way runs an outline. Each worker takes its tile of every part in slices, which
 * alternate between the two halves of its share of the multicast memory.
 *
 * - Stage: if the call folds, copy the slice of every part from the input to the rank's own copy.
 * - Serve: the owner sums its slice over all copies, or reads it from its input. It stores that to
 *   the same place in all copies, or to its output.
 * - Collect: if the call spreads, copy the slice of every part from the own copy to the output.
 *
 * A worker stages slice 0 and musters. For each slice k it then serves k, collects k - 1, stages
 * k + 1 and musters. Last it collects the final slice. A muster is a barrier with the same worker
 * of all ranks, over the ordinary links:
 *
 *   M1 Sync the block; fence the aliases; release `arrived` at every peer.
 *   M2 Acquire every peer's `arrived`; sync the block.
 *
 * So a muster lies between any two uses of a half that different ranks make, with the fence that
 * PTX asks for between two addresses of the same memory. After the last one no peer touches this
 * rank's memory, which may then be unbound. A worker that gives up skips M1, so no peer sees false
 * success.
 *
 * The first muster carries the signature, which is checked before any user's buffer is written, and
 * an offer. If all offer the same, the buffers are bound at the same offsets, and owners serve
 * their whole tiles straight from and to those. A worker that offers puts off staging, so where the
 * offers differ, a fold musters once more.
 *
 * Peers write the buffers of a worker that has offered. So it fences in full after its first M1,
 * and if it gives up, or finds that a peer has, it M3 releases `withdrawn` and fences in full. Then
 * M4 it waits until each peer that has come with an offer has withdrawn, mustered again or died. */
#ifndef COLLECTIVES_GPU_KERNEL_MULTICAST_H
#define COLLECTIVES_GPU_KERNEL_MULTICAST_H

#include "collectives/gpu/kernel/args.h"
#include "collectives/plan/flat_plan.h"

#define MULTICAST_THREADS 512

/* Offsets from the multicast address, or 0 for a buffer that is not offered. */
struct multicast_offer {
    uint64_t source, sink;
};

/* One for each worker, in every inbox. It takes BARRIER_BYTES. */
struct multicast_barrier {
    uint64_t arrived; /* the peer sets this line */
    struct chorale_signature signature;
    struct multicast_offer offer;
    uint64_t withdrawn; /* the count of the muster whose offer no longer stands */
    char peer_line[CHORALE_LINE_BYTES - 48];
    uint64_t count; /* of this worker's musters so far */
    char own_line[CHORALE_LINE_BYTES - 8];
};

/* The call's buffers are given by where the message would start in them. */
struct multicast_args {
    struct call_args call;
    struct flat_plan flat_plan;
    char *own, *all;
    const struct chorale_window *windows;
    uint64_t barriers_offset;
    uint32_t half_bytes;
};

/* The check at start-up has rows of one vector for each rank. That rank sums its vector of each of
 * the first rows in place, as one of the types, and stores `bits` in the last. */
enum { SELF_TEST_FLOAT32, SELF_TEST_BFLOAT16, SELF_TEST_FLOAT16, SELF_TEST_BITS, SELF_TEST_ROWS };

struct self_test_args {
    char *all;
    uint32_t rank, size;
    uint32_t bits[4];
};

#endif
