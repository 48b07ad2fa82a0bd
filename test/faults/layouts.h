/* The layouts of the fault cases. Each forces one transport, and one of the ways to use it. */
#ifndef TEST_FAULTS_LAYOUTS_H
#define TEST_FAULTS_LAYOUTS_H

#include "test/faults/scenario.h"

extern const struct fault_layout cpu_fault_layouts[], gpu_fault_layouts[];

#endif
