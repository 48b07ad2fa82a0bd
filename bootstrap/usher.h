/* Lets the ranks of a job meet again, as they do to split it. Each dials rank 0 with PURPOSE_MEET,
 * and its n-th connection gets the invitation to the n-th meeting. Rank 0's control thread starts
 * that meeting's root for the first to ask, so no rank needs a call from another. */
#ifndef BOOTSTRAP_USHER_H
#define BOOTSTRAP_USHER_H

#include "bootstrap/job.h"

/* On rank 0 this sets job->usher, and elsewhere it does nothing. */
chorale_status usher_open(struct job *job);

/* After the control thread has stopped. NULL is accepted. */
void usher_close(struct usher *usher);

/* A rank asks from one thread at a time. */
chorale_status usher_ask(const struct job *job, struct invitation *invitation);

#endif
