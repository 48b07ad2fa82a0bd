/* chorale-perf: times and checks a collective under MPI. See docs/benchmarking.md. */
#include <stdlib.h>

#include "perf/sweep/cli/parse.h"
#include "perf/sweep/comms.h"
#include "perf/sweep/job.h"
#include "perf/sweep/modes/modes.h"

/* Prints `error`, or the help if it is NULL. Under a launcher, MPI picks one process to print. */
static int print_help_or_error(int argc, char **argv, const char *error)
{
    bool launched = job_has_launcher();
    if (launched)
        job_start(&argc, &argv, 1, false);
    if (job.process == 0 && error)
        fprintf(stderr, "chorale-perf: %s\n", error);
    else if (job.process == 0)
        options_print_help(stdout);
    if (launched)
        job_finish();
    return error ? EXIT_REFUSED : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    struct options options;
    char error[ERROR_BYTES];
    if (!options_parse(argc, argv, &options, error))
        return print_help_or_error(argc, argv, error);
    if (options.help)
        return print_help_or_error(argc, argv, NULL);

    /* Adding a variable is safe only before MPI and CUDA start their threads. */
    settings_grid_apply(&options.grid, 0);
    if (options.mode->prepare)
        options.mode->prepare();
    /* The library's own threads call MPI for the mpi transport. */
    bool may_use_mpi = options.mode->tries_every_transport || comms_setting_names("mpi");
    job_start(&argc, &argv, options.threads * options.gpus, may_use_mpi);
    bool ok = options.mode->run(&options);
    job_finish();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
