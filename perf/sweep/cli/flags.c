#include "perf/sweep/cli/flags.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "lib/parse.h"
#include "perf/sweep/contender.h"
#include "perf/sweep/device_open.h"
#include "perf/sweep/job.h"
#include "perf/sweep/types.h"

#define MAX_BYTES (UINT64_C(1) << 48) /* times MAX_FACTOR, this cannot overflow */
#define MAX_FACTOR 32768

static const struct contender *const peers[] = {
    &contender_nccl, &contender_mpi,     &contender_copy,  &contender_put,   &contender_launch,
    &contender_odd,  &contender_shifted, &contender_eager, &contender_model, &contender_nccl_eager};
_Static_assert(LENGTH(peers) + 1 == MAX_CONTENDERS, "Chorale and every peer must fit");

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
                        char *expected) /* NOLINT(readability-non-const-parameter) */
{
    (void)text, (void)expected;
    *(bool *)field(flag, options) = true;
    return true;
}

static bool read_path(const struct flag *flag, const char *text, struct options *options,
                      char *expected)
{
    *(const char **)field(flag, options) = text;
    return *text || error_append(expected, "a path");
}

static bool read_number(const struct flag *flag, const char *text, struct options *options,
                        char *expected)
{
    char *end;
    errno = 0;
    long value = strtol(text, &end, 10);
    if (end != text && !*end && !errno && value >= flag->min && value <= flag->max)
        return set(field(flag, options), (int)value);
    return error_append(expected, "a whole number from %d to %d", flag->min, flag->max);
}

static bool read_bytes(const struct flag *flag, const char *text, struct options *options,
                       char *expected)
{
    uint64_t *bytes = field(flag, options);
    if (parse_bytes(text, bytes) && *bytes >= (uint64_t)flag->min && *bytes <= MAX_BYTES)
        return true;
    return error_append(expected, "a size such as 512, 64K or 2G, from %d to 2^48 bytes",
                        flag->min);
}

static bool read_type(const struct flag *flag, const char *text, struct options *options,
                      char *expected)
{
    for (int type = 0; type < TYPE_COUNT; type++) {
        if (!strcasecmp(text, types[type].name) || !strcasecmp(text, chorale_type_name(type)))
            return set(field(flag, options), type);
        error_append(expected, "%s, ", types[type].name);
    }
    return !strcasecmp(text, "all") ? set(field(flag, options), EVERY)
                                    : error_append(expected, "or all");
}

static bool read_op(const struct flag *flag, const char *text, struct options *options,
                    char *expected)
{
    for (int op = 0; op < OP_COUNT; op++) {
        if (!strcasecmp(text, op_names[op]))
            return set(field(flag, options), op);
        error_append(expected, "%s, ", op_names[op]);
    }
    return !strcasecmp(text, "all") ? set(field(flag, options), EVERY)
                                    : error_append(expected, "or all");
}

static bool read_root(const struct flag *flag, const char *text, struct options *options,
                      char *expected)
{
    if (!strcasecmp(text, "all"))
        return set(field(flag, options), EVERY);
    return read_number(flag, text, options, expected) || error_append(expected, ", or all");
}

static bool read_device(const struct flag *flag, const char *text, struct options *options,
                        char *expected)
{
    if (!strcasecmp(text, "host"))
        return set(field(flag, options), CHORALE_DEVICE_HOST);
    if (!strcasecmp(text, "gpu"))
        return set(field(flag, options), DEVICE_ANY_GPU);
    error_append(expected, "host, gpu, or ");
    return read_number(flag, text, options, expected);
}

static bool is_named(const char *name, const char *text, size_t length)
{
    return strlen(name) == length && !strncasecmp(text, name, length);
}

