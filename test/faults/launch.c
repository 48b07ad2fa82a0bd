#include "test/faults/launch.h"

#include <stdio.h>
#include <stdlib.h>

#include "test/faults/buffers.h"

#define CPU_LIMIT_S 25
#define GPU_LIMIT_S 45

static void prepare(void)
{
    scenario.shared = allocate_shared(sizeof *scenario.shared);
    if (scenario.test->prepare)
        scenario.test->prepare();
}

static void run_rank(void)
{
    self = (struct self){.rank = trial.rank, .device = &cpu_device};
#ifdef CHORALE_WITH_CUDA
    if (scenario.gpu)
        self.device = &gpu_device;
#endif
    if (scenario.layout->far)
        setenv("CHORALE_NODE", node_of(self.rank) ? "b" : "a", 1);
    if (scenario.layout->packet_bytes)
        setenv("CHORALE_PACKET_BYTES", scenario.layout->packet_bytes, 1);
    WITH_COUNTING(true, scenario.test->run_rank());
    /* So that no rank learns of a fault only from another's exit. */
    rank_barrier();
    buffers_close();
}

void scenario_launch(const struct fault_case *test, const struct fault_layout *layout, int run,
                     struct launch_options options, enum outcome *outcome)
{
    struct trial next = {
        .size = options.gpu ? test->gpu.ranks : test->cpu.ranks,
        .limit_s = (options.gpu ? GPU_LIMIT_S : CPU_LIMIT_S) + test->extra_s,
        .seed = options.seed,
        .verbose = options.verbose,
        .prepare = prepare,
        .run_rank = run_rank,
        .supervise = test->supervise,
    };
    char suffix[16] = "";
    if (test->extra_runs)
        snprintf(suffix, sizeof suffix, "/%d", run);
    snprintf(next.name, sizeof next.name, "faults/%s/%s/%s%s", options.gpu ? "gpu" : "cpu",
             layout->name, test->name, suffix);
    scenario = (struct scenario){test, layout, options.gpu, .run = run};
    pool_start(&next, options.jobs, outcome);
}
