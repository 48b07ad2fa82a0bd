/* Times a spin wait in a kernel. Reading the clock or the host's memory is slow, so a wait does
 * either only once in many polls, and a short wait never does. */
#ifndef CHORALE_DEVICE_DETAIL_SPIN_TIMER_CUH
#define CHORALE_DEVICE_DETAIL_SPIN_TIMER_CUH

#include "../ptx.cuh"

namespace chorale::detail
{

class spin_timer
{
  public:
    /* Counts a failed poll. Returns whether the slow checks are due. */
    __device__ __forceinline__ bool count_poll() { return ++polls % polls_per_check == 0; }

    /* The time since the first call of this function. */
    __device__ __forceinline__ uint64_t waited_ns()
    {
        uint64_t now_ns = ptx::clock_ns();
        since_ns = since_ns ? since_ns : now_ns;
        return now_ns - since_ns;
    }

  private:
    static constexpr uint32_t polls_per_check = 1024;
    uint32_t polls = 0;
    uint64_t since_ns = 0;
};

} // namespace chorale::detail

#endif
