/* A log of a rank's last calls, from which mismatches and stalls are diagnosed. One thread or one
 * kernel writes it, and any thread may read it without a lock: a half-written entry fails its
 * checksum. */
#ifndef LIB_CALL_LOG_H
#define LIB_CALL_LOG_H

#include <chorale/device/detail/lane.h>

#define CALL_LOG_ENTRIES 16

struct call_log_entry {
    uint64_t number;
    struct chorale_signature call;
    uint64_t checksum;
};

/* Starts zeroed. */
struct call_log {
    struct call_log_entry entries[CALL_LOG_ENTRIES];
};

CHORALE_INLINE uint64_t call_log_checksum(uint64_t number, struct chorale_signature call)
{
    const uint64_t odd = 0x9e3779b97f4a7c15u;
    return ~((number * odd + call.count) * odd + call.tag);
}

CHORALE_INLINE void call_log_write(struct call_log *log, uint64_t number,
                                   struct chorale_signature call)
{
    struct call_log_entry *entry = &log->entries[number % CALL_LOG_ENTRIES];
    chorale_semaphore_set(&entry->number, number);
    chorale_semaphore_set(&entry->call.count, call.count);
    chorale_semaphore_set(&entry->call.tag, call.tag);
    chorale_semaphore_set(&entry->checksum, call_log_checksum(number, call));
}

CHORALE_INLINE bool call_log_entry_is_whole(const struct call_log_entry *entry)
{
    return entry->checksum == call_log_checksum(entry->number, entry->call);
}

CHORALE_INLINE void call_log_copy(const struct call_log *log, struct call_log *copy)
{
    for (size_t i = 0; i < sizeof *log / sizeof(uint64_t); i++)
        ((uint64_t *)copy)[i] = chorale_semaphore_read((const uint64_t *)log + i);
}

#endif
