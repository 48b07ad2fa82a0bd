/* Spreads a failure to every live rank, and notices a death.
 *
 * Each rank keeps a connection to the next one that has not left, and both ends send bulletins.
 * The end that was dialled opens with a greeting. A rank passes a failure on over all its
 * connections, once, and says goodbye before it leaves; a connection that ends without either is a
 * death. After a goodbye, the rank before dials further round. */
#ifndef BOOTSTRAP_RING_H
#define BOOTSTRAP_RING_H

#include "bootstrap/dial.h"
#include "bootstrap/job.h"

/* One connection goes out and one comes in, but those of ranks that are leaving can linger. */
#define MAX_NEIGHBOURS 8
#define RING_POLLS (MAX_NEIGHBOURS + MAX_ENDPOINTS)

struct neighbour {
    int fd;
    uint32_t rank;
    bool greeted, told;
};

struct ring {
    struct job *job;
    struct neighbour neighbours[MAX_NEIGHBOURS]; /* the first is the one that this rank dialled */
    struct dial dial;
    uint64_t dial_deadline_ns; /* 0 unless dialling */
};

void ring_init(struct job *job, struct ring *ring);

/* Makes the first connection, blocking. The result is for ring_add_next(). */
chorale_status ring_dial_next(const struct job *job, int *fd);
void ring_add_next(struct ring *ring, int fd);

/* Takes a connection that `rank` has dialled. */
void ring_add_previous(struct ring *ring, uint32_t rank, int fd);

void ring_fill_polls(const struct ring *ring, struct pollfd polls[RING_POLLS]);

/* Does whatever is due. It repairs the ring only if asked, so that ranks which all leave at once
 * do not chase each other. */
void ring_serve(struct ring *ring, bool repair);

void ring_leave(struct ring *ring);

#endif
