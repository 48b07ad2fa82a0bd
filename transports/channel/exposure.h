/* A channel exposes memory to its peer from its opening until it is closed. This is how the origin
 * of a copy learns that the target has closed, and how the target gets its memory back. Ranks of
 * one node share a table for that, which follows the lane in the target's inbox.
 *
 * Origin:  A1 lock an access, and publish the channel and what will be written;
 *          A2 find the end open, or fail; A3 copy a piece, or start a GPU's copy and add it to the
 *          bytes in flight; A4 unlock; A5 after a get has finished, find the end still open.
 * Target:  E1 mark the end closed; E2 wait until no access is locked for it; E3 wait until no bytes
 *          are in flight.
 *
 * A1, A2, E1 and E2 are sequentially consistent, so either A2 sees E1 or E2 sees A1. The locks are
 * robust, so E2 does not wait for a dead origin. If a stopped one has mapped host memory, the
 * target ends E2 by making the published pages private. A GPU finishes its copies even if its
 * process is stopped, so E3 lasts no longer than they can take.
 *
 * A target on another node mails the number of each channel that it has flushed and closed. */
#ifndef TRANSPORTS_CHANNEL_EXPOSURE_H
#define TRANSPORTS_CHANNEL_EXPOSURE_H

#include "transports/channel/channel.h"

/* Further threads wait for their turn. */
#define MOST_ACCESSES 64

/* Channels are named by their number plus 1. */
struct exposure_table {
    atomic_bool has_failed; /* the target's job, whose news says more than a closed end does */
    struct access {
        _Alignas(CHORALE_LINE_BYTES) pthread_mutex_t lock;
        _Atomic uint64_t channel, offset, written_bytes;
    } accesses[MOST_ACCESSES];
    struct exposed_end {
        _Atomic uint64_t channel; /* 0 once it is closed */
        _Atomic uint64_t bytes_in_flight;
    } ends[CHORALE_MAX_CHANNELS]; /* by the target's index */
};

/* ---- The target. These do nothing for a channel whose peer is not near. ---- */

/* Before the memory is offered. */
void exposure_begin(chorale_channel *channel);

/* Once the channel has its path. */
void exposure_settle(chorale_channel *channel);

/* E1. It may be repeated. */
void exposure_end(chorale_channel *channel);

/* E2 and E3, where E1 was at `since_ns`. It needs no lock. A stopped origin that cannot be shut out
 * is awaited until the timeout, which fails the job. */
void exposure_drain(const chorale_channel *channel, uint64_t since_ns);

/* ---- The origin, on an open channel ---- */

bool access_is_closed(const chorale_channel *channel);

/* Fails the job for that. `use` is as in "is waiting on it". */
chorale_status access_fail(const chorale_channel *channel, const char *use);

/* A put, get or signal on a CPU rank's mapped channel. A failure fails the job, as below. */
chorale_status access_perform(const chorale_channel *channel, struct task task);

/* A1 and A2 for a task, and then A4, from one thread. */
chorale_status access_begin(const chorale_channel *channel, const struct task *task,
                            struct access **out);
void access_end(struct access *access);

/* For a GPU's copies: the first is part of A3, and the second follows once they have all finished.
 */
void access_add_in_flight(chorale_channel *channel, const struct task *task);
void access_finish_in_flight(chorale_channel *channel);

/* Returns whether it has the lock, also if its holder has died. */
bool access_try_lock(struct access *access);

#endif
