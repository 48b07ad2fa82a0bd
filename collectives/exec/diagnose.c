#include "collectives/exec/diagnose.h"

#include <inttypes.h>

#include "bootstrap/control/failure_ring.h"
#include "bootstrap/control/message_queue.h"
#include "lib/log.h"
#include "lib/names.h"

atomic_bool failure_was_polled;

struct call_name {
    char text[160];
};

static const char *or_unknown(const char *name)
{
    return name ? name : "unknown";
}

static unsigned collective_of(struct chorale_signature signature)
{
    return signature_field(signature, TAG_COLLECTIVE_SHIFT, TAG_ROOT_SHIFT);
}

/* In a transfer's signature this is its peer, or its count of refusals. */
static uint32_t root_of(struct chorale_signature signature)
{
    return signature_field(signature, TAG_ROOT_SHIFT, TAG_FUNCTION_SHIFT);
}

static enum compound_kind compound_kind_of(struct chorale_signature signature)
{
    return collective_traits[collective_of(signature)].root
               ? COMPOUND_NONE
               : signature_field(signature, TAG_ROOT_SHIFT, TAG_DETAIL_SHIFT);
}

static void name_function(struct chorale_signature signature, char *text, size_t capacity)
{
    static const char *const endings[] = {"", "_to_float32", "_rms_norm"};
    static const char *const exchanges[] = {"alltoallv_dynamic", "dispatch", "combine"};
    const enum compound_kind kind = compound_kind_of(signature);
    if (kind < COMPOUND_DYNAMIC)
        text_append(text, capacity, "%s%s", collective_traits[collective_of(signature)].name,
                    endings[kind]);
    else
        text_append(text, capacity, "%s", exchanges[(kind - COMPOUND_DYNAMIC) % LENGTH(exchanges)]);
}

static void name_arguments(struct chorale_signature signature, char *text, size_t capacity)
{
    const struct collective_traits *traits = &collective_traits[collective_of(signature)];
    const enum compound_kind kind = compound_kind_of(signature);
    const uint32_t detail = signature_field(signature, TAG_DETAIL_SHIFT, TAG_FUNCTION_SHIFT);
    if (!traits->extent_arrays && kind < COMPOUND_DYNAMIC)
        text_append(text, capacity, "count %" PRIu64 ", ", signature.count);
    else if (traits->extent_arrays && signature.count != COUNT_VARIABLE)
        text_append(text, capacity, "a part of %" PRIu64 " bytes, ", signature.count);
    text_append(text, capacity, "%s",
                or_unknown(chorale_type_name(
                    signature_field(signature, TAG_TYPE_SHIFT, TAG_COLLECTIVE_SHIFT))));
    if (traits->reduces)
        text_append(text, capacity, ", %s",
                    or_unknown(op_name(signature_field(signature, 0, TAG_TYPE_SHIFT))));
    if (traits->root != HAS_NO_ROOT)
        text_append(text, capacity, ", root %u", root_of(signature));
    else if (kind >= COMPOUND_DISPATCH)
        text_append(text, capacity, ", %u experts", detail);
    else if (detail)
        text_append(text, capacity, ", accumulating");
}

static struct call_name name_wait(struct chorale_signature signature)
{
    static const char *const on_channel[] = {"the opening of a channel", "a wait for a signal",
                                             "a flush of a channel",
                                             "a kernel's wait on a channel"};
    struct call_name name = {""};
    if (collective_of(signature) == WAIT_CHANNEL)
        text_append(name.text, sizeof name.text, "%s",
                    on_channel[signature.count % LENGTH(on_channel)]);
    else if (signature.count == MESSAGE_TAG_SUSPEND)
        text_append(name.text, sizeof name.text, "suspending or resuming");
    else if (signature.count > INT32_MAX)
        text_append(name.text, sizeof name.text, "chorale_bootstrap_allgather");
    else
        text_append(name.text, sizeof name.text, "chorale_bootstrap_recv with tag %" PRIu64,
                    signature.count);
    return name;
}

