/* The one start-up path. It runs in the caller's thread, or else in one of its own. */
#ifndef COLLECTIVES_COMM_INIT_TASK_H
#define COLLECTIVES_COMM_INIT_TASK_H

#include "collectives/comm/config.h"

/* A rank's place in a communicator that is about to be made. */
struct seat {
    struct unique_id unique_id;
    uint32_t rank, size;
};

struct init_task {
    struct comm_options comm_options;
    struct seat seat;
    size_t put_bench_bytes;
    struct shrink *shrink; /* NULL unless it is one */

    /* For a split or an address: runs first, and turns the seat in an earlier meeting into one in
     * the communicator's own. */
    chorale_status (*find_seat)(struct init_task *);
    chorale_comm *parent; /* held until then, or by a shrink until its end */
    int color, key;
    int parents_fault_fd; /* ends the split; -1 if the parent had been revoked */

    int cancel_fd; /* readable once the creation is to end; -1 in the caller's thread */
    atomic_bool is_cancelled;
    bool has_thread;
    pthread_t thread;
    chorale_comm *next_in_group;

    /* Its failure. One that is there from the start is told to the other ranks. */
    chorale_status status;
    char message[MESSAGE_BYTES];
};

/* Makes a communicator as `plan` describes. Takes over the hold on the parent, even on failure. */
chorale_status init_task_start(const struct init_task *plan, chorale_comm **comm);

/* In its place, for one that cannot even begin. Tells the other ranks chorale_last_error(), which
 * it keeps, and returns `status`. */
chorale_status init_task_decline(const struct init_task *plan, chorale_status status);

/* The wishes of a communicator that comes from `parent`. */
chorale_status comm_options_inherit(const char *function, const chorale_comm *parent,
                                    const chorale_config *config,
                                    struct comm_options *comm_options);

/* Ends a split's or a shrink's hold on its parent, whose destruction waits for that. */
void init_task_release_parent(const struct init_task *init_task);

/* Returns once the creation has ended, one way or the other. Any thread may call it. */
void init_task_cancel(chorale_comm *comm);

void init_task_join(struct init_task *init_task);

#endif