static bool add_peer(struct options *options, const char *name, size_t length)
{
    if (is_named("none", name, length))
        return set(&options->contender_count, 1);
    for (size_t i = 0; i < LENGTH(peers); i++) {
        if (!is_named(peers[i]->name, name, length))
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
                       char *expected)
{
    (void)flag;
    for (size_t length; add_peer(options, text, length = strcspn(text, ",")); text += length + 1)
        if (!text[length])
            return true;
    for (size_t i = 0; i < LENGTH(peers); i++)
        error_append(expected, "%s, ", peers[i]->name);
    return error_append(expected, "none, or a list of them with commas");
}

static bool read_swept_values(const struct flag *flag, const char *text, struct options *options,
                              char *expected)
{
    return settings_grid_read(&options->grid, (enum swept_setting)flag->field, text, expected);
}

/* ---- Flags ---- */

#define FIELD(name) offsetof(struct options, name)

const struct flag flags[] = {
    {'b', "minbytes", "SIZE", read_bytes, FIELD(min_bytes), 0, 0, "first size [32M; verify 256]"},
    {'e', "maxbytes", "SIZE", read_bytes, FIELD(max_bytes), 0, 0,
     "last size [32M; tune 64M; verify 4M]"},
    {'i', "stepbytes", "SIZE", read_bytes, FIELD(step_bytes), 1, 0, "step between sizes [1M]"},
    {'f', "stepfactor", "N", read_number, FIELD(step_factor), 1, MAX_FACTOR,
     "factor between sizes; 1 steps by -i [1]"},
    {'d', "datatype", "TYPE", read_type, FIELD(type), 0, 0, "a type, or all [float]"},
    {'o', "op", "OP", read_op, FIELD(op), 0, 0, "an operator, or all [sum]"},
    {'r', "root", "RANK", read_root, FIELD(root), 0, INT_MAX,
     "the root, or all, where there is one [0]"},
    {'n', "iters", "N", read_number, FIELD(iters), 1, INT_MAX,
     "calls in a timed loop [20; split and tune 100]"},
    {0, "large-iters", "N", read_number, FIELD(large_iters), 1, INT_MAX,
     "the same above 1 MiB [as -n; tune 4]"},
    {'w', "warmup_iters", "N", read_number, FIELD(warmup_iters), 0, INT_MAX,
     "untimed calls at each size [5]"},
    {'G', "cudagraph", "N", read_number, FIELD(graph_launches), 0, INT_MAX,
     "capture the loop, and time N replays [0]"},
    {0, "repeats", "N", read_number, FIELD(repeats), 1, MAX_REPEATS,
     "report the median of N rounds [1; verify 3; split and tune 5]"},
    {'a', "average", "N", read_number, FIELD(average), AVERAGE_RANK_0, AVERAGE_MAX,
     "time of 0 rank 0, 1 mean, 2 fastest, 3 slowest [1]"},
    {0, "reuse-buffers", NULL, read_switch, FIELD(reuse_buffers), 0, 0,
     "give every call of a loop the same addresses"},
    {0, "rewrite-inputs", NULL, read_switch, FIELD(rewrites_inputs), 0, 0,
     "on CPU ranks, write each call's input anew, untimed"},
    {0, "placement", "N", read_number, FIELD(placement), 0, ONLY_IN_PLACE,
     "measure 0 both, 1 out of place, 2 in place [0]"},
    {0, "offset", "BYTES", read_number, FIELD(offset_bytes), 0, 255,
     "start the buffers this far past an aligned address [0]"},
    {'c', "check", "N", read_number, FIELD(checks), 0, INT_MAX, "checked calls at each size [1]"},
    {0, "vs", "PEERS", read_peers, 0, 0, 0,
     "also time any of nccl,mpi,copy,put,launch,odd,shifted,eager,model"},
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
    {0, "slot-bytes", "SIZES", read_swept_values, SWEPT_SLOT_BYTES, 0, 0,
     "sweep with each slot size, as in 16K,64K"},
    {0, "depth", "LIST", read_swept_values, SWEPT_DEPTH, 0, 0,
     "and with each number of slots in a lane"},
    {0, "blocks", "LIST", read_swept_values, SWEPT_BLOCKS, 0, 0,
     "and with each limit on thread blocks"},
    {0, "live", "N", read_number, FIELD(live_comms), 1, INT_MAX,
     "in split, the duplicates to keep at once [50]"},
    {'T', "timeout", "SECONDS", read_number, FIELD(timeout_s), 1, INT_MAX,
     "longest wait for the GPU [600]; in verify, for a rank [60]"},
    {0, "report", "FILE", read_path, FIELD(report), 0, 0,
     "in verify, save the output and the machine's description"},
    {0, "json", "FILE", read_path, FIELD(json), 0, 0, "save the rows, if the run succeeds"},
    {'h', "help", NULL, read_switch, FIELD(help), 0, 0, "print this"},
};

const size_t flag_count = LENGTH(flags);
_Static_assert(LENGTH(flags) <= MAX_FLAGS, "every flag must fit in the parser's tables");
