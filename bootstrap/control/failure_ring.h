/* Spreads a failure to every live rank, notices a death, and carries the ranks' journals.
 *
 *   R1 Each rank keeps a connection to the next one that has not left, and both ends send
 *      bulletins. The end that was dialled opens with a greeting.
 *   R2 A rank passes a failure on over all its connections, once.
 *   R3 It says goodbye before it leaves, and the rank before it then dials further round. A
 *      connection that the other kernel closes without a goodbye is a death.
 *   R4 A reset proves nothing, so each end dials again and repeats its news. A refusal is a death.
 *   R5 A rank sends the next one the calls that it knows of, each time they have changed and the
 *      last have had their receipt. If any two ranks differ in a call, so do two neighbours.
 *   R6 Before a rank leaves in good order, it sends a check over each connection. The check travels
 *      on, up to the highest rank or down to the lowest, and each rank answers once those beyond it
 *      have. Both carry the known calls, so a mismatch comes back ahead of the answer. The check
 *      also tells every rank that one is leaving. */
#ifndef BOOTSTRAP_CONTROL_FAILURE_RING_H
#define BOOTSTRAP_CONTROL_FAILURE_RING_H

#include "bootstrap/control/call_check.h"
#include "bootstrap/socket/connect.h"

/* One connection goes out and one comes in, but those of ranks that are leaving can linger, and a
 * reset doubles one. */
#define MAX_NEIGHBOURS 8
#define RING_POLLS (MAX_NEIGHBOURS * MAX_ENDPOINTS)

struct neighbour {
    int fd;
    uint32_t rank;
    bool greeted, told, told_of_drop, owes_receipt;
    bool is_due_a_check, owes_answer, awaits_answer; /* R6 */
    int error;                                       /* that a send has met */

    struct connector connector;
    uint32_t connect_tries; /* 0 unless dialling */
    uint64_t connect_deadline_ns;
    bool was_reset;             /* so this connection takes the place of another */
    uint64_t prompt_refusal_ns; /* one before this time shows that the rank's end was the reset */
};

struct ring {
    struct job *job;
    struct neighbour neighbours[MAX_NEIGHBOURS]; /* the first is the next rank */
    atomic_bool is_checking;
    bool has_left;

    /* For census.h. */
    bool drops[SIDES], saw_end[SIDES];
    bool was_dropped, was_suspended, saw_failed_rank_leave;
    uint64_t last_turn_ns, shortest_patience_ns;

    struct call_check call_check;
    struct known_calls known, sent;
};

void ring_init(struct job *job, struct ring *ring);

/* Makes the first connection, blocking. The result is for ring_add_next(). */
chorale_status ring_connect_next(const struct job *job, int *fd);
void ring_add_next(struct ring *ring, int fd);

/* Takes a connection that `rank` has dialled. */
void ring_add_previous(struct ring *ring, uint32_t rank, int fd);

/* Gives the one before a last turn, so that a rank which leaves at once is still compared. */
void ring_set_call_check(struct ring *ring, struct call_check call_check);

/* R6. It is over when `is_checking` is false again. */
void ring_begin_check(struct ring *ring);

void ring_drop_neighbour(struct ring *ring, enum ring_side side);
void ring_fill_report(struct ring *ring, struct report *report);

/* Returns how many it has filled. */
size_t ring_fill_polls(const struct ring *ring, struct pollfd polls[RING_POLLS]);

/* Does whatever is due. Outside a check it repairs the ring only on a tick, so that ranks which all
 * leave at once do not chase each other. */
void ring_serve(struct ring *ring, bool is_tick);

void ring_leave(struct ring *ring);

#endif
