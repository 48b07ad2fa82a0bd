#include "perf/sweep/options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "lib/parse.h"
#include "perf/sweep/device.h"
#include "perf/sweep/job.h"
#include "perf/sweep/types.h"

#define DEFAULT_BYTES (32 << 20)
#define MAX_BYTES (UINT64_C(1) << 48) /* times MAX_FACTOR, this cannot overflow */
#define MAX_FACTOR 32768
#define UNSET UINT64_MAX
#define GETOPT_OPERAND 1
#define GETOPT_FIRST_LONG 256

struct flag {
    char letter; /* or 0 */
    const char *name;
    const char *value; /* its name in the help, or NULL if the flag takes none */
    /* Stores the value, or else returns false and describes what would have been right. */
    bool (*read)(const struct flag *flag, const char *text, struct options *options, char *wanted);
    size_t field;
    int min, max;
    const char *help;
};

static const struct contender *const peers[] = {&contender_nccl, &contender_mpi, &contender_copy};
_Static_assert(LENGTH(peers) + 1 == MAX_CONTENDERS, "Chorale and every peer must fit");

/* Adds to a message of ERROR_BYTES, and returns false. */
__attribute__((format(printf, 2, 3))) static bool say(char *message, const char *format, ...)
{
    size_t used = strlen(message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, ERROR_BYTES - used, format, arguments);
    va_end(arguments);
    return false;
}

static void *field(const struct flag *flag, struct options *options)
{
    return (char *)options + flag->field;
}

static bool set(int *target, int value)
{
    *target = value;
    return true;
}

/* ---- Values ---- */

static bool read_switch(const struct flag *flag, const char *text, struct options *options,
                        char *wanted) /* NOLINT(readability-non-const-parameter) */
{
    (void)text, (void)wanted;
    *(bool *)field(flag, options) = true;
    return true;
}

static bool read_path(const struct flag *flag, const char *text, struct options *options,
                      char *wanted)
{
    *(const char **)field(flag, options) = text;
    return *text || say(wanted, "a path");
}

static bool read_number(const struct flag *flag, const char *text, struct options *options,
                        char *wanted)
{
    char *end;
    errno = 0;
    long value = strtol(text, &end, 10);
    if (end != text && !*end && !errno && value >= flag->min && value <= flag->max)
        return set(field(flag, options), (int)value);
    return say(wanted, "a whole number from %d to %d", flag->min, flag->max);
}

static bool read_bytes(const struct flag *flag, const char *text, struct options *options,
                       char *wanted)
{
    uint64_t *bytes = field(flag, options);
    if (parse_bytes(text, bytes) && *bytes >= (uint64_t)flag->min && *bytes <= MAX_BYTES)
        return true;
    return say(wanted, "a size such as 512, 64K or 2G, from %d to 2^48 bytes", flag->min);
}

static bool read_type(const struct flag *flag, const char *text, struct options *options,
                      char *wanted)
{
    for (int type = 0; type < TYPE_COUNT; type++) {
        if (!strcasecmp(text, types[type].name) || !strcasecmp(text, chorale_type_name(type)))
            return set(field(flag, options), type);
        say(wanted, "%s, ", types[type].name);
    }
    return !strcasecmp(text, "all") ? set(field(flag, options), EVERY) : say(wanted, "or all");
}

static bool read_op(const struct flag *flag, const char *text, struct options *options,
                    char *wanted)
{
    for (int op = 0; op < OP_COUNT; op++) {
        if (!strcasecmp(text, op_names[op]))
            return set(field(flag, options), op);
        say(wanted, "%s, ", op_names[op]);
    }
    return !strcasecmp(text, "all") ? set(field(flag, options), EVERY) : say(wanted, "or all");
}

static bool read_root(const struct flag *flag, const char *text, struct options *options,
                      char *wanted)
{
    if (!strcasecmp(text, "all"))
        return set(field(flag, options), EVERY);
    return read_number(flag, text, options, wanted) || say(wanted, ", or all");
}

static bool read_device(const struct flag *flag, const char *text, struct options *options,
                        char *wanted)
{
    if (!strcasecmp(text, "host"))
        return set(field(flag, options), CHORALE_DEVICE_HOST);
    if (!strcasecmp(text, "gpu"))
        return set(field(flag, options), DEVICE_ANY_GPU);
    say(wanted, "host, gpu, or ");
    return read_number(flag, text, options, wanted);
}

static bool add_peer(struct options *options, const char *name, size_t length)
{
    for (size_t i = 0; i < LENGTH(peers); i++) {
        if (strlen(peers[i]->name) != length || strncasecmp(name, peers[i]->name, length) != 0)
            continue;
        for (int known = 0; known < options->contender_count; known++)
            if (options->contenders[known] == peers[i])
                return true;
        options->contenders[options->contender_count++] = peers[i];
        return true;
    }
    return false;
}

