/* Helpers for the cases about registered memory. */
#ifndef TEST_RANKS_SHARING_H
#define TEST_RANKS_SHARING_H

#include "test/ranks/cases.h"

/* How many calls run_large_calls() makes: five collectives and a send. */
#define DIRECT_CALLS 6

size_t zero_copy_count(const struct team *team);

/* Collective. Runs one of each call that can skip staging, at offsets that differ by rank, and
 * expects that `skipped` of them do. */
void run_large_calls(const struct team *team, size_t skipped);

/* Collective. While the others wait in a call, rank 0 makes them map and unmap its memory. */
void remap_during_a_call(const struct team *team, void *arena);

/* Makes `arena` the batch's, registers it, and expects the status `wanted` from
 * chorale_registration_wait(). */
chorale_registration *register_arena(const struct team *team, char *arena, chorale_status wanted);

/* Collective. Once a rank has failed, it ends the communicators instead, so that the memory can be
 * freed either way. */
void deregister_arena(struct team *team, chorale_registration *registration);

#endif
