#include "bootstrap/control/call_check.h"

static bool differ(const struct call_log_entry *a, const struct call_log_entry *b)
{
    return call_log_entry_is_whole(a) && a->number == b->number &&
           !chorale_signature_equal(a->call, b->call);
}

static void keep(struct known_call call, struct known_call kept[2])
{
    if (!call_log_entry_is_whole(&kept[0].entry) || call.entry.number > kept[0].entry.number) {
        kept[0] = call;
        kept[1] = (struct known_call){0};
    } else if (differ(&kept[0].entry, &call.entry) && !call_log_entry_is_whole(&kept[1].entry)) {
        kept[1] = call;
    }
}

void call_check_run(const struct call_check *check, struct job *job,
                    const struct known_calls *received, struct known_calls *known)
{
    struct call_log own = {0};
    if (check->call_log)
        call_log_copy(check->call_log, &own);
    for (size_t i = 0; i < CALL_LOG_ENTRIES; i++) {
        const struct call_log_entry *mine = &own.entries[i];
        for (size_t j = 0; j < LENGTH(received->calls[i]); j++) {
            struct known_call theirs = received->calls[i][j];
            if (!call_log_entry_is_whole(&theirs.entry) || theirs.rank >= job->size)
                continue;
            if (differ(mine, &theirs.entry))
                check->on_mismatch(job, (uint32_t)theirs.rank, mine->call, theirs.entry.call);
            keep(theirs, known->calls[i]);
        }
        if (call_log_entry_is_whole(mine))
            keep((struct known_call){*mine, job->rank}, known->calls[i]);
    }
}
