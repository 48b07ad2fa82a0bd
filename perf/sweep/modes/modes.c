#include "perf/sweep/modes/modes.h"

#include "perf/sweep/contender.h"
#include "perf/sweep/job.h"
#include "perf/sweep/modes/copies.h"
#include "perf/sweep/modes/split.h"
#include "perf/sweep/modes/sweep.h"
#include "perf/sweep/modes/tune.h"
#include "perf/sweep/modes/verify.h"

#define SWEEP_DEFAULTS .min_bytes = 32 << 20, .max_bytes = 32 << 20, .repeats = 1, .timeout_s = 600

static bool put_run(const struct options *asked)
{
    struct options options = *asked;
    options.collective = &collectives[SENDRECV];
    options.contenders[0] = &contender_put;
    return sweep_run(&options);
}

const struct mode modes[] = {
    {
        .usage = "mpirun -n RANKS chorale-perf COLLECTIVE",
        .purpose = "times a collective over a range of sizes, and checks its results",
        .refused_flags = "live",
        .defaults = {SWEEP_DEFAULTS},
        .run = sweep_run,
    },
    {
        .name = "copy",
        .usage = "chorale-perf copy",
        .purpose = "times chorale_copy() beside a plain copy, in one thread",
        .flags = "minbytes maxbytes stepbytes stepfactor iters large-iters warmup_iters repeats "
                 "check device",
        .defaults = {SWEEP_DEFAULTS},
        .run = copies_run,
    },
    {
        .name = "put",
        .usage = "mpirun -n RANKS chorale-perf put",
        .purpose = "times raw writes to the next rank, which are the ceiling for sendrecv",
        .flags = "minbytes maxbytes stepbytes stepfactor iters large-iters warmup_iters repeats "
                 "average check device json",
        .defaults = {SWEEP_DEFAULTS},
        .run = put_run,
    },
    {
        .name = "split",
        .usage = "mpirun -n RANKS chorale-perf split",
        .purpose = "measures the time and the resources that a communicator costs, beside MPI's",
        .flags = "iters warmup_iters repeats average device live",
        .defaults = {.repeats = 5, .iters = 100},
        .run = split_run,
    },
    {
        .name = "tune",
        .usage = "mpirun -n RANKS chorale-perf tune",
        .purpose = "tries values for the settings that change speed, and prints those to export",
        .flags = "maxbytes iters large-iters warmup_iters repeats reuse-buffers device timeout",
        .defaults =
            {.max_bytes = 64 << 20, .repeats = 5, .timeout_s = 600, .iters = 100, .large_iters = 4},
        .prepare = tune_prepare,
        .run = tune_run,
    },
    {
        .name = "verify",
        .usage = "mpirun -n RANKS chorale-perf verify",
        .purpose = "checks every transport, collective and pair of ranks at two sizes",
        .flags = "minbytes maxbytes iters large-iters warmup_iters repeats device timeout report",
        .tries_every_transport = true,
        .defaults = {.min_bytes = 256, .max_bytes = 4 << 20, .repeats = 3, .timeout_s = 60},
        .run = verify_run,
    },
};

const size_t mode_count = LENGTH(modes);
