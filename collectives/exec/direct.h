/* The direct protocol leaves out the steps that only scatter the input or gather the output, and
 * runs the steps beside them on the peers' registered buffers. Here the peers are the node's other
 * ranks. Each worker negotiates that for its own tiles, through a direct_header in each peer's
 * inbox.
 *
 *   O1 A worker writes its buffers' addresses, if all peers map them; O2 releases `published`.
 *   O3 It acquires every peer's `published`, and checks the signatures. Then it moves the data.
 *   O4 It releases `finished`, and O5 acquires every peer's.
 *
 * O2 -> O3 shows that the peer has reached the call, so its buffers may be touched. O4 -> O5 keeps
 * a call from ending while a peer still touches this rank's buffers.
 *
 * A worker with no addresses to publish goes straight to its lanes, and its first piece makes the
 * others do the same. So ranks that register nothing pay nothing. Either all publish and all see
 * that, or all use the lanes. In both cases a worker receives something from every peer after that
 * peer's O3, so its next O1 overwrites nothing that is still being read.
 *
 * A worker that leaves other than by O5, for its lanes or because its call has failed, first O6
 * withdraws its addresses and fences in full. It touches no peer's buffer after that, and a peer
 * that sees this at O3 does not go direct. Once the buffers are the caller's again, no peer may
 * write them or take them for input:
 *
 * - A kernel writes to peers, so after O6 it O7 waits until each peer has withdrawn, finished or
 *   died. O2 fences in full too, so O7 sees the addresses of any peer that has missed O6.
 * - A CPU rank can be stopped in mid-move for any time, so nobody waits for it. Instead it never
 *   writes to a peer: it reads the results that the peers have `produced`. And it repeats O3 before
 *   each slice and before O4.
 *
 * With several nodes only kernels go direct, and each node decides for itself. A worker may then
 * wait for the network, which must not hold up its peers. So one with no addresses does O6 at once,
 * and one that has gone direct O8 keeps repeating O3, and stops once a peer has withdrawn. */
#ifndef COLLECTIVES_EXEC_DIRECT_H
#define COLLECTIVES_EXEC_DIRECT_H

#include "collectives/exec/signature.h"
#include "collectives/plan/moves.h"

#define DIRECT_SLICE_BYTES (256 * 1024)

/* What a worker publishes to one peer: where that peer's whole part lies in the worker's input and
 * output, in the peer's address space. With several nodes it is where the message starts, because
 * the peer has many parts. */
struct buffer_addresses {
    struct chorale_signature signature;
    uint64_t scale;
    uint64_t source, sink;
};

struct direct_header {
    struct buffer_addresses addresses;
    uint64_t published, finished;
    uint64_t produced; /* bytes of the sink, for CPU ranks */
    uint64_t reader;   /* set by the owner of the inbox; see collectives/cpu/readers.h */
    uint64_t own_gates, peer_gates; /* worker 0 only; see collectives/gpu/kernel/gate.cu */
    char line[CHORALE_LINE_BYTES - sizeof(struct buffer_addresses) - 48];
};

/* The registration of each buffer that the peers need, or CHORALE_NO_KEY. Part p of such a buffer
 * is for rank p. */
struct direct_keys {
    uint32_t input, output;
};

/* One worker's call. */
struct direct_call {
    uint64_t direct_headers_offset; /* of the direct_headers in an inbox */
    uint32_t worker;
    uint64_t input, output;
    uint64_t part_bytes; /* 0 with several nodes */
    struct direct_keys keys;
    struct chorale_signature signature;
    uint64_t earlier_calls;
    uint64_t scale;
};

/* What a peer has done so far: nothing, published its addresses, or chosen its lanes. */
enum peer_choice { PEER_UNDECIDED, PEER_DIRECT, PEER_STAGED };

CHORALE_INLINE bool direct_suits(const struct plan *plan)
{
    return plan->scatters_input || plan->gathers_output;
}

/* The first step that is not left out. On one node it is the only one. */
CHORALE_INLINE const struct step *direct_step(const struct plan *plan)
{
    return &plan->steps[plan->scatters_input];
}

/* The lane class on which a peer that does not go direct sends its first piece. */
CHORALE_INLINE uint32_t direct_opening_lane_class(const struct plan *plan)
{
    return plan->steps[1].from.lane_class;
}

