/* Runs one plan at a time on a CPU rank. */
#ifndef COLLECTIVES_CPU_RUN_H
#define COLLECTIVES_CPU_RUN_H

#include "collectives/cpu/run_state.h"

/* `run` starts zeroed. `sink` takes the notices for network links. */
void run_init(struct exec_context *ctx, const chorale_notice_sink *sink, struct run *run);

/* `earlier_calls` is the call's sequence number. */
chorale_status run_start(struct run *run, const struct call *call, uint64_t earlier_calls);

/* Advances each step once, and never waits. */
enum progress run_advance(struct run *run);

#endif
