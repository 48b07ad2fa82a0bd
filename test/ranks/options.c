#include "test/ranks/options.h"

#include <fnmatch.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static _Noreturn void exit_with_usage(void)
{
    fputs(usage, stderr);
    exit(2);
}

static int parse_number(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < 0 || number > INT_MAX)
        exit_with_usage();
    return (int)number;
}

static void apply(int option, const char *value, struct options *options)
{
    switch (option) {
    case 'g':
        options->gpu = true;
        break;
    case 'l':
        options->layouts = value;
        break;
    case 'c':
        options->cases = value;
        break;
    case 'x':
        options->excluded = value;
        break;
    case 'i':
        options->light = true;
        break;
    case 'n':
        options->real_nodes = true;
        break;
    case 'M':
        options->mpi_threads = true;
        break;
    case 's':
        options->seed = parse_number(value);
        break;
    case 'f':
        options->max_failures = parse_number(value);
        break;
    case 't':
        options->max_seconds = parse_number(value);
        break;
    case 'L':
        options->list = true;
        break;
    case 'P':
        options->probe = true;
        break;
    default:
        exit_with_usage();
    }
}

struct options options_parse(int argc, char **argv)
{
    static const struct option known[] = {
        {"gpu", no_argument, NULL, 'g'},
        {"layout", required_argument, NULL, 'l'},
        {"case", required_argument, NULL, 'c'},
        {"exclude", required_argument, NULL, 'x'},
        {"light", no_argument, NULL, 'i'},
        {"real-nodes", no_argument, NULL, 'n'},
        {"mpi-threads", no_argument, NULL, 'M'},
        {"seed", required_argument, NULL, 's'},
        {"max-failures", required_argument, NULL, 'f'},
        {"max-seconds", required_argument, NULL, 't'},
        {"list", no_argument, NULL, 'L'},
        {"probe", no_argument, NULL, 'P'},
        {0},
    };
    struct options options = {
        .layouts = "*", .cases = "*", .excluded = "", .max_failures = 10, .max_seconds = INT_MAX};
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;)
        apply(option, optarg, &options);
    if (optind < argc)
        exit_with_usage();
    return options;
}

bool name_matches(const char *patterns, const char *name)
{
    while (*patterns) {
        int length = (int)strcspn(patterns, ",");
        char pattern[128];
        snprintf(pattern, sizeof pattern, "%.*s", length, patterns);
        if (fnmatch(pattern, name, 0) == 0)
            return true;
        patterns += length + (patterns[length] == ',');
    }
    return false;
}
