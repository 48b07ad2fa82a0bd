/* Fills the slots of other cores. Where they share a cache with this one, plain stores are fastest.
 * Where they do not, as across sockets or chiplets, a store has to win each line back from its
 * reader, and going through memory with streaming stores can be several times faster. Threads move,
 * and a virtual machine hides where they are, so the courier keeps timing both. */
#ifndef COLLECTIVES_CPU_STORE_POLICY_H
#define COLLECTIVES_CPU_STORE_POLICY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts zeroed, apart from the first two. */
struct store_policy {
    uint32_t slots; /* that it fills in turn: a way shows its cost only after a lap of them */
    bool has_many_readers; /* for each piece */
    uint32_t pieces;
    bool prefers_streaming;
    uint32_t picoseconds_per_byte[2]; /* plain, streaming */
};

/* As memcpy, but past the caches where the CPU can. */
void store_policy_stream(char *to, const char *from, size_t bytes);

/* Whether pieces of this size are ever streamed. */
bool store_policy_has_choice(size_t bytes);

/* Whether the next piece of this size would be streamed. */
bool store_policy_streams(const struct store_policy *store_policy, size_t bytes);

/* As memcpy to a slot. Timed pieces must be alike in whether `from` is in cache. */
void store_policy_deliver(struct store_policy *store_policy, char *slot, const char *from,
                          size_t bytes, bool timed);

#endif
