#include "bootstrap/control/call_check.h"

static bool differ(const struct journal_entry *a, const struct journal_entry *b)
{
    return journal_entry_is_whole(a) && a->number == b->number &&
           !chorale_signature_equal(a->call, b->call);
}

static void keep(struct known_call call, struct known_call kept[2])
{
    if (!journal_entry_is_whole(&kept[0].entry) || call.entry.number > kept[0].entry.number) {
        kept[0] = call;
        kept[1] = (struct known_call){0};
    } else if (differ(&kept[0].entry, &call.entry) && !journal_entry_is_whole(&kept[1].entry)) {
        kept[1] = call;
    }
}

void audit_run(const struct audit *audit, struct job *job, const struct known_calls *heard,
               struct known_calls *known)
{
    struct journal own = {0};
    if (audit->journal)
        journal_copy(audit->journal, &own);
    for (size_t i = 0; i < JOURNAL_ENTRIES; i++) {
        const struct journal_entry *mine = &own.entries[i];
        for (size_t j = 0; j < LENGTH(heard->calls[i]); j++) {
            struct known_call theirs = heard->calls[i][j];
            if (!journal_entry_is_whole(&theirs.entry) || theirs.rank >= job->size)
                continue;
            if (differ(mine, &theirs.entry))
                audit->object(job, (uint32_t)theirs.rank, mine->call, theirs.entry.call);
            keep(theirs, known->calls[i]);
        }
        if (journal_entry_is_whole(mine))
            keep((struct known_call){*mine, job->rank}, known->calls[i]);
    }
}
