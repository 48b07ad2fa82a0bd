/* Small calls among the CPU ranks of one node. A lane costs several cache lines for each peer. Here
 * a rank writes its data once, into a ring of entries in its own memory, and the receivers read it
 * there. Every rank publishes an entry for each hop, with or without data. Where one rank sends
 * the same to all, a large message goes round the ring in pieces.
 *
 *   P1 It waits until all peers have finished the entries whose memory it needs.
 *   P2 It writes its data and the call's signature, and P3 releases the entry's `stamp`.
 *   P4 It acquires the stamps of its senders' entries, checks them, and reads their data.
 *
 * P3 -> P4 publishes the data. A peer's entry also shows that it has finished all earlier ones, so
 * P1 has nothing to do after a call without a root. Otherwise it reads the peers' stamps every few
 * calls. A stamp holds a hash of all signatures so far, so that also finds a mismatch in an entry
 * that nobody has read. */
#ifndef COLLECTIVES_CPU_SHARED_RING_H
#define COLLECTIVES_CPU_SHARED_RING_H

#include "bootstrap/control/stall_probe.h"
#include "collectives/cpu/store_policy.h"
#include "collectives/exec/executor.h"
#include "collectives/plan/single_hop.h"

struct ring_entry {
    _Alignas(CHORALE_LINE_BYTES) uint64_t stamp; /* its number, plus 1, above the hash */
    struct chorale_signature signature;
    char data[40]; /* if it fits, it shares the stamp's cache line */
};

/* Starts zeroed. */
struct shared_ring {
    struct exec_context *ctx;
    struct ring_entry *entries[MAX_NODE_RANKS]; /* by rank; larger data follows them */
    uint32_t published;                         /* entries, modulo 2^32 */
    uint32_t finished;                          /* by all peers */
    struct ring_use {
        uint64_t stamp;
        uint32_t start, end; /* of its data, from the first entry */
    } uses[RING_ENTRIES];

    struct store_policy store_policy;

    /* The current call. */
    const struct call *call;
    struct chorale_signature signature;
    struct single_hop hop; /* of the current piece */
    uint64_t bytes_left;   /* after that piece */
    bool streams_output;
    uint32_t share_bytes; /* if not 0, each rank reduces so much, and a second hop collects it */
    enum { RING_PUBLISHING, RING_RECEIVING, RING_COLLECTING } phase;
};

void shared_ring_init(struct exec_context *ctx, struct shared_ring *ring);

/* Returns false if the call must go through lanes. All ranks decide alike. */
bool shared_ring_start(struct shared_ring *ring, const struct call *call,
                       struct chorale_signature signature);

/* Adds the peers that it waits for to `awaited`, unless that is NULL. */
enum progress shared_ring_advance(struct shared_ring *ring, struct awaited_ranks *awaited);

#endif
