/* Runs each chosen case on each chosen layout. A layout takes the first ranks of the job while the
 * others sleep, so that one launch, and one GPU start-up, serves them all. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/harness/clock.h"
#include "test/harness/options.h"
#include "test/harness/random.h"
#include "test/ranks/cases.h"

static const char usage[] =
    "usage: test/launch N ranks [OPTION...]\n"
    "  --gpu               use GPU ranks\n"
    "  --layout PATTERNS   run only these layouts, as in 'shm/2,tcp/*'\n"
    "  --case PATTERNS     run only these cases, as in 'allreduce_*'\n"
    "  --exclude PATTERNS  leave out these layouts and cases\n"
    "  --light             try fewer and smaller calls in each case\n"
    "  --real-nodes        leave CHORALE_NODE alone, for ranks that are on the layout's nodes\n"
    "  --mpi-threads       start MPI with MPI_THREAD_MULTIPLE, which the mpi layouts need\n"
    "  --seed N            choose other data and another random mix\n"
    "  --max-failures N    stop after N failures (10)\n"
    "  --max-seconds N     start no case after N seconds, and fail\n"
    "These need no launcher:\n"
    "  --list              print the chosen layouts and cases\n"
    "  --probe             succeed if the device works, or else print why not\n";

#define COMMON_CASES \
    comm_cases, collective_cases, transfer_cases, sequence_cases, refusal_cases, mismatch_cases, \
        stall_cases, setting_cases, arithmetic_cases, argument_cases, creation_cases, \
        thread_cases, split_cases, memory_cases, registration_cases, huge_cases, network_cases, \
        message_cases, address_cases, strided_cases, channel_cases, channel_fault_cases, \
        window_cases, suspend_cases, ml_cases

static const struct platform {
    const char *name;
    struct device *device; /* NULL if this build lacks it */
    const struct layout *layouts;
    const struct rank_case *tables[40];
} platforms[] = {
    {"cpu",
     &cpu_device,
     cpu_layouts,
     {COMMON_CASES, cpu_refusal_cases, request_cases, cpu_registration_cases, cpu_mismatch_cases,
      function_cases, cpu_arithmetic_cases, driving_cases}},
#ifdef CHORALE_WITH_CUDA
    {"gpu",
     &gpu_device,
     gpu_layouts,
     {COMMON_CASES, stream_cases, graph_cases, gpu_thread_cases, gpu_memory_cases, gpu_reuse_cases,
      gpu_sum_cases, gpu_channel_cases, gpu_bounce_cases, gpu_ml_cases}},
#else
    {"gpu", NULL, gpu_layouts, {COMMON_CASES}},
#endif
};

static struct {
    struct filter filter;
    bool gpu, light, real_nodes, mpi_threads, list, probe;
    int seed, max_failures, max_seconds;
} options = {.max_failures = 10, .max_seconds = INT_MAX};

static const struct option_spec option_specs[] = {
    {"gpu", .flag = &options.gpu},
    {"layout", .text = &options.filter.layouts},
    {"case", .text = &options.filter.cases},
    {"exclude", .text = &options.filter.excluded},
    {"light", .flag = &options.light},
    {"real-nodes", .flag = &options.real_nodes},
    {"mpi-threads", .flag = &options.mpi_threads},
    {"seed", .number = &options.seed},
    {"max-failures", .number = &options.max_failures},
    {"max-seconds", .number = &options.max_seconds},
    {"list", .flag = &options.list},
    {"probe", .flag = &options.probe},
    {0},
};

static const struct platform *platform;
static int world_rank, world_size;
static double start_s;

static bool fits(const struct rank_case *test, const struct layout *layout)
{
    return layout->topics & test->topic && (int)strlen(layout->nodes) >= test->min_ranks;
}

static bool is_chosen(const struct layout *layout)
{
    bool has_case = false;
    EACH_CASE (test, platform->tables, &options.filter)
        has_case |= fits(test, layout);
    return has_case && filter_takes_layout(&options.filter, layout->name);
}

