/* Kernels that commit held stores. Each has a thread for every place of a block. */
#include "test/links/hooks.cuh"

using namespace chorale::ptx;

/* Runs after each kernel, whose end makes all its stores visible. */
extern "C" __global__ void release_held_stores()
{
    release_if_held(links_of_block().held[threadIdx.x]);
}

/* Runs again and again beside the others, on a stream of its own. */
extern "C" __global__ void release_due_stores()
{
    held_store &place = links_of_block().held[threadIdx.x];
    if (load_acquire(&place.address) && load_relaxed(&place.due_ns) <= clock_ns())
        try_replace(place, 0, {}, 0);
}
