/* The skip kernel stands in for a refused collective: it only logs the call, and advances every
 * block's count of calls. The next call's signature then differs from that of a peer which made the
 * collective. */
#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/wait.cuh"

extern "C" __global__ void chorale_skip(const __grid_constant__ skip_args args)
{
    uint64_t earlier_calls = args.state.workers[threadIdx.x].calls++;
    if (threadIdx.x == 0)
        call_log_write(&args.state.status->call_log, earlier_calls,
                       signature_numbered(args.signature, earlier_calls));
}
