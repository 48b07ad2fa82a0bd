#include "perf/sweep/modes/verify.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "lib/parse.h"
#include "perf/sweep/check.h"
#include "perf/sweep/device_open.h"
#include "perf/sweep/measure.h"
#include "perf/sweep/modes/pairs.h"
#include "perf/sweep/modes/speeds.h"
#include "perf/sweep/modes/transcript.h"

#define FALLBACK "tcp" /* it reaches every rank */
#define SWITCH "nvls"
#define SWITCH_BASE "cuda_ipc"
#define GRACE_S 10

struct totals {
    int tried, failed, wrong_calls, wrong_pairs, slow_pairs, slow_calls;
};

/* Whether CHORALE_TRANSPORT allows `transport` to be tested. */
static bool is_wanted(const char *transport)
{
    char filter[FILTER_BYTES];
    return !comms_allowed_transports(filter) && parse_filter_admits(filter, transport, NULL);
}

/* config.transports overrides CHORALE_TRANSPORT here, so the library does not check
 * the variable. */
static void refuse_bad_transports(void)
{
    char filter[FILTER_BYTES], name[FILTER_BYTES] = "";
    bool is_known = true;
    const char *wanted = comms_allowed_transports(filter);
    job_require(!wanted, "CHORALE_TRANSPORT must be %s", wanted ? wanted : "valid on all ranks");
    const char *list = filter + (*filter == '^');
    while (is_known && parse_next_item(&list, name, sizeof name)) {
        is_known = false;
        for (int i = 0; chorale_transport_name(i); i++)
            is_known |= parse_is_word(name, chorale_transport_name(i));
    }
    job_require(is_known,
                "CHORALE_TRANSPORT names \"%s\", which is not a transport; chorale-info lists them",
                name);
    for (int i = 0; chorale_transport_name(i); i++) {
        int64_t wanting = job_sum(is_wanted(chorale_transport_name(i)));
        job_require(wanting == 0 || wanting == job.processes,
                    "CHORALE_TRANSPORT allows %s on only some ranks", chorale_transport_name(i));
    }
}

static struct failure reopen(struct trial *trial, const char *transports, int timeout_s)
{
    chorale_config config = CHORALE_CONFIG_INIT;
    config.transports = transports;
    config.timeout_s = timeout_s;
    comms_close();
    trial->failure.status = CHORALE_OK;
    comms_open(config);
    struct failure cause;
    trial_find_cause(trial, &cause);
    return cause;
}

static int64_t count_linked_pairs(const struct trial *trial)
{
    int64_t linked = 0;
    for (int peer = job.process + 1; peer < job.size; peer++)
        linked += trial_links(trial, peer);
    return job_sum(linked);
}

/* Makes the communicator, and returns whether the transport links any pair. The first attempt has
 * no fallback, because only then does the library's error say why the transport is unavailable. */
static bool open_transport(struct trial *trial, int timeout_s)
{
    struct failure alone = reopen(trial, trial->list, timeout_s), last = alone;
    if (alone.status == CHORALE_ERR_UNAVAILABLE && trial->list &&
        strcmp(trial->list, FALLBACK) != 0) {
        char both[80];
        snprintf(both, sizeof both, "%s," FALLBACK, trial->list);
        last = reopen(trial, both, timeout_s);
    }
    if (last.status != CHORALE_ERR_UNAVAILABLE && !trial_is_ok(trial, "making a communicator"))
        return false;
    int64_t linked = last.status == CHORALE_OK ? count_linked_pairs(trial) : 0;
    int64_t all = (int64_t)job.size * (job.size - 1) / 2;
    if (linked)
        trial_print(trial, "links %" PRId64 " of %" PRId64 " pairs%s", linked, all,
                    linked < all ? ", and " FALLBACK " the rest" : "");
    else
        trial_print(trial, "unavailable: %s",
                    alone.status != CHORALE_OK ? alone.message : "it links no pair");
    return linked > 0;
}

static void check_call(struct trial *trial, struct call call)
{
    char step[80];
    snprintf(step, sizeof step, "%s of %zu bytes%s", call.collective->name, call_bytes(&call),
             call.in_place ? " in place" : "");
    int64_t wrong = measure_local_wrong(trial->options, trial->buffers, call);
    if (!trial_is_ok(trial, step) || job_all(wrong == 0))
        return;
    int64_t total = job_sum(wrong), ranks = job_sum(wrong > 0);
    int first = job_argmin(wrong == 0);
    trial->wrong_calls++;
    trial_print(trial, "WRONG %s: #wrong %" PRId64 " on %" PRId64 " of %d ranks, first on %s", step,
                total, ranks, job.size, trial_label(trial, first).text);
}

static void check_collectives(struct trial *trial)
{
    for (enum collective_id id = 0; id <= SENDRECV; id++) {
        for (enum size size = 0; size < SIZES && !trial->has_failed; size++) {
            struct call call = trial_call(trial, id, size);
            check_call(trial, call);
            call.in_place = true;
            if (collective_has_in_place(call.collective) && !trial->has_failed)
                check_call(trial, call);
        }
    }
    if (!trial->has_failed && !trial->wrong_calls)
        trial_print(trial, "all %d collectives are right", SENDRECV + 1);
}

