/* Spreads a failure to every live rank, and notices a death.
 *
 * Each rank keeps a connection to the next one that has not left, and both ends send bulletins.
 * The end that was dialled opens with a greeting. A rank passes a failure on over all its
 * connections, once, and says goodbye before it leaves; a connection that ends without either is a
 * death. After a goodbye, the rank before dials further round.
 *
 * A rank also sends the next one its journal, each time that has changed and the last has had its
 * receipt. If any two ranks differ in a call, so do two neighbours, even if no rank waits. */
#ifndef BOOTSTRAP_RING_H
#define BOOTSTRAP_RING_H

#include "bootstrap/control.h"
#include "bootstrap/dial.h"

/* One connection goes out and one comes in, but those of ranks that are leaving can linger. */
#define MAX_NEIGHBOURS 8
#define RING_POLLS (MAX_NEIGHBOURS + MAX_ENDPOINTS)

struct neighbour {
    int fd;
    uint32_t rank;
    bool greeted, told, owes_receipt;
    int error; /* that a send has met */
};

struct ring {
    struct job *job;
    struct neighbour neighbours[MAX_NEIGHBOURS]; /* the first is the one that this rank dialled */
    struct dial dial;
    uint64_t dial_deadline_ns; /* 0 unless dialling */

    bool has_left;

    struct audit audit;
    struct journal sent, heard;
    uint32_t heard_from;
};

void ring_init(struct job *job, struct ring *ring);

/* Makes the first connection, blocking. The result is for ring_add_next(). */
chorale_status ring_dial_next(const struct job *job, int *fd);
void ring_add_next(struct ring *ring, int fd);

/* Takes a connection that `rank` has dialled. */
void ring_add_previous(struct ring *ring, uint32_t rank, int fd);

/* Gives the one before a last turn, so that a rank which leaves at once is still compared. */
void ring_set_audit(struct ring *ring, struct audit audit);

void ring_fill_polls(const struct ring *ring, struct pollfd polls[RING_POLLS]);

/* Does whatever is due. It repairs the ring only on a tick, so that ranks which all leave at once
 * do not chase each other. */
void ring_serve(struct ring *ring, bool is_tick);

void ring_leave(struct ring *ring);

#endif
