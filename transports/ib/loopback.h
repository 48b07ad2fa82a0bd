/* Setting semaphores in GPU memory, through a queue pair on each rail that is connected to itself.
 *
 * A semaphore that the sender wrote itself could overtake its bytes: adaptive routing reorders
 * writes, and on some GPUs a kernel that sees a later write may still miss an earlier one. A
 * receive completes only after all writes before it, so:
 *
 *   L1 The sender follows the bytes with the frame, as a send to host memory.
 *   L2 If the GPU needs a flush, the receiver reads from the inbox through the same port.
 *   L3 The receiver sets the semaphore: in GPU memory, by a write through the port behind L2.
 *
 * The bytes are written with relaxed PCIe ordering. L2 and L3 use a key without it, so that they
 * cannot pass the bytes. No step makes a CUDA call. */
#ifndef TRANSPORTS_IB_LOOPBACK_H
#define TRANSPORTS_IB_LOOPBACK_H

#include "transports/ib/conn.h"

#define MAX_SIGNALS 512

/* The signals of all rails are logged in one ring, from the oldest that has not completed. When a
 * rail fails, another repeats its signals. One of them may have landed, and its semaphore have
 * moved on since. So:
 *
 *   L4 Skip a signal if the ring has a later one for the same semaphore.
 *   L5 Add no signal until the repeated ones have completed. */
struct loopback {
    uint64_t added, posted, done; /* signals */
    uint64_t repeated_until;      /* for L5 */
    bool needs_flush;
    struct ack_policy acks;

    struct loopback_rail {
        struct ibv_qp *qp;
        struct ibv_cq *cq;
        struct ibv_mr *mr;          /* of `scratch` */
        uint64_t posted, completed; /* signals */
        uint64_t progress_ns;
        int post_error;
        uint32_t server; /* the rail that does this one's L2 and L3, or MAX_RAILS */
    } rails[MAX_RAILS];

    struct signal {
        const struct ib_conn *ib_conn;
        uint64_t offset, value;
        uint64_t ticket; /* it is done once its rail has completed this many */
        uint32_t rail;
    } signals[MAX_SIGNALS];

    uint64_t scratch; /* for L2 */
};

/* Needs the rails' receive queues. The state's `loopback` must be closed even on failure. */
chorale_status loopback_open(struct rail_set *set);

/* NULL is accepted. */
void loopback_close(struct loopback *loopback);

/* How many signals may be added. */
uint32_t loopback_room(const struct loopback *loopback);
void loopback_add(struct loopback *loopback, const struct ib_conn *ib_conn, uint32_t rail_index,
                  const struct frame *frame);

/* Posts what has been added. An error shows in loopback_poll(). */
void loopback_post(struct loopback *loopback, uint64_t now_ns);

/* Fails if the rail can set no more semaphores. */
chorale_status loopback_poll(struct loopback *loopback, uint32_t rail_index, uint64_t now_ns);

/* Moves the signals of a rail that has failed to another, or drops them if that is MAX_RAILS. */
void loopback_replace_rail(struct loopback *loopback, uint32_t rail_index, uint32_t other);

#endif