/* With `baseline`, the trial adds the switch to a transport whose pairs have been tested. */
static struct speeds try_transport(struct trial trial, int timeout_s, const struct speeds *baseline,
                                   struct totals *totals)
{
    struct speeds speeds = {0};
    comms_record_failures(&trial.failure);
    bool is_open = open_transport(&trial, timeout_s);
    if (is_open)
        check_collectives(&trial);
    if (is_open && !trial.has_failed && !baseline && trial.transport)
        pairs_test(&trial);
    if (is_open && !trial.has_failed)
        speeds_test(&trial, &speeds);
    if (baseline)
        speeds_compare(&trial, &speeds, SWITCH_BASE, baseline);
    comms_close();
    if (is_open)
        trial_is_ok(&trial, "destroying the communicator");
    comms_record_failures(NULL);

    totals->tried += is_open || trial.has_failed;
    totals->failed += trial.has_failed;
    totals->wrong_calls += trial.wrong_calls;
    totals->wrong_pairs += trial.wrong_pairs;
    totals->slow_pairs += trial.slow_pairs;
    totals->slow_calls += trial.slow_calls;
    return speeds;
}

/* The switch is made to take every call that it can, whatever the model expects. */
static void try_switch(struct trial trial, int timeout_s, const struct speeds *baseline,
                       struct totals *totals)
{
    setenv("CHORALE_MULTICAST_BYTES", "0", 1);
    trial.name = trial.list = trial.transport = SWITCH;
    int tried = totals->tried;
    try_transport(trial, timeout_s, baseline, totals);
    if (totals->tried == tried)
        return;
    setenv("CHORALE_MULTICAST", "on", 1);
    trial.name = SWITCH " without sums";
    trial.list = SWITCH_BASE;
    try_transport(trial, timeout_s, baseline, totals);
}

static void try_all(struct trial trial, int timeout_s, struct totals *totals)
{
    char filter[FILTER_BYTES];
    struct speeds baseline = {0};
    if (job_all(!comms_allowed_transports(filter) && !*filter)) {
        trial.name = "default";
        try_transport(trial, timeout_s, NULL, totals);
    }
    setenv("CHORALE_MULTICAST", "off", 1);
    setenv("FI_OFI_RXM_USE_SRX", "1", 0); /* see docs/libfabric.md */
    for (int i = 0; (trial.name = trial.list = trial.transport = chorale_transport_name(i)); i++) {
        if (!is_wanted(trial.name) || strcmp(trial.name, SWITCH) == 0)
            continue;
        struct speeds speeds = try_transport(trial, timeout_s, NULL, totals);
        baseline = strcmp(trial.name, SWITCH_BASE) == 0 ? speeds : baseline;
    }
    if (is_wanted(SWITCH))
        try_switch(trial, timeout_s, &baseline, totals);
}

static bool print_totals(const struct totals *totals)
{
    bool ok = !totals->failed && !totals->wrong_calls && !totals->wrong_pairs;
    const char *result = !ok                  ? "FAILED"
                         : !totals->tried     ? "NOTHING CHECKED"
                         : totals->slow_pairs ? "SLOW"
                                              : "OK";
    if (totals->slow_calls)
        transcript_print("# %d large calls took over twice the model's time\n", totals->slow_calls);
    transcript_print(
        "# %s: transports tried %d, failed %d; wrong calls %d, wrong pairs %d, slow pairs %d\n",
        result, totals->tried, totals->failed, totals->wrong_calls, totals->wrong_pairs,
        totals->slow_pairs);
    return ok;
}

bool verify_run(const struct options *asked)
{
    /* The library's timeout must expire before the tool's: it names the late rank, and the job
     * goes on. */
    struct options options = *asked;
    options.timeout_s = asked->timeout_s < INT_MAX / 4 ? 2 * asked->timeout_s + GRACE_S : INT_MAX;
    options.reuse_buffers = true;

    job_require(job.size > 1, "verify needs at least 2 ranks; start it with mpirun");
    refuse_bad_transports();
    transcript_open(options.report);
    device_open(options.device, 1);
    struct buffers buffers;
    size_t bytes = options.max_bytes + (size_t)job.size * sizeof(float); /* no part is empty */
    buffers_open(device.allocate(bytes), device.allocate(bytes), bytes, &buffers);
    check_open();
    contenders_abort_on_failure(&options);
    struct schedule schedule;
    schedule_open(&schedule);
    transcript_print("# Verifying %d %s ranks on %d node%s, at %" PRIu64 " and %" PRIu64 " bytes\n",
                     job.size, device_is_gpu() ? "GPU" : "CPU", schedule.node_count,
                     schedule.node_count == 1 ? "" : "s", options.min_bytes, options.max_bytes);

    struct totals totals = {0};
    struct trial trial = {.options = &options, .buffers = &buffers, .schedule = &schedule};
    try_all(trial, asked->timeout_s, &totals);

    job.before_abort = NULL; /* it refers to `options`, which is local */
    schedule_close(&schedule);
    check_close();
    buffers_close(&buffers, device.release);
    bool ok = print_totals(&totals);
    transcript_close();
    return ok;
}
