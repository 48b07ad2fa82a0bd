#include "perf/sweep/cli/parse.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <string.h>

#include "lib/parse.h"
#include "perf/sweep/cli/flags.h"
#include "perf/sweep/contender.h"
#include "perf/sweep/modes/modes.h"
#include "perf/sweep/types.h"

#define UNSET UINT64_MAX
#define DEFAULT_ITERS 20
#define GETOPT_OPERAND 1
#define GETOPT_FIRST_LONG 256

static const struct options defaults = {
    .min_bytes = UNSET,
    .max_bytes = UNSET,
    .step_bytes = 1 << 20,
    .step_factor = 1,
    .warmup_iters = 5,
    .type = CHORALE_FLOAT32,
    .op = CHORALE_SUM,
    .checks = 1,
    .average = AVERAGE_MEAN,
    .threads = 1,
    .gpus = 1,
    .calls_per_group = 1,
    .live_comms = 50,
    .device = CHORALE_DEVICE_AUTO,
    .nccl_lib = "libnccl.so.2",
    .contenders = {&contender_chorale},
    .contender_count = 1,
};

static int getopt_code(const struct flag *flag)
{
    return flag->letter ? flag->letter : GETOPT_FIRST_LONG + (int)(flag - flags);
}

static const struct flag *find_flag(int code)
{
    for (size_t i = 0; i < flag_count; i++)
        if (getopt_code(&flags[i]) == code)
            return &flags[i];
    return NULL;
}

static bool flag_error(const struct flag *flag, char *error, const char *problem)
{
    if (flag->letter)
        return error_append(error, "-%c (--%s) %s", flag->letter, flag->name, problem);
    return error_append(error, "--%s %s", flag->name, problem);
}

static bool read_flag(int code, const char *word, struct options *options, bool given[MAX_FLAGS],
                      char *error)
{
    const struct flag *flag = find_flag(code == ':' || code == '?' ? optopt : code);
    if (!flag && optopt)
        return error_append(error, "unknown flag -%c; see --help", optopt);
    if (!flag)
        return error_append(error, "unknown flag %s; see --help", word);
    if (code == ':' || code == '?')
        return flag_error(flag, error, flag->value ? "needs a value" : "takes no value");

    given[flag - flags] = true;
    char expected[ERROR_BYTES] = "";
    if (flag->read(flag, optarg, options, expected))
        return true;
    flag_error(flag, error, "must be");
    return error_append(error, " %s, not \"%s\"", expected, optarg);
}

/* ---- The whole line ---- */

/* Accepts all_reduce, AllReduce and all_reduce_perf for allreduce. */
static bool matches_name(const char *text, const char *name)
{
    for (; *name; name++) {
        if (*name == '_')
            continue;
        text += strspn(text, "_-");
        if (tolower((unsigned char)*text++) != *name)
            return false;
    }
    return !*text || !strcmp(text, "_perf");
}

static bool list_choices(char *message)
{
    for (size_t i = 0; i < COLLECTIVE_COUNT; i++)
        error_append(message, "%s%s", i ? ", " : "", collectives[i].name);
    for (size_t i = 0; i < mode_count; i++)
        if (modes[i].name)
            error_append(message, ", or %s", modes[i].name);
    return false;
}

static bool read_mode(const char *text, struct options *options, char *error)
{
    if (options->mode)
        return error_append(error, "unexpected \"%s\": a run has one collective or mode", text);
    for (size_t i = 0; i < mode_count; i++) {
        if (modes[i].name && matches_name(text, modes[i].name)) {
            options->mode = &modes[i];
            return true;
        }
    }
    for (size_t i = 0; i < COLLECTIVE_COUNT; i++) {
        if (matches_name(text, collectives[i].name)) {
            options->mode = MODE_SWEEP;
            options->collective = &collectives[i];
            return true;
        }
    }
    error_append(error, "unknown collective \"%s\"; the choices are ", text);
    return list_choices(error);
}

static bool accepts(const struct mode *mode, const struct flag *flag)
{
    return mode->flags ? parse_list_has(mode->flags, flag->name)
                       : !parse_list_has(mode->refused_flags, flag->name);
}

static bool list_flags(const struct mode *mode, char *message)
{
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++) {
        if (accepts(mode, flag) && flag->letter)
            error_append(message, " -%c", flag->letter);
        else if (accepts(mode, flag))
            error_append(message, " --%s", flag->name);
    }
    return false;
}

static bool check_flags(const struct mode *mode, const bool given[MAX_FLAGS], char *error)
{
    for (size_t i = 0; i < flag_count; i++) {
        if (!given[i] || accepts(mode, &flags[i]))
            continue;
        flag_error(&flags[i], error, "is not for");
        if (!mode->flags)
            return error_append(error, " a collective; see --help");
        error_append(error, " %s: it %s, and takes only", mode->name, mode->purpose);
        return list_flags(mode, error);
    }
    return true;
}