static void list_choices(void)
{
    for (const struct layout *layout = platform->layouts; layout->name; layout++)
        if (is_chosen(layout))
            printf("layout %s %zu\n", layout->name, strlen(layout->nodes));
    EACH_CASE (test, platform->tables, &options.filter)
        printf("case %s\n", test->name);
}

static void report(const struct team *team, const char *name)
{
    case_report(team->mpi, "%s/%s/%s", platform->name, team->layout->name, name);
}

/* Cases share a communicator for as long as it works, which is quicker and tests long use. */
static void run_case(struct team *team, const struct rank_case *test)
{
    uint64_t seed = run_seed;
    for (const char *letter = test->name; *letter; letter++)
        seed = seed_with(seed, *letter);
    batch_begin_case(team, seed);

    chorale_config config = team_config(team);
    if (team->comms[0] || team_connect(team, &config, 0))
        WITH_COUNTING(true, test->run(team));
    if (any_rank(team->mpi, case_failed() || !team->comms[0] || team->comms[1]))
        team_disconnect(team);
    report(team, test->name);
}

/* The option that ends the run now, or NULL. Only rank 0 counts the failures. The run ends by
 * itself rather than by a signal, which can wedge a shared GPU. */
static const char *limit_reached(void)
{
    if (failed_case_count() >= options.max_failures)
        return "--max-failures";
    return now_s() - start_s > options.max_seconds ? "--max-seconds" : NULL;
}

/* Returns whether a limit has stopped it. Ranks that the layout does not need return at once. */
static bool run_layout(const struct layout *layout)
{
    struct team team;
    if (!team_open(layout, platform->device, options.light, options.real_nodes, &team))
        return false;
    bool stopped = false;
    EACH_CASE (test, platform->tables, &options.filter) {
        if (stopped || !fits(test, layout))
            continue;
        stopped = any_rank(team.mpi, team.rank == 0 && limit_reached());
        if (!stopped)
            run_case(&team, test);
    }
    if (!team_disconnect(&team))
        report(&team, "destroy");
    team_close(&team);
    return stopped;
}

static void run_layouts(void)
{
    bool found = false, stopped = false;
    for (const struct layout *layout = platform->layouts; layout->name && !stopped; layout++) {
        if (!is_chosen(layout))
            continue;
        found = true;
        int ranks = (int)strlen(layout->nodes);
        if (ranks <= world_size) {
            stopped = any_rank(MPI_COMM_WORLD, run_layout(layout));
        } else if (world_rank == 0) {
            skip("it needs %d ranks", ranks);
            case_report(MPI_COMM_SELF, "%s/%s", platform->name, layout->name);
        }
    }
    if (world_rank == 0 && (!expect(found, "no case matches the options") ||
                            !expect(!stopped, "stopped early, at %s", limit_reached())))
        case_report(MPI_COMM_SELF, "%s", platform->name);
}

/* Returns NULL, or the reason why the device cannot be used. */
static const char *open_device(void)
{
    return platform->device ? platform->device->open(world_rank) : "built without CUDA";
}

int main(int argc, char **argv)
{
    options_parse(argc, argv, option_specs, usage);
    platform = &platforms[options.gpu];
    run_seed = options.seed;
    start_s = now_s();
    if (options.list) {
        list_choices();
        return EXIT_SUCCESS;
    }
    if (options.probe) {
        const char *problem = open_device();
        if (problem)
            puts(problem);
        return problem ? EXIT_FAILURE : EXIT_SUCCESS;
    }

    setenv("CHORALE_TIMEOUT", "20", 0);
    mpi_driver_start(options.mpi_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &world_rank,
                     &world_size);
    const char *problem = open_device();
    if (problem)
        die("rank %d cannot use the %s: %s", world_rank, platform->name, problem);

    batch_open(platform->device);
    run_layouts();
    batch_close();
    return mpi_driver_finish();
}
