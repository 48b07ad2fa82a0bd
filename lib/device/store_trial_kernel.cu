/* The kernel of store_trial.h. */
#include <chorale/device/ptx.cuh>

#include "lib/device/store_trial.h"

extern "C" __global__ void chorale_store_trial(const __grid_constant__ store_trial_args args)
{
    namespace ptx = chorale::ptx;
    ptx::store_relaxed(&args.states[blockIdx.x], uint64_t{STORE_BEGUN});
    ptx::fence();
    ptx::store_relaxed(args.addresses[blockIdx.x], args.value);
    ptx::fence();
    ptx::store_relaxed(&args.states[blockIdx.x], uint64_t{STORE_FENCED});
}