static bool read_peers(const struct flag *flag, const char *text, struct options *options,
                       char *wanted)
{
    (void)flag;
    for (size_t length; add_peer(options, text, length = strcspn(text, ",")); text += length + 1)
        if (!text[length])
            return true;
    for (size_t i = 0; i < LENGTH(peers); i++)
        say(wanted, "%s, ", peers[i]->name);
    return say(wanted, "or a list of them with commas");
}

/* ---- Flags ---- */

#define FIELD(name) offsetof(struct options, name)

static const struct flag flags[] = {
    {'b', "minbytes", "SIZE", read_bytes, FIELD(min_bytes), 0, 0, "first size [32M]"},
    {'e', "maxbytes", "SIZE", read_bytes, FIELD(max_bytes), 0, 0, "last size [32M]"},
    {'i', "stepbytes", "SIZE", read_bytes, FIELD(step_bytes), 1, 0, "step between sizes [1M]"},
    {'f', "stepfactor", "N", read_number, FIELD(step_factor), 1, MAX_FACTOR,
     "factor between sizes; 1 steps by -i [1]"},
    {'d', "datatype", "TYPE", read_type, FIELD(type), 0, 0, "a type, or all [float]"},
    {'o', "op", "OP", read_op, FIELD(op), 0, 0, "an operator, or all [sum]"},
    {'r', "root", "RANK", read_root, FIELD(root), 0, INT_MAX,
     "the root, or all, where there is one [0]"},
    {'n', "iters", "N", read_number, FIELD(iters), 1, INT_MAX, "calls in a timed loop [20]"},
    {0, "large-iters", "N", read_number, FIELD(large_iters), 1, INT_MAX,
     "the same above 1 MiB [as -n]"},
    {'w', "warmup_iters", "N", read_number, FIELD(warmup_iters), 0, INT_MAX,
     "untimed calls at each size [5]"},
    {'G', "cudagraph", "N", read_number, FIELD(graph_launches), 0, INT_MAX,
     "capture the loop, and time N replays [0]"},
    {0, "repeats", "N", read_number, FIELD(repeats), 1, MAX_REPEATS,
     "report the median of N interleaved rounds [1]"},
    {'a', "average", "N", read_number, FIELD(average), AVERAGE_RANK_0, AVERAGE_MAX,
     "time of 0 rank 0, 1 mean, 2 fastest, 3 slowest [1]"},
    {0, "reuse-buffers", NULL, read_switch, FIELD(reuse_buffers), 0, 0,
     "give every call of a loop the same addresses"},
    {'c', "check", "N", read_number, FIELD(checks), 0, INT_MAX, "checked calls at each size [1]"},
    {0, "vs", "PEERS", read_peers, 0, 0, 0, "also time nccl, mpi or copy; takes a list"},
    {0, "nccl-lib", "PATH", read_path, FIELD(nccl_lib), 0, 0, "the NCCL to open [libnccl.so.2]"},
    {0, "device", "WHERE", read_device, FIELD(device), 0, INT_MAX,
     "host, gpu or a CUDA ordinal [gpu if there is one]"},
    {'t', "nthreads", "N", read_number, FIELD(threads), 1, MAX_LOCAL_RANKS,
     "threads in a process [1]"},
    {'g', "ngpus", "N", read_number, FIELD(gpus), 1, MAX_LOCAL_RANKS,
     "ranks that a thread drives [1]"},
    {'m', "agg_iters", "N", read_number, FIELD(calls_per_group), 1, INT_MAX,
     "calls in each group [1]"},
    {'R', "local_register", "N", read_number, FIELD(registers), 0, 2,
     "1 registers the buffers; 2 gives NCCL windows [0]"},
    {'T', "timeout", "SECONDS", read_number, FIELD(timeout_s), 1, INT_MAX,
     "longest wait for the GPU [600]"},
    {0, "json", "FILE", read_path, FIELD(json), 0, 0, "save the rows, if the run succeeds"},
    {'h', "help", NULL, read_switch, FIELD(help), 0, 0, "print this"},
};

static const struct options defaults = {
    .min_bytes = UNSET,
    .max_bytes = UNSET,
    .step_bytes = 1 << 20,
    .step_factor = 1,
    .iters = 20,
    .warmup_iters = 5,
    .repeats = 1,
    .type = CHORALE_FLOAT32,
    .op = CHORALE_SUM,
    .checks = 1,
    .average = AVERAGE_MEAN,
    .threads = 1,
    .gpus = 1,
    .calls_per_group = 1,
    .device = CHORALE_DEVICE_AUTO,
    .timeout_s = 600,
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
    for (size_t i = 0; i < LENGTH(flags); i++)
        if (getopt_code(&flags[i]) == code)
            return &flags[i];
    return NULL;
}

