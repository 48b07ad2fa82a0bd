#include "test/kernels/norm_launch.h"

#include "collectives/gpu/norm_args.h"
#include "test/driver/launches.h"

double norm_share_to_add(CUstream stream)
{
    const struct norm_args *args = launches_latest_argument(stream);
    const uint64_t bytes = (uint64_t)args->rows * args->row_bytes;
    return args->unadded.bytes < bytes ? (double)args->unadded.bytes / (double)bytes : 1;
}