/* Whether each peer gets a part of the input as it is. */
CHORALE_INLINE bool direct_only_routes(const struct plan *plan)
{
    return direct_step(plan)->to.routing != ROUTE_TO_ALL;
}

/* `box` is a link's inbox or outbox. */
CHORALE_INLINE struct direct_header *direct_header_in(const struct direct_call *call, char *box)
{
    return (struct direct_header *)(box + call->direct_headers_offset) + call->worker;
}

/* The value of `published` and `finished` for this call. It is odd, so zeroed memory matches no
 * call. */
CHORALE_INLINE uint64_t direct_number(const struct direct_call *call)
{
    return 2 * call->earlier_calls + 1;
}

/* The value of `published` after O6. It is odd too, and 2^62 calls away from the call's number. */
CHORALE_INLINE uint64_t direct_withdrawal(const struct direct_call *call)
{
    return direct_number(call) ^ (uint64_t)1 << 63;
}

/* Works out the addresses for one peer. Returns false if the peer has not mapped a buffer that it
 * needs. */
CHORALE_INLINE bool direct_translate(const struct direct_call *call,
                                     const struct chorale_link *link,
                                     struct buffer_addresses *addresses)
{
    struct direct_keys keys = call->keys;
    uint64_t part = link->peer * call->part_bytes;
    addresses->signature = call->signature;
    addresses->scale = call->scale;
    addresses->source = chorale_window_translate(link->windows, keys.input, call->input + part);
    addresses->sink = chorale_window_translate(link->windows, keys.output, call->output + part);
    return (keys.input == CHORALE_NO_KEY || addresses->source) &&
           (keys.output == CHORALE_NO_KEY || addresses->sink);
}

CHORALE_INLINE void direct_send_addresses(const struct direct_call *call,
                                          const struct chorale_link *link,
                                          const struct buffer_addresses *addresses)
{
    struct direct_header *header = direct_header_in(call, link->outbox);
    header->addresses = *addresses; /* O1 */
    chorale_semaphore_fence();
    chorale_semaphore_set(&header->published, direct_number(call)); /* O2 */
}

/* O6. A full fence must follow. */
CHORALE_INLINE void direct_withdraw(const struct direct_call *call, const struct chorale_link *link)
{
    chorale_semaphore_set(&direct_header_in(call, link->outbox)->published,
                          direct_withdrawal(call));
}

CHORALE_INLINE bool direct_has_addresses(const struct direct_call *call,
                                         const struct chorale_link *link)
{
    return chorale_semaphore_read(&direct_header_in(call, link->inbox)->published) ==
           direct_number(call);
}

/* O3, without waiting. `first_lane` is the lane from the peer of direct_opening_lane_class(). */
CHORALE_INLINE enum peer_choice direct_poll_peer(const struct direct_call *call,
                                                 const struct chorale_link *link,
                                                 const struct chorale_lane *first_lane)
{
    uint64_t data_ready = chorale_semaphore_peek(&chorale_lane_header(first_lane)->data_ready);
    uint64_t published = chorale_semaphore_read(&direct_header_in(call, link->inbox)->published);
    if (published == direct_number(call))
        return PEER_DIRECT;
    return published == direct_withdrawal(call) || data_ready == first_lane->piece + 1
               ? PEER_STAGED
               : PEER_UNDECIDED;
}

/* After PEER_DIRECT. */
CHORALE_INLINE struct buffer_addresses direct_addresses_of(const struct direct_call *call,
                                                           const struct chorale_link *link)
{
    return direct_header_in(call, link->inbox)->addresses;
}

/* O4. Call chorale_semaphore_fence() first. */
CHORALE_INLINE void direct_send_finish(const struct direct_call *call,
                                       const struct chorale_link *link)
{
    chorale_semaphore_set(&direct_header_in(call, link->outbox)->finished, direct_number(call));
}

/* O5, without waiting. */
CHORALE_INLINE bool direct_has_finished(const struct direct_call *call,
                                        const struct chorale_link *link)
{
    return chorale_semaphore_read(&direct_header_in(call, link->inbox)->finished) ==
           direct_number(call);
}

#endif
