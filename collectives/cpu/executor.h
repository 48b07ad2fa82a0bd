/* The executor of CPU ranks. It works in the thread that polls it, and drives the network links
 * from there too. Collectives run one after another, concurrently with the transfers. */
#ifndef COLLECTIVES_CPU_EXECUTOR_H
#define COLLECTIVES_CPU_EXECUTOR_H

#include "collectives/exec/executor.h"

extern const struct executor_ops cpu_executor;

#endif
