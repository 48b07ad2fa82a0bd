/* Tests the failure contract with real faults, through the public API. */
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "test/faults/cases.h"
#include "test/faults/pool.h"
#include "test/ranks/options.h"

#define MOST_LAYOUTS 16
#define CPU_JOBS 8
#define GPU_JOBS 5
#define SOAK_JOBS 2

static const char usage[] =
    "usage: faults [OPTION...]\n"
    "  --gpu               use GPU ranks, which must not be under MPS\n"
    "  --layout PATTERNS   run only these layouts, as in 'shm*,tcp'\n"
    "                      (ib and copy_engine run only if given)\n"
    "  --case PATTERNS     run only these cases, as in 'death_*'\n"
    "  --exclude PATTERNS  leave out these layouts and cases\n"
    "  --jobs N            run N cases at once (8, or 5 on GPUs, or 2 in a soak)\n"
    "  --seed N            choose other moments for the faults\n"
    "  --soak SECONDS      instead of the cases, run random calls and faults for this long\n"
    "  --verbose           print each case's time and its ranks' stderr\n"
    "  --list              print the chosen layouts and cases\n";

/* Those that take longest come first. */
static const struct fault_case *const tables[] = {
    resource_cases, memory_cases,     channel_cases,   late_cases,    recovery_cases,
    cut_cases,      connection_cases, death_cases,     leaving_cases, startup_cases,
    shrink_cases,   abort_cases,      diagnosis_cases, reuse_cases,   process_cases,
#ifdef CHORALE_WITH_CUDA
    gpu_cases,
#endif
};

static struct {
    const char *layouts, *cases, *excluded;
    int gpu, verbose, list;
    int jobs, seed, soak_s;
} chosen = {.cases = "*", .excluded = ""};

static int number_in(const char *text, int least, int most)
{
    char *end;
    long number = strtol(text, &end, 10);
    expect(end != text && !*end && number >= least && number <= most, "%s", usage);
    return (int)number;
}

static void parse(int argc, char **argv)
{
    static const struct option known[] = {
        {"gpu", no_argument, &chosen.gpu, 1},   {"verbose", no_argument, &chosen.verbose, 1},
        {"list", no_argument, &chosen.list, 1}, {"layout", required_argument, NULL, 'l'},
        {"case", required_argument, NULL, 'c'}, {"exclude", required_argument, NULL, 'x'},
        {"jobs", required_argument, NULL, 'j'}, {"seed", required_argument, NULL, 's'},
        {"soak", required_argument, NULL, 'k'}, {0},
    };
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == 'l')
            chosen.layouts = optarg;
        else if (option == 'c')
            chosen.cases = optarg;
        else if (option == 'x')
            chosen.excluded = optarg;
        else if (option == 'j')
            chosen.jobs = number_in(optarg, 1, MOST_JOBS);
        else if (option == 's')
            chosen.seed = number_in(optarg, 0, INT_MAX);
        else if (option == 'k')
            chosen.soak_s = number_in(optarg, 1, INT_MAX);
        else
            expect(option == 0, "%s", usage);
    }
    expect(optind == argc, "%s", usage);
    if (!chosen.jobs)
        chosen.jobs = chosen.soak_s ? SOAK_JOBS : chosen.gpu ? GPU_JOBS : CPU_JOBS;
}

/* The list ends with NULL. */
static void choose_layouts(const struct fault_layout **layouts)
{
    const struct fault_layout *layout = chosen.gpu ? gpu_fault_layouts : cpu_fault_layouts;
    for (; layout->name; layout++)
        if ((chosen.layouts ? name_matches(chosen.layouts, layout->name)
                            : !layout->only_if_named) &&
            !name_matches(chosen.excluded, layout->name))
            *layouts++ = layout;
    *layouts = NULL;
}

static bool is_chosen(const struct fault_case *test, const struct fault_layout *layout)
{
    const char *patterns = chosen.gpu ? test->gpu.layouts : test->cpu.layouts;
    return patterns && (layout->takes_every_case || name_matches(patterns, layout->name)) &&
           name_matches(chosen.cases, test->name) && !name_matches(chosen.excluded, test->name);
}

