/* One plan in progress on a CPU rank, which is its only worker. */
#ifndef COLLECTIVES_CPU_RUN_H
#define COLLECTIVES_CPU_RUN_H

#include "collectives/cpu/shared_slots.h"
#include "collectives/cpu/store_policy.h"
#include "collectives/exec/executor.h"

enum way { WAY_LANES, WAY_OFFERED, WAY_DIRECT, WAY_FINISHING };

struct claim {
    struct chorale_lane lane;
    struct spare_slots *spare_slots; /* NULL if the link has none */
    uint32_t place; /* of the data: a tray, a spot on the sender's board, or NO_SPARE_SLOT */
};

struct run {
    struct exec_context *ctx;
    const chorale_notice_sink *sink;
    const struct call *call;
    struct plan_iter walk;
    struct direct_call self; /* most of it serves the lanes as well */
    struct cursor cursors[MAX_STEPS];
    struct awaited_ranks
        *awaited_ranks; /* by whether they owe data or room; NULL until the wait is long */
    struct store_policy store_policy;
    struct spare_slots spare_slots[MAX_NODE_RANKS]; /* by peer */
    struct board board;
    uint64_t scales[MAX_NODE_RANKS]; /* by source of the step that scales */

    /* A plan follows from the signature, and from how far apart the buffers are. */
    bool has_plan;
    struct chorale_signature planned_signature;
    uintptr_t planned_distance;
    struct plan plan;
    struct tiling tiling;
    bool streams_output; /* it would not stay in cache, so reading it in first is a waste */

    enum way way;
    struct offer offers[MAX_NODE_RANKS]; /* by peer */
    uint64_t zero_copy_count;
    uint64_t process; /* see host_process_token() */

    /* The move at hand. */
    uint32_t claim_count;
    uint32_t near_sinks; /* the first ones, which are not slots that another core will soon read */
    char *output;        /* the sink in the user's buffer, or NULL */
    struct claim claims[2 * MAX_NODE_RANKS];
    char *sources[MAX_NODE_RANKS], *sinks[MAX_NODE_RANKS];
};

static inline void run_note_wait(const struct run *run, uint32_t peer, bool for_room)
{
    if (run->awaited_ranks)
        awaited_ranks_add(&run->awaited_ranks[for_room], peer);
}

/* `run` starts zeroed. */
void run_init(struct exec_context *ctx, const chorale_notice_sink *sink, struct run *run);

chorale_status run_start(struct run *run, const struct call *call, uint64_t earlier_calls);

/* Gives each step a turn, and never waits. */
enum progress run_advance(struct run *run);

/* Goes on to the end of a slice at most. Returns whether anything moved. */
bool run_advance_step(struct run *run, const struct step *step, struct cursor *cursor);

/* A CPU rank's side of direct.h. Each sets the way that comes next, once it is known. */
void run_offer(struct run *run);
void run_hear_answers(struct run *run);
bool run_move_direct(struct run *run); /* returns whether it did */
bool run_peers_have_finished(struct run *run);
void run_withdraw(struct run *run);

/* The part of a peer's buffer that stands for its lane, or 0 if that is not ready at `offset`. */
uint64_t run_locate_direct(const struct run *run, const struct step *step,
                           const struct chorale_link *link, uint64_t offset);

#endif
