/* Chooses between plain and streaming (non-temporal) stores for slots that other cores read. Where
 * the cores share a cache, plain stores are fastest. Where they do not, as across sockets or
 * chiplets, a plain store has to regain each line from its reader, and streaming through memory can
 * be several times faster. Threads migrate, and a virtual machine hides where they run, so the
 * policy keeps timing both. */
#ifndef COLLECTIVES_CPU_STORE_POLICY_H
#define COLLECTIVES_CPU_STORE_POLICY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts zeroed, apart from the first two fields. */
struct store_policy {
    uint32_t slots; /* filled in turn; a kind of store shows its cost only after a full lap */
    bool has_many_readers; /* for each piece */
    uint32_t pieces;
    bool prefers_streaming;
    uint32_t picoseconds_per_byte[2]; /* plain, streaming */
};

/* As memcpy, but bypasses the caches where the CPU can. */
void store_policy_stream(char *to, const char *from, size_t bytes);

/* Whether pieces of this size are ever streamed. */
bool store_policy_has_choice(size_t bytes);

/* Whether the next piece of this size would be streamed. */
bool store_policy_streams(const struct store_policy *policy, size_t bytes);

/* As memcpy to a slot, with the chosen kind of store. For timings to be comparable, `from` must be
 * in cache for all timed pieces or for none. */
void store_policy_copy(struct store_policy *policy, char *slot, const char *from, size_t bytes,
                       bool timed);

#endif
