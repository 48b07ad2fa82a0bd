/* Tests the failure contract with real faults, through the public API. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "test/faults/cases.h"
#include "test/faults/layouts.h"
#include "test/faults/soak.h"
#include "test/harness/options.h"
#include "test/harness/table.h"

#define MAX_LAYOUTS 16
#define CPU_JOBS 8
#define GPU_JOBS 5
#define SOAK_JOBS 2

static const char usage[] =
    "usage: faults [OPTION...]\n"
    "  --gpu               use GPU ranks, which must not be under MPS\n"
    "  --layout PATTERNS   run only these layouts, as in 'shm*,tcp'\n"
    "                      (ib, ibgda, ofi and copy_engine run only if given)\n"
    "  --case PATTERNS     run only these cases, as in 'death_*'\n"
    "  --exclude PATTERNS  leave out these layouts and cases\n"
    "  --jobs N            run N cases at once (8, or 5 on GPUs, or 2 in a soak)\n"
    "  --seed N            choose other moments for the faults\n"
    "  --soak SECONDS      instead of the cases, run random calls and faults for this long\n"
    "  --verbose           print each case's time and its ranks' stderr\n"
    "  --list              print the chosen layouts and cases\n";

/* The slowest tables come first, so that their cases overlap with the others. */
static const struct fault_case *const tables[] = {
    resource_cases, memory_cases,     channel_cases,   late_cases,    recovery_cases,
    cut_cases,      connection_cases, death_cases,     leaving_cases, startup_cases,
    shrink_cases,   abort_cases,      diagnosis_cases, reuse_cases,   process_cases,
    sharing_cases,  window_cases,     ml_cases,
#ifdef CHORALE_WITH_CUDA
    gpu_cases,
#endif
    NULL,
};

static struct filter filter;
static struct launch_options options;
static bool only_lists;
static int seed, soak_s;

static const struct option_spec option_specs[] = {
    {"gpu", .flag = &options.gpu},
    {"layout", .text = &filter.layouts},
    {"case", .text = &filter.cases},
    {"exclude", .text = &filter.excluded},
    {"jobs", .number = &options.jobs, .min = 1, .max = MAX_JOBS},
    {"seed", .number = &seed},
    {"soak", .number = &soak_s, .min = 1},
    {"verbose", .flag = &options.verbose},
    {"list", .flag = &only_lists},
    {0},
};

/* Fills a list that ends with NULL. */
static void choose_layouts(const struct fault_layout **layouts)
{
    const struct fault_layout *layout = options.gpu ? gpu_fault_layouts : cpu_fault_layouts;
    for (; layout->name; layout++)
        if (filter_takes_layout(&filter, layout->name) &&
            (filter.layouts || !layout->only_if_named))
            *layouts++ = layout;
    *layouts = NULL;
}

static bool fits(const struct fault_case *test, const struct fault_layout *layout)
{
    const char *patterns = options.gpu ? test->gpu.layouts : test->cpu.layouts;
    return patterns && (layout->takes_every_case || name_matches(patterns, layout->name));
}

static void list_choices(const struct fault_layout *const *layouts)
{
    for (int i = 0; layouts[i]; i++)
        printf("layout %s\n", layouts[i]->name);
    EACH_CASE (test, tables, &filter) {
        int i = 0;
        while (layouts[i] && !fits(test, layouts[i]))
            i++;
        if (layouts[i])
            printf("case %s\n", test->name);
    }
}

static void probe_layout(void)
{
    int gpus = 0;
    if (scenario.gpu)
        EXPECT_OK(chorale_device_count(CHORALE_DEVICE_KIND_CUDA, &gpus));
    if (scenario.gpu && (!gpus || self.device == &cpu_device))
        skip("there is no GPU, or this build has no CUDA");
    rank_open();
    chorale_id id = rank_share_id();
    chorale_config config = rank_config();
    chorale_comm *comm;
    chorale_status status = chorale_comm_init_id(&id, self.rank, trial.size, &config, &comm);
    if (status == CHORALE_ERR_UNAVAILABLE && scenario.layout->may_be_lacking)
        skip("%s", chorale_last_error());
    rank_barrier(); /* a peer may be about to skip */
    expect_status(status, CHORALE_OK, "creation");
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

static void drop_unusable(const struct fault_layout **layouts)
{
    static const struct fault_case probe = {"calls_are_exact_with_no_fault", probe_layout,
                                            .cpu = {"*", 2}, .gpu = {"*", 2}};
    enum outcome outcomes[MAX_LAYOUTS] = {0};
    for (int i = 0; layouts[i]; i++)
        scenario_launch(&probe, layouts[i], 0, options, &outcomes[i]);
    pool_drain(0);
    int kept = 0;
    for (int i = 0; layouts[i]; i++)
        if (outcomes[i] == PASSED)
            layouts[kept++] = layouts[i];
    layouts[kept] = NULL;
}

/* Runs the cases that need the GPU to themselves, or else all others. */
static void run_cases(const struct fault_layout *const *layouts, bool alone)
{
    struct launch_options launch = options;
    launch.jobs = alone ? 1 : options.jobs;
    EACH_CASE (test, tables, &filter) {
        if (alone != (options.gpu && test->needs_whole_gpu))
            continue;
        for (int i = 0; layouts[i]; i++)
            for (int run = 0; fits(test, layouts[i]) && run <= test->extra_runs; run++)
                scenario_launch(test, layouts[i], run, launch, NULL);
    }
}

int main(int argc, char **argv)
{
    /* A trial's lines go out in one write, so that those of others cannot come between them. */
    static char output[256 * KIB];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    options_parse(argc, argv, option_specs, usage);
    options.seed = seed;
    if (!options.jobs)
        options.jobs = soak_s ? SOAK_JOBS : options.gpu ? GPU_JOBS : CPU_JOBS;
    const struct fault_layout *layouts[MAX_LAYOUTS];
    choose_layouts(layouts);
    if (only_lists) {
        list_choices(layouts);
        return EXIT_SUCCESS;
    }
    setenv("CHORALE_IFNAME", "lo", 0);
    setenv("UCX_NET_DEVICES", "lo", 0);
    setenv("UCX_TLS", "tcp", 0);
    setenv("FI_PROVIDER", "tcp", 0);
    /* libfabric frees blocks of many megabytes. Left to adapt, malloc would keep those resident. */
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    /* Cases read the log, and a timeout from outside must not stand in for noticing a fault. */
    setenv("CHORALE_LOG", options.verbose ? "info" : "warn", 1);
    unsetenv("CHORALE_TIMEOUT");

    drop_unusable(layouts);
    if (soak_s) {
        soak(layouts, soak_s, options);
    } else {
        run_cases(layouts, false);
        run_cases(layouts, true);
    }
    return pool_drain(0) ? EXIT_FAILURE : EXIT_SUCCESS;
}