static struct call_name name_call(struct chorale_signature signature)
{
    struct call_name name = {""};
    unsigned collective = collective_of(signature);
    if (collective == WAIT_MESSAGE || collective == WAIT_CHANNEL)
        return name_wait(signature);
    if (collective == SEND_RECV) {
        text_append(name.text, sizeof name.text, "a %s of %" PRIu64 " bytes",
                    signature.tag & 1 ? "send" : "receive", signature.count);
        return name;
    }
    if (collective == REFUSED_CALL) {
        text_append(name.text, sizeof name.text, "a collective that was refused");
    } else {
        name_function(signature, name.text, sizeof name.text);
        text_append(name.text, sizeof name.text, "(");
        if (collective != BARRIER)
            name_arguments(signature, name.text, sizeof name.text);
        text_append(name.text, sizeof name.text, ")");
    }
    if (signature.tag >> TAG_NUMBERED_SHIFT)
        text_append(name.text, sizeof name.text, " as call %" PRIu64,
                    signature.tag >> TAG_SEQUENCE_SHIFT);
    return name;
}

void diagnose_mismatch(struct job *job, uint32_t peer, struct chorale_signature mine,
                       struct chorale_signature theirs)
{
    struct rank_name self = job_name(job, job->rank), other = job_name(job, peer);
    bool is_shifted = mine.tag >> TAG_NUMBERED_SHIFT != theirs.tag >> TAG_NUMBERED_SHIFT;
    bool elements_differ = (mine.tag ^ theirs.tag) % ((uint64_t)1 << TAG_FUNCTION_SHIFT) == 0 &&
                           mine.tag != theirs.tag;
    uint32_t my_refusals = root_of(mine), their_refusals = root_of(theirs);
    if (collective_of(mine) == SEND_RECV && my_refusals != their_refusals)
        fault_raise(&job->fault, CHORALE_ERR_MISMATCH,
                    "%s has had %u sends refused, but %s %u of their receives, so later ones no "
                    "longer match",
                    other.text, their_refusals, self.text, my_refusals);
    else if (collective_of(mine) == SEND_RECV)
        fault_raise(&job->fault, CHORALE_ERR_MISMATCH,
                    "%s sent %" PRIu64 " bytes, but %s is receiving %" PRIu64 " bytes", other.text,
                    theirs.count, self.text, mine.count);
    else
        fault_raise(&job->fault, CHORALE_ERR_MISMATCH, "%s called %s, but %s called %s%s",
                    self.text, name_call(mine).text, other.text, name_call(theirs).text,
                    is_shifted        ? "; a refused call uses up its number too"
                    : elements_differ ? "; the functions take elements of different sizes"
                                      : "");
}

void diagnose_bad_data(struct job *job, struct chorale_signature call, struct bad_data bad)
{
    char cause[160] = "";
    if (bad.kind == BAD_EXPERT)
        text_append(cause, sizeof cause, "token %" PRIu64 " has expert %d, which does not exist",
                    bad.token, (int)bad.value);
    else if (bad.kind == BAD_OWN_ROWS)
        text_append(cause, sizeof cause,
                    "it has %" PRIu64 " results for its own tokens, which expect %" PRIu64
                    "; the routing is not that of a dispatch",
                    bad.value, bad.limit);
    else
        text_append(cause, sizeof cause,
                    "the rows that it %s come to %" PRIu64 "%s, and its capacity is %" PRIu64,
                    bad.kind == TOO_MANY_SENT ? "sends" : "receives", bad.value,
                    bad.value >= UINT32_MAX ? " or more" : "", bad.limit);
    fault_raise(&job->fault, CHORALE_ERR_MISMATCH, "%s called %s, but %s",
                job_name(job, job->rank).text, name_call(call).text, cause);
}

