/* The kernel of trial.h. It sends `bytes` that follow the route's first word, and sets that to 1.
 * The queue is connected and empty, so it never waits. */
#include <chorale/device/detail/nic_post.cuh>

extern "C" __global__ void chorale_nic_trial(chorale_nic_route route, uint32_t bytes)
{
    if (threadIdx.x == 0)
        chorale::detail::nic_post(route, {},
                                  {CHORALE_NIC_WRITE, bytes, route.start + 8, 8, true, 0, 1});
}