static bool refuse(const struct flag *flag, char *error, const char *problem)
{
    if (flag->letter)
        return say(error, "-%c (--%s) %s", flag->letter, flag->name, problem);
    return say(error, "--%s %s", flag->name, problem);
}

static bool read_flag(int code, const char *word, struct options *options, char *error)
{
    const struct flag *flag = find_flag(code == ':' || code == '?' ? optopt : code);
    if (!flag && optopt)
        return say(error, "unknown flag -%c; see --help", optopt);
    if (!flag)
        return say(error, "unknown flag %s; see --help", word);
    if (code == ':' || code == '?')
        return refuse(flag, error, flag->value ? "needs a value" : "takes no value");

    char wanted[ERROR_BYTES] = "";
    if (flag->read(flag, optarg, options, wanted))
        return true;
    refuse(flag, error, "must be");
    return say(error, " %s, not \"%s\"", wanted, optarg);
}

/* ---- The whole line ---- */

/* Takes all_reduce, AllReduce and all_reduce_perf for allreduce. */
static bool spells(const char *text, const char *name)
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

static bool list_collectives(char *message)
{
    for (size_t i = 0; i < COLLECTIVE_COUNT; i++)
        say(message, "%s%s", i ? ", " : "", collectives[i].name);
    return say(message, ", or copy");
}

static bool read_collective(const char *text, struct options *options, char *error)
{
    if (options->collective || options->copies)
        return say(error, "unexpected \"%s\": a run measures one collective", text);
    if (spells(text, "copy"))
        return options->copies = true;
    for (size_t i = 0; i < COLLECTIVE_COUNT; i++) {
        if (spells(text, collectives[i].name)) {
            options->collective = &collectives[i];
            return true;
        }
    }
    say(error, "unknown collective \"%s\"; the choices are ", text);
    return list_collectives(error);
}

static bool check_combination(const struct options *options, char *error)
{
    if (options->threads * options->gpus > MAX_LOCAL_RANKS)
        return say(error, "-t times -g must be at most %d", MAX_LOCAL_RANKS);
    if (options->copies && (options->json || options->contender_count > 1 || options->registers ||
                            options->graph_launches || options->threads * options->gpus > 1 ||
                            options->calls_per_group > 1))
        return say(error, "copy takes none of --json, --vs, -G, -R, -t, -g and -m");
    if (options->collective && options->collective->reduces && options->type != EVERY &&
        options->op != EVERY && !op_suits(options->op, options->type))
        return say(error, "-o %s is for integers, but -d is %s", op_names[options->op],
                   types[options->type].name);
    return true;
}

static bool complete(struct options *options, char *error)
{
    if (!options->collective && !options->copies) {
        say(error, "see --help, or name a collective: ");
        return list_collectives(error);
    }
    /* A default gives way to the bound that was given. */
    uint64_t min = options->min_bytes, max = options->max_bytes;
    if (max == UNSET)
        options->max_bytes = min != UNSET && min > DEFAULT_BYTES ? min : DEFAULT_BYTES;
    if (min == UNSET)
        options->min_bytes = max < DEFAULT_BYTES ? max : DEFAULT_BYTES;
    if (options->min_bytes > options->max_bytes)
        return say(error, "-b (%" PRIu64 " bytes) is above -e (%" PRIu64 " bytes)", min, max);
    if (!options->large_iters)
        options->large_iters = options->iters;
    return check_combination(options, error);
}

bool options_parse(int argc, char **argv, struct options *options, char error[ERROR_BYTES])
{
    /* The prefix keeps argv in order, and getopt silent. */
    char letters[3 + 2 * LENGTH(flags)] = "-:";
    struct option names[LENGTH(flags) + 1] = {{0}};
    for (size_t i = 0, used = strlen(letters); i < LENGTH(flags); i++) {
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
    for (int code; (code = getopt_long(argc, argv, letters, names, NULL)) != -1;) {
        bool ok = code == GETOPT_OPERAND ? read_collective(optarg, options, error)
                                         : read_flag(code, argv[optind - 1], options, error);
        if (!ok || options->help)
            return ok;
    }
    for (int i = optind; i < argc; i++)
        if (!read_collective(argv[i], options, error))
            return false;
    return complete(options, error);
}

void options_print_help(FILE *out)
{
    fputs(
        "usage: mpirun -n RANKS chorale-perf COLLECTIVE [FLAG...]\n"
        "       chorale-perf copy [FLAG...]\n\n"
        "Times a collective, or chorale_copy(), over a range of sizes, and checks its results.\n\n",
        out);
    for (const struct flag *flag = flags; flag < flags + LENGTH(flags); flag++) {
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