/* Calls of very different sizes may wait in different places, and never see each other's data. */
static bool is_same_call_made_differently(struct chorale_signature mine,
                                          struct chorale_signature theirs)
{
    uint64_t number = mine.tag >> TAG_NUMBERED_SHIFT;
    return number && number == theirs.tag >> TAG_NUMBERED_SHIFT &&
           !chorale_signature_equal(mine, theirs);
}

static void describe_wait(const struct job *job, uint32_t peer, uint32_t culprit,
                          struct chorale_signature call, uint64_t waited_ns, char *message)
{
    text_append(message, MESSAGE_BYTES, "%s has waited %.1f s for %s in %s",
                job_name(job, job->rank).text, (double)waited_ns / SECOND,
                job_name(job, culprit).text, name_call(call).text);
    if (culprit != peer)
        text_append(message, MESSAGE_BYTES, ", by way of rank %u", peer);
}

void diagnose_wait(struct job *job, const struct awaited_ranks *awaited,
                   struct chorale_signature call, uint64_t waited_ns, uint64_t *warned_ns)
{
    bool expired = waited_ns >= job->settings.timeout_ns;
    if (!expired && waited_ns < STALL_NS)
        return;
    struct wait_state state =
        stall_probe_note_wait(job, awaited, (uint64_t[]){call.count, call.tag}, waited_ns);
    uint32_t peer = state.awaited;
    struct chorale_signature theirs = {state.call[0], state.call[1]};
    if (state.has_left)
        fault_raise(&job->fault, CHORALE_ERR_PEER,
                    "%s has destroyed its communicator or exited, but %s is waiting for it",
                    job_name(job, peer).text, job_name(job, job->rank).text);
    if (state.is_waiting && is_same_call_made_differently(call, theirs))
        diagnose_mismatch(job, peer, call, theirs);
    if (!expired &&
        (waited_ns < job->settings.warn_after_ns || clock_ns() - waited_ns < *warned_ns))
        return;
    char message[MESSAGE_BYTES] = "";
    describe_wait(job, peer, state.culprit, call, waited_ns, message);
    *warned_ns = clock_ns();
    if (expired)
        fault_raise(&job->fault, CHORALE_ERR_TIMEOUT, "%s; CHORALE_TIMEOUT sets the limit",
                    message);
    else
        log_line(LOG_WARN, "%s", message);
}

void diagnose_list_calls(const struct job *job, const char *indent, char *text, size_t capacity)
{
    struct call_log log;
    call_log_copy(&job->call_log, &log);
    uint64_t end = 0;
    for (size_t i = 0; i < CALL_LOG_ENTRIES; i++)
        if (call_log_entry_is_whole(&log.entries[i]))
            end = max_u64(end, log.entries[i].number + 1);
    *text = '\0';
    for (uint64_t number = end - min_u64(end, CALL_LOG_ENTRIES); number < end; number++) {
        const struct call_log_entry *entry = &log.entries[number % CALL_LOG_ENTRIES];
        if (!call_log_entry_is_whole(entry) || entry->number != number)
            continue;
        text_append(text, capacity, "%s%s%s", *text ? "\n" : "", indent,
                    name_call(entry->call).text);
        if (collective_of(entry->call) == SEND_RECV)
            text_append(text, capacity, " %s rank %u", entry->call.tag & 1 ? "to" : "from",
                        root_of(entry->call));
    }
}

static void log_calls(const struct fault *fault)
{
    char calls[CALL_LOG_ENTRIES * 100];
    diagnose_list_calls((const struct job *)((const char *)fault - offsetof(struct job, fault)),
                        "    ", calls, sizeof calls);
    if (*calls)
        log_line(LOG_ERROR, "%s: last calls, oldest first:\n%s", fault->label, calls);
}

void diagnose_begin(struct job *job, const struct call_log *call_log)
{
    job->fault.on_failure = log_calls;
    ring_set_call_check(job->ring, (struct call_check){call_log, diagnose_mismatch});
}

void diagnose_end(struct job *job)
{
    ring_set_call_check(job->ring, (struct call_check){0});
}
