/* Small macros and arithmetic helpers. Most files get the clock through this header. */
#ifndef LIB_BASE_H
#define LIB_BASE_H

#include "lib/clock.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(n) __attribute__((format(printf, n, (n) + 1)))

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t clamp_u64(uint64_t value, uint64_t low, uint64_t high)
{
    return min_u64(max_u64(value, low), high);
}

static inline uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline uint64_t round_up(uint64_t value, uint64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

/* To a power of two. 0 gives 1. */
static inline uint64_t round_down_to_power(uint64_t value)
{
    return (uint64_t)1 << (63 - __builtin_clzll(value | 1));
}

/* Whether the inner range lies within the outer one. No sum is formed, so nothing overflows. */
static inline bool range_holds(uint64_t start, uint64_t bytes, uint64_t inner, uint64_t inner_bytes)
{
    return inner - start <= bytes && inner_bytes <= bytes - (inner - start);
}

#define HASH_START 0xcbf29ce484222325u

/* FNV-1a, which distinguishes names but is not cryptographic. */
static inline uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3u;
    return hash;
}

#endif
