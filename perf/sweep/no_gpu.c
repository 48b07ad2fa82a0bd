/* Takes the place of gpu.c in a build without CUDA. */
#include "perf/sweep/gpu.h"
#include "perf/sweep/job.h"

int gpu_count(const char **why)
{
    *why = "this program was built without CUDA";
    return 0;
}

void gpu_open(int ordinal, int local)
{
    (void)local;
    job_die("opening GPU %d: this program was built without CUDA", ordinal);
}
