/* The protocol of the multicast kernel, which runs a flat plan through an NVLink switch. Each part
 * of the message has one owner rank. Each block takes its tile of every part in slices, which
 * alternate between the two halves of its share of the multicast memory.
 *
 * - Stage: if the call reduces, copy the slice of every part from the input to this rank's copy.
 * - Process: the owner sums its slice over all copies, or reads it from its input. It stores the
 *   result to the same place in all copies, or to its output.
 * - Collect: if all ranks get the result, copy the slice of every part from this rank's copy to the
 *   output.
 *
 * A block first stages slice 0 and passes a barrier. For each slice k, half of its warps then
 * process k while the others collect k - 1 and stage k + 1, and it passes a barrier. Last it
 * collects the final slice. The barrier is with the same block of all ranks, over the ordinary
 * links:
 *
 * M1 Sync the block; fence the aliases; release `arrived` at every peer.
 * M2 Acquire every peer's `arrived`; sync the block.
 *
 * So a barrier lies between any two uses of a half by different ranks, with the fence that PTX
 * requires between two addresses of the same memory. After the last barrier no peer touches this
 * rank's memory, which may then be unbound. A block that aborts skips M1, so no peer sees false
 * success.
 *
 * The first barrier carries the signature, which is checked before any user buffer is written. It
 * also carries an offer: the offsets at which this rank's buffers are bound to the multicast
 * object. If all offers are equal, owners process their whole tiles straight from and to the
 * buffers. A block that offers puts off staging, so if the offers differ, a reduction takes one
 * more barrier.
 *
 * Peers write the buffers of a block that has offered. So the block fences in full after its first
 * M1. If it aborts, or finds that a peer has, it M3 releases `withdrawn` and fences in full. Then
 * M4 it waits until each peer that has arrived with an offer has withdrawn, reached the next
 * barrier or died. */
#ifndef COLLECTIVES_GPU_KERNEL_MULTICAST_H
#define COLLECTIVES_GPU_KERNEL_MULTICAST_H

#include "collectives/gpu/kernel/args.h"
#include "collectives/plan/flat_plan.h"

#define MULTICAST_THREADS 512

/* Offsets from the multicast address, or 0 for a buffer that is not offered. */
struct multicast_addresses {
    uint64_t source, sink;
};

/* One block's barrier with one peer, in that peer's inbox. It takes BARRIER_BYTES. */
struct multicast_barrier {
    uint64_t arrived; /* the peer sets this line */
    struct chorale_signature signature;
    struct multicast_addresses addresses;
    uint64_t withdrawn; /* the count of the barrier whose offer no longer stands */
    char peer_line[CHORALE_LINE_BYTES - 48];
    uint64_t count; /* of this block's barriers so far */
    char own_line[CHORALE_LINE_BYTES - 8];
};

/* The call's buffers are given by where the message would start in them. */
struct multicast_args {
    struct call_args call;
    struct flat_plan flat_plan;
    char *own, *all;
    const struct chorale_window *windows;
    uint64_t barriers_offset, slots_offset;
    uint32_t half_bytes;
    struct finished_slices *progress; /* by block, or NULL */
};

/* The self-test at start-up has rows of one vector for each rank. In each of the first three rows,
 * a rank sums its vector in place as one of the types. In the last row it stores `bits`. */
enum { SELF_TEST_FLOAT32, SELF_TEST_BFLOAT16, SELF_TEST_FLOAT16, SELF_TEST_BITS, SELF_TEST_ROWS };

struct self_test_args {
    char *all;
    uint32_t rank, size;
    uint32_t bits[4];
};

#endif