static bool check_combination(const struct options *options, char *error)
{
    if (options->threads * options->gpus > MAX_LOCAL_RANKS)
        return error_append(error, "-t times -g must be at most %d", MAX_LOCAL_RANKS);
    if (options->collective && options->collective->reduces && options->type != EVERY &&
        options->op != EVERY && !op_suits(options->op, options->type))
        return error_append(error, "-o %s is for integers, but -d is %s", op_names[options->op],
                            types[options->type].name);
    return true;
}

static bool apply_defaults(struct options *options, const bool given[MAX_FLAGS], char *error)
{
    const struct mode *mode = options->mode;
    if (!mode) {
        error_append(error, "see --help, or name a collective: ");
        return list_choices(error);
    }
    if (!check_flags(mode, given, error))
        return false;
    /* If only one bound was given, the default of the other must not cross it. */
    uint64_t min = options->min_bytes, max = options->max_bytes;
    if (max == UNSET)
        options->max_bytes =
            min != UNSET && min > mode->defaults.max_bytes ? min : mode->defaults.max_bytes;
    if (min == UNSET)
        options->min_bytes = max < mode->defaults.min_bytes ? max : mode->defaults.min_bytes;
    if (options->min_bytes > options->max_bytes)
        return error_append(error, "-b (%" PRIu64 " bytes) is above -e (%" PRIu64 " bytes)", min,
                            max);
    if (!options->large_iters && !options->iters)
        options->large_iters = mode->defaults.large_iters;
    if (!options->iters)
        options->iters = mode->defaults.iters ? mode->defaults.iters : DEFAULT_ITERS;
    if (!options->large_iters)
        options->large_iters = options->iters;
    if (!options->repeats)
        options->repeats = mode->defaults.repeats;
    if (!options->timeout_s)
        options->timeout_s = mode->defaults.timeout_s;
    return check_combination(options, error);
}

bool options_parse(int argc, char **argv, struct options *options, char error[ERROR_BYTES])
{
    /* The prefix keeps argv in order, and getopt silent. */
    char letters[3 + 2 * MAX_FLAGS] = "-:";
    struct option names[MAX_FLAGS + 1] = {{0}};
    for (size_t i = 0, used = strlen(letters); i < flag_count; i++) {
        const struct flag *flag = &flags[i];
        int has_value = flag->value ? required_argument : no_argument;
        names[i] = (struct option){flag->name, has_value, NULL, getopt_code(flag)};
        if (flag->letter)
            letters[used++] = flag->letter;
        if (flag->letter && flag->value)
            letters[used++] = ':';
    }

    *options = defaults;
    options->argv = argv;
    error[0] = '\0';
    bool given[MAX_FLAGS] = {false};
    for (int code; (code = getopt_long(argc, argv, letters, names, NULL)) != -1;) {
        bool ok = code == GETOPT_OPERAND ? read_mode(optarg, options, error)
                                         : read_flag(code, argv[optind - 1], options, given, error);
        if (!ok || options->help)
            return ok;
    }
    for (int i = optind; i < argc; i++)
        if (!read_mode(argv[i], options, error))
            return false;
    return apply_defaults(options, given, error);
}

static void print_modes(FILE *out)
{
    for (const struct mode *mode = modes; mode < modes + mode_count; mode++) {
        fprintf(out, "%-6s %s [FLAG...]\n         %s\n", mode == modes ? "usage:" : "", mode->usage,
                mode->purpose);
        if (!mode->flags)
            continue;
        char accepted[ERROR_BYTES] = "";
        list_flags(mode, accepted);
        fprintf(out, "         takes%s\n", accepted);
    }
    fputc('\n', out);
}

void options_print_help(FILE *out)
{
    print_modes(out);
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++) {
        char spelling[64];
        snprintf(spelling, sizeof spelling, "--%s %s", flag->name, flag->value ? flag->value : "");
        if (flag->letter)
            fprintf(out, "  -%c, %-20s %s\n", flag->letter, spelling, flag->help);
        else
            fprintf(out, "      %-20s %s\n", spelling, flag->help);
    }
    fputs("\nCollectives:", out);
    for (size_t i = 0; i < COLLECTIVE_COUNT; i++)
        fprintf(out, " %s", collectives[i].name);
    fputs("\nTypes:      ", out);
    for (int type = 0; type < TYPE_COUNT; type++)
        fprintf(out, " %s", types[type].name);
    fputs("\nOperators:  ", out);
    for (int op = 0; op < OP_COUNT; op++)
        fprintf(out, " %s", op_names[op]);
    fputs("\n\nExit status: 0 all is well, 1 a wrong result or a failure, 2 refused to start.\n",
          out);
}
