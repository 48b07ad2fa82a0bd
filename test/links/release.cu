/* Runs after each kernel, whose end makes all its stores visible. */
#include "test/links/hooks.cuh"

extern "C" __global__ void release_held_stores()
{
    chorale::ptx::release_if_held(chorale::ptx::links_of_block().held[threadIdx.x]);
}
