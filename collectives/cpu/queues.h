/* A CPU rank's unfinished sends and receives. Only the oldest queue for each peer and direction is
 * looked at, so a poll costs the same however many batches wait behind it. */
#ifndef COLLECTIVES_CPU_QUEUES_H
#define COLLECTIVES_CPU_QUEUES_H

#include "collectives/cpu/run.h"

/* The queues of all batches for one peer and direction, oldest first. */
struct peer_queue {
    struct batch_queue *first, *last;
    struct peer_queue *next_active;
    uint64_t blocked_since_ns; /* 0 if it has moved since it was last timed */
};

struct queues {
    const struct run *run;
    struct transfer_work work;
    struct peer_queue *by_peer; /* receives, then sends, for each */
    struct peer_queue *active;  /* those that are not empty */
};

/* Counts off one of the batch's unfinished parts. */
static inline void batch_end_part(struct batch *batch)
{
    if (--batch->unfinished || !batch->ended)
        return;
    batch->next = *batch->ended;
    *batch->ended = batch;
}

/* Whatever it returns, the queues may be closed. */
chorale_status queues_open(struct run *run, struct queues *queues);
void queues_close(struct queues *queues);

/* The batch's links have been made. */
void queues_add(struct queues *queues, struct batch *batch);

/* Gives each a turn. Returns whether any moved. */
bool queues_advance(struct queues *queues);

/* Returns the longest wait, and names it in *call. It also looks for mismatches. */
uint64_t queues_time_waits(struct queues *queues, uint64_t now_ns, struct chorale_signature *call);

/* Adds the peers of those that have been blocked since `since_ns` or before. */
void queues_list_blocked(const struct queues *queues, uint64_t since_ns,
                         struct awaited_ranks *awaited_ranks);

/* Recalls what is lent, and cancels all batches' queues. */
void queues_cancel(struct queues *queues);

#endif
