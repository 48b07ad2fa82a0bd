/* Pseudo-random numbers. They are seeded, so that ranks agree on a random program without talking
 * and a failure can be repeated. */
#ifndef TEST_HARNESS_RANDOM_H
#define TEST_HARNESS_RANDOM_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A new seed that depends on every bit of both arguments. */
static inline uint64_t seed_with(uint64_t seed, uint64_t salt)
{
    for (int round = 0; round < 3; round++) {
        seed = (seed + salt + 1) * UINT64_C(0xd1342543de82ef95);
        seed ^= seed >> 29;
    }
    return seed;
}

static inline int random_below(uint64_t *state, int limit)
{
    *state = seed_with(*state, 0);
    return (int)((*state >> 32) % (uint64_t)limit);
}

static inline void random_fill(uint64_t seed, size_t bytes, void *out)
{
    for (size_t at = 0; at < bytes; at += sizeof seed) {
        uint64_t word = seed_with(seed, at);
        memcpy((char *)out + at, &word, bytes - at < sizeof word ? bytes - at : sizeof word);
    }
}

#endif
