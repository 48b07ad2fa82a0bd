/* A GPU's links, according to NVML. */
#ifndef LIB_TOPOLOGY_NVML_H
#define LIB_TOPOLOGY_NVML_H

#include "lib/topology/place.h"

/* Fills in the rates, the NVLink peers and the fabric of the GPU at `place->bus`. Without NVML, or
 * for a GPU that it does not know, they stay unknown. */
void nvml_describe(struct place *place);

#endif
