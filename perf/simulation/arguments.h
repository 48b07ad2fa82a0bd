/* Reads the programs' arguments. A bad one ends the program with status 2. */
#ifndef PERF_SIMULATION_ARGUMENTS_H
#define PERF_SIMULATION_ARGUMENTS_H

#include "collectives/plan/call.h"

enum collective argument_collective(const char *text);
uint64_t argument_bytes(const char *text);
uint32_t argument_count(const char *text, uint32_t least, uint32_t most);

#endif
