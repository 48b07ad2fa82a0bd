#ifndef COLLECTIVES_CPU_EXECUTOR_H
#define COLLECTIVES_CPU_EXECUTOR_H

#include "collectives/exec/executor.h"

extern const struct executor_ops cpu_executor;

#endif