static void list(const struct fault_layout *const *layouts)
{
    for (int i = 0; layouts[i]; i++)
        printf("layout %s\n", layouts[i]->name);
    for (size_t table = 0; table < LENGTH(tables); table++) {
        for (const struct fault_case *test = tables[table]; test->name; test++) {
            int i = 0;
            while (layouts[i] && !is_chosen(test, layouts[i]))
                i++;
            if (layouts[i])
                printf("case %s\n", test->name);
        }
    }
}

static struct trial trial_of(const struct fault_case *test, const struct fault_layout *layout)
{
    return (struct trial){test, layout, chosen.gpu, chosen.verbose, .seed = chosen.seed};
}

static void probe_layout(void)
{
    int gpus = 0;
    if (trial.gpu)
        EXPECT_OK(chorale_device_count(CHORALE_DEVICE_KIND_CUDA, &gpus));
    if (trial.gpu && (!gpus || self.device == &cpu_device))
        skip("there is no GPU, or this build has no CUDA");
    rank_open();
    chorale_id id = rank_share_id();
    chorale_config config = rank_config();
    chorale_comm *comm;
    chorale_status status = chorale_comm_init_id(&id, self.rank, trial.size, &config, &comm);
    if (status == CHORALE_ERR_UNAVAILABLE && trial.layout->may_be_lacking)
        skip("%s", chorale_last_error());
    rank_meet(); /* a peer may be about to skip */
    expect_status(status, CHORALE_OK, "creation");
    expect_working(comm);
    EXPECT_OK(chorale_comm_destroy(comm));
}

static void drop_unusable(const struct fault_layout **layouts)
{
    static const struct fault_case probe = {"calls_are_exact_with_no_fault", probe_layout,
                                            .cpu = {"*", 2}, .gpu = {"*", 2}};
    enum outcome outcomes[MOST_LAYOUTS] = {0};
    for (int i = 0; layouts[i]; i++) {
        struct trial next = trial_of(&probe, layouts[i]);
        pool_start(&next, chosen.jobs, &outcomes[i]);
    }
    pool_drain(0);
    int kept = 0;
    for (int i = 0; layouts[i]; i++)
        if (outcomes[i] == PASSED)
            layouts[kept++] = layouts[i];
    layouts[kept] = NULL;
}

static void run_case(const struct fault_case *test, const struct fault_layout *const *layouts,
                     int jobs)
{
    for (; *layouts; layouts++) {
        struct trial next = trial_of(test, *layouts);
        for (; is_chosen(test, *layouts) && next.run <= test->extra_runs; next.run++)
            pool_start(&next, jobs, NULL);
    }
}

static void run_cases(const struct fault_layout *const *layouts, bool alone)
{
    for (size_t table = 0; table < LENGTH(tables); table++)
        for (const struct fault_case *test = tables[table]; test->name; test++)
            if (alone == (chosen.gpu && test->needs_whole_gpu))
                run_case(test, layouts, alone ? 1 : chosen.jobs);
}

int main(int argc, char **argv)
{
    /* A trial's lines go out in one write, so that those of others cannot come between them. */
    static char output[256 * KIB];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    parse(argc, argv);
    const struct fault_layout *layouts[MOST_LAYOUTS];
    choose_layouts(layouts);
    if (chosen.list) {
        list(layouts);
        return EXIT_SUCCESS;
    }
    setenv("CHORALE_IFNAME", "lo", 0);
    setenv("UCX_NET_DEVICES", "lo", 0);
    setenv("UCX_TLS", "tcp", 0);
    /* Cases read the log, and a timeout from outside must not stand in for noticing a fault. */
    setenv("CHORALE_LOG", chosen.verbose ? "info" : "warn", 1);
    unsetenv("CHORALE_TIMEOUT");

    drop_unusable(layouts);
    if (chosen.soak_s) {
        soak(trial_of(NULL, NULL), layouts, chosen.soak_s, chosen.jobs);
    } else {
        run_cases(layouts, false);
        run_cases(layouts, true);
    }
    return pool_drain(0) ? EXIT_FAILURE : EXIT_SUCCESS;
}
