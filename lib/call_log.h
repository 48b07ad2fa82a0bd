/* A rank's last calls. One thread or one kernel writes it, and anyone may read it at any time: an
 * entry that is caught half written has a broken seal. */
#ifndef LIB_CALL_LOG_H
#define LIB_CALL_LOG_H

#include <chorale/device/detail/lane.h>

#define JOURNAL_ENTRIES 16

struct journal_entry {
    uint64_t number;
    struct chorale_signature call;
    uint64_t seal;
};

/* Starts zeroed. */
struct journal {
    struct journal_entry entries[JOURNAL_ENTRIES];
};

CHORALE_INLINE uint64_t journal_seal(uint64_t number, struct chorale_signature call)
{
    const uint64_t odd = 0x9e3779b97f4a7c15u;
    return ~((number * odd + call.count) * odd + call.tag);
}

CHORALE_INLINE void journal_write(struct journal *journal, uint64_t number,
                                  struct chorale_signature call)
{
    struct journal_entry *entry = &journal->entries[number % JOURNAL_ENTRIES];
    chorale_semaphore_set(&entry->number, number);
    chorale_semaphore_set(&entry->call.count, call.count);
    chorale_semaphore_set(&entry->call.tag, call.tag);
    chorale_semaphore_set(&entry->seal, journal_seal(number, call));
}

CHORALE_INLINE bool journal_entry_is_whole(const struct journal_entry *entry)
{
    return entry->seal == journal_seal(entry->number, entry->call);
}

CHORALE_INLINE void journal_copy(const struct journal *journal, struct journal *copy)
{
    for (size_t i = 0; i < sizeof *journal / sizeof(uint64_t); i++)
        ((uint64_t *)copy)[i] = chorale_semaphore_read((const uint64_t *)journal + i);
}

#endif
