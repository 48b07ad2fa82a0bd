/* A collective that was refused only uses up its number, in every block's count. Whatever call
 * comes next then differs from that of a peer which has made this one. */
#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/wait.cuh"

extern "C" __global__ void chorale_skip(const __grid_constant__ skip_args args)
{
    uint64_t earlier_calls = args.state.workers[threadIdx.x].calls++;
    if (threadIdx.x == 0)
        call_log_write(&args.state.status->call_log, earlier_calls,
                       signature_numbered(args.signature, earlier_calls));
}
