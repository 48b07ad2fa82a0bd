/* A symmetric plan can run with no staging, on the parts of the peers' buffers that its lanes would
 * have moved. Each worker settles this for its own tiles, through a mailbox in each peer's inbox.
 *
 *   O1 A worker that has a window at every peer writes its offers, and O2 releases `offered`.
 *   O3 It acquires every peer's `offered`, and checks the signatures. Then it moves the data.
 *   O4 It releases `finished`, and O5 acquires every peer's.
 *
 * O2 -> O3 shows that the peer has reached the call, so its buffers may be touched. O4 -> O5 keeps
 * a call from ending while a peer still touches this rank's.
 *
 * A worker with nothing to offer goes straight to its lanes, and its first piece tells the others
 * to do the same. So ranks that register nothing pay nothing. Either all offer and all see that, or
 * all end up in the lanes. Either way a worker hears from every peer after O3 of that peer, so its
 * next offer overwrites none that is still being read.
 *
 * A worker that leaves any other way than by O5, for its lanes or because its call has failed,
 * first O6 withdraws its offer and fences in full. It touches no peer's buffer after that, and a
 * peer that finds this at O3 does not go direct. Once the buffers are the caller's again, no peer
 * may write them or take them for input:
 *
 * - A kernel runs one step: the fold if there is one, and else the first. That writes to peers, so
 *   after O6 it O7 waits until each has withdrawn, finished or died. O2 fences in full too, so O7
 *   sees the offer of any peer that has missed O6.
 * - A CPU rank can be stopped in mid-move for any time, so nobody waits for one. Instead it never
 *   writes to a peer: it fetches the results that the peers have `produced`. And it repeats O3
 *   before each slice and before O4. */
#ifndef COLLECTIVES_EXEC_DIRECT_H
#define COLLECTIVES_EXEC_DIRECT_H

#include "collectives/exec/signature.h"
#include "collectives/plan/moves.h"

#define DIRECT_SLICE_BYTES (256 * 1024)

/* The addresses are of whole parts, as the receiver of the offer sees them. */
struct offer {
    struct chorale_signature signature;
    uint64_t scale;
    uint64_t source, sink;
};

struct direct_header {
    struct offer offer;
    uint64_t offered, finished;
    uint64_t produced; /* bytes of the sink, for CPU ranks */
    uint64_t reader;   /* set by the owner of the inbox; see collectives/cpu/readers.h */
    uint64_t own_gates, peer_gates; /* in the first worker's; see collectives/gpu/kernel/gate.cu */
    char line[CHORALE_LINE_BYTES - sizeof(struct offer) - 48];
};

/* A buffer that the peers need has a key, and its part p is for rank p. */
struct direct_keys {
    uint32_t input, output;
};

/* One worker's call. */
struct direct_call {
    uint64_t mailboxes_offset;
    uint32_t worker;
    uint64_t input, output, part_bytes;
    struct direct_keys keys;
    struct chorale_signature signature;
    uint64_t earlier_calls;
    uint64_t scale;
};

enum answer { ANSWER_NONE, ANSWER_ADDRESSES, ANSWER_LANES };

CHORALE_INLINE const struct step *direct_step(const struct plan *plan)
{
    return &plan->steps[plan->steps[1].reduces];
}

/* Where a peer with nothing to offer sends first. */
CHORALE_INLINE uint32_t direct_opening_lane_class(const struct plan *plan)
{
    return plan->steps[1].from.lane_class;
}

CHORALE_INLINE bool direct_reads_peers(const struct plan *plan)
{
    return direct_step(plan)->from.count;
}

CHORALE_INLINE bool direct_writes_peers(const struct plan *plan)
{
    return direct_step(plan)->to.count;
}

/* Whether each peer gets a part of the input as it is. */
CHORALE_INLINE bool direct_only_routes(const struct plan *plan)
{
    return direct_step(plan)->to.routed;
}

CHORALE_INLINE struct direct_header *direct_mailbox(const struct direct_call *call, char *box)
{
    return (struct direct_header *)(box + call->mailboxes_offset) + call->worker;
}

/* Odd, so that no call's is found in zeroed memory. */
CHORALE_INLINE uint64_t direct_number(const struct direct_call *call)
{
    return 2 * call->earlier_calls + 1;
}

/* It is odd too, and the number of no call within reach. */
CHORALE_INLINE uint64_t direct_withdrawal(const struct direct_call *call)
{
    return direct_number(call) ^ (uint64_t)1 << 63;
}

/* Returns false if the peer has not mapped what it would need. */
CHORALE_INLINE bool direct_draft(const struct direct_call *call, const struct chorale_link *link,
                                 struct offer *offer)
{
    struct direct_keys keys = call->keys;
    uint64_t part = link->peer * call->part_bytes;
    offer->signature = call->signature;
    offer->scale = call->scale;
    offer->source = chorale_window_translate(link->windows, keys.input, call->input + part);
    offer->sink = chorale_window_translate(link->windows, keys.output, call->output + part);
    return (keys.input == CHORALE_NO_KEY || offer->source) &&
           (keys.output == CHORALE_NO_KEY || offer->sink);
}

CHORALE_INLINE void direct_send_addresses(const struct direct_call *call,
                                          const struct chorale_link *link,
                                          const struct offer *offer)
{
    struct direct_header *direct_header = direct_mailbox(call, link->outbox);
    direct_header->offer = *offer; /* O1 */
    chorale_semaphore_fence();
    chorale_semaphore_set(&direct_header->offered, direct_number(call)); /* O2 */
}

/* O6. A full fence must follow. */
CHORALE_INLINE void direct_withdraw(const struct direct_call *call, const struct chorale_link *link)
{
    chorale_semaphore_set(&direct_mailbox(call, link->outbox)->offered, direct_withdrawal(call));
}

CHORALE_INLINE bool direct_has_addresses(const struct direct_call *call,
                                         const struct chorale_link *link)
{
    return chorale_semaphore_read(&direct_mailbox(call, link->inbox)->offered) ==
           direct_number(call);
}

/* O3, without waiting. `opening` is the lane from the peer on that channel. */
CHORALE_INLINE enum answer direct_poll_answer(const struct direct_call *call,
                                              const struct chorale_link *link,
                                              const struct chorale_lane *opening)
{
    uint64_t data_ready = chorale_semaphore_peek(&chorale_lane_header(opening)->data_ready);
    uint64_t offered = chorale_semaphore_read(&direct_mailbox(call, link->inbox)->offered);
    if (offered == direct_number(call))
        return ANSWER_ADDRESSES;
    return offered == direct_withdrawal(call) || data_ready == opening->piece + 1 ? ANSWER_LANES
                                                                                  : ANSWER_NONE;
}

/* After ANSWER_ADDRESSES. */
CHORALE_INLINE struct offer direct_addresses_of(const struct direct_call *call,
                                                const struct chorale_link *link)
{
    return direct_mailbox(call, link->inbox)->offer;
}

/* O4. Call chorale_semaphore_fence() first. */
CHORALE_INLINE void direct_send_finish(const struct direct_call *call,
                                       const struct chorale_link *link)
{
    chorale_semaphore_set(&direct_mailbox(call, link->outbox)->finished, direct_number(call));
}

/* O5, without waiting. */
CHORALE_INLINE bool direct_has_finished(const struct direct_call *call,
                                        const struct chorale_link *link)
{
    return chorale_semaphore_read(&direct_mailbox(call, link->inbox)->finished) ==
           direct_number(call);
}

#endif
