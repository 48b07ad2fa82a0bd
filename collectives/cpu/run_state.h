/* The state of one plan in progress on a CPU rank, which is the plan's only worker. */
#ifndef COLLECTIVES_CPU_RUN_STATE_H
#define COLLECTIVES_CPU_RUN_STATE_H

#include "bootstrap/control/stall_probe.h"
#include "collectives/cpu/shared_slots.h"
#include "collectives/cpu/store_policy.h"
#include "collectives/exec/executor.h"
#include "collectives/exec/stages.h"

/* A call goes through the last three if it goes direct; see direct.h. */
enum run_phase { PHASE_STAGED, PHASE_NEGOTIATING, PHASE_DIRECT, PHASE_FINISHING };

/* A lane's slot that the current move reads or writes. */
struct held_slot {
    struct shared_lane shared;       /* only its `lane` is used if it has no `state` */
    struct spare_slots *spare_slots; /* NULL if the link has none */
    uint32_t location; /* of the data: a spare slot, a shared slot, or NO_SPARE_SLOT */
};

struct run {
    struct exec_context *ctx;
    const chorale_notice_sink *sink;
    const struct call *call;
    struct transform transform; /* if the call has one */
    struct plan_iter iter;
    struct direct_call self; /* most of it serves staged calls as well */
    struct cursor cursors[MAX_STEPS];
    struct awaited_ranks *awaited; /* NULL unless this poll is timed */
    struct waiters waiters;        /* has no peers if the job has a network */
    struct waiter *peer_waiters[MAX_NODE_RANKS];
    struct store_policy store_policy;
    struct spare_slots spare_slots[MAX_NODE_RANKS]; /* by the peer's local rank */
    struct shared_slots shared_slots;
    uint64_t scales[MAX_NODE_RANKS]; /* by source of the step that scales */

    /* The cached plan. It depends only on the signature, and on how far apart the buffers are. */
    bool has_plan;
    struct chorale_signature planned_signature;
    uintptr_t planned_distance;
    struct plan plan;
    struct tiling tiling;
    uint32_t staged_slice_bytes;
    struct shared_lanes shared_lanes;
    bool streams_output; /* the output is too large for the cache, so stores bypass it */

    enum run_phase phase;
    struct buffer_addresses
        addresses[MAX_NODE_RANKS]; /* by peer: those sent to it, and from O3 its own */
    uint64_t zero_copy_count;
    uint64_t process; /* see host_process_token() */

    /* The current move. */
    uint32_t held_count;
    uint32_t local_sinks; /* the first sinks, which no other core will soon read */
    char *output;         /* the sink in the user's buffer, or NULL */
    struct held_slot held[2 * MAX_NODE_RANKS];
    char *sources[MAX_NODE_RANKS], *sinks[MAX_NODE_RANKS];
};

/* Rounds the size of a slice down. Only an empty call's can be smaller than an element. */
static inline uint32_t run_whole_elements(const struct run *run, uint32_t slice_bytes)
{
    uint32_t grain_bytes = run->plan.grain_bytes;
    return slice_bytes < grain_bytes ? grain_bytes : slice_bytes - slice_bytes % grain_bytes;
}

/* Records a peer that blocks the run: in awaited[0] if for data, and in awaited[1] if for a free
 * slot. */
static inline void run_note_wait(const struct run *run, uint32_t peer, bool for_free_slot)
{
    if (run->awaited)
        awaited_ranks_add(&run->awaited[for_free_slot], peer);
}

#endif
