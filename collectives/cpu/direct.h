/* A CPU rank's side of the direct protocol; collectives/exec/direct.h defines O1 to O7. Each
 * function sets the run's next phase once that is known, and only run_withdraw() waits. */
#ifndef COLLECTIVES_CPU_DIRECT_H
#define COLLECTIVES_CPU_DIRECT_H

#include "collectives/cpu/run_state.h"

/* O1 and O2. Does nothing unless all peers have mapped the buffers. */
void run_publish_addresses(struct run *run);

/* O3. */
void run_poll_peers(struct run *run);

/* Moves up to one slice of each step, and does O4 after the last. Returns whether it progressed. */
bool run_move_direct(struct run *run);

/* O5. */
bool run_peers_have_finished(struct run *run);

/* O6, if addresses are published. Then waits for readers in this process; see readers.h. */
void run_withdraw(struct run *run);

#endif
