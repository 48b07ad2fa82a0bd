/* Runs the moves of one step on a CPU rank: finds each source and sink, copies or reduces, and
 * advances the lanes. lane.h defines S1, S2, R1 and R2, and spare_slots.h T1 and T2. */
#ifndef COLLECTIVES_CPU_STEP_H
#define COLLECTIVES_CPU_STEP_H

#include "collectives/cpu/run_state.h"

/* Makes the moves that are ready, and never waits. It stops at the end of a slice, so that the
 * steps stay close together and their data stays in cache. Returns whether anything moved. */
bool run_advance_step(struct run *run, const struct step *step, struct cursor *cursor);

#endif
