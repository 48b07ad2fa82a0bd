#include "test/harness/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_OPTIONS 32

static bool store(const struct option_spec *spec, const char *value)
{
    if (spec->flag) {
        *spec->flag = true;
        return true;
    }
    if (spec->text) {
        *spec->text = value;
        return true;
    }
    char *end;
    long number = strtol(value, &end, 10);
    *spec->number = (int)number;
    return end != value && !*end && number >= spec->min &&
           number <= (spec->max ? spec->max : INT_MAX);
}

void options_parse(int argc, char **argv, const struct option_spec *specs, const char *usage)
{
    struct option known[MAX_OPTIONS + 1] = {0};
    for (int i = 0; i < MAX_OPTIONS && specs[i].name; i++)
        known[i] = (struct option){specs[i].name, specs[i].flag ? no_argument : required_argument,
                                   NULL, i};
    bool ok = true;
    for (int index; ok && (index = getopt_long(argc, argv, "", known, NULL)) != -1;)
        ok = index != '?' && store(&specs[index], optarg);
    if (!ok || optind < argc) {
        fputs(usage, stderr);
        exit(2);
    }
}
