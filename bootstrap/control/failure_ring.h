/* Spreads a job's failure to every live rank, notices a death, and carries the ranks' call logs.
 *
 *   R1 Each rank watches its neighbours: the next rank that has not left, and any that watches it.
 *   R2 A rank passes a failure on to all its neighbours, once.
 *   R3 A rank says goodbye before it leaves, and the one before it then tries ranks further round.
 *      A neighbour that is lost without a goodbye has died.
 *   R4 A rank sends the next one the calls that it knows of, each time they have changed and the
 *      last have been acknowledged. If any two ranks differ in a call, so do two neighbours.
 *   R5 Before a rank leaves in good order, it sends each neighbour a check. The check travels on,
 *      up to the highest rank or down to the lowest, and each rank answers once those beyond it
 *      have. Both carry the known calls, so a mismatch comes back before the answer.
 *   R6 A goodbye says how many splits the rank has made, and that is passed on to all ranks. So a
 *      later split does not wait for it. This waits for a tick, by when all have often left.
 *
 * Any thread may call these functions. */
#ifndef BOOTSTRAP_CONTROL_FAILURE_RING_H
#define BOOTSTRAP_CONTROL_FAILURE_RING_H

#include "bootstrap/control/call_check.h"
#include "bootstrap/control/report.h"

/* Sets job->ring. It starts to connect to the ranks on either side. */
chorale_status ring_open(struct job *job);

/* After ring_leave() and mailbox_close(). NULL is accepted. */
void ring_close(struct ring *ring);

/* Says goodbye, after passing on any failure. No later failure of this rank reaches the others. The
 * caller must not hold the control lock. */
void ring_leave(struct ring *ring);

/* For a hook of the event loop. Outside a check, it repairs the ring only on a tick, so that ranks
 * which all leave at once do not chase each other. */
void ring_serve(struct ring *ring, bool is_tick);

/* Runs the old check once more before replacing it, so that the last calls of a rank that exits are
 * still compared. With a zeroed one, no check is running when this returns. */
void ring_set_call_check(struct ring *ring, struct call_check check);

/* Enough for R5, unless a rank is stopped. */
#define CHECK_NS (500 * MILLISECOND)

/* R5, which fails the job if calls differ. It waits only for the other ranks' control threads, and
 * gives up at the deadline. */
void ring_check_calls(struct ring *ring, uint64_t deadline_ns);

/* Tells the rank on that side that this one is going on without it. */
void ring_drop_neighbour(struct ring *ring, enum ring_side side);

/* Needs the control lock. */
void ring_fill_report(struct ring *ring, struct report *report);

#endif
