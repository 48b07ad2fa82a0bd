#include "perf/sweep/pattern.h"

#include <math.h>

#define MAX_DOUBLINGS 3      /* keeps products within 8 */
#define FINEST_FRACTION 64   /* 1/64 is the smallest normal number of e4m3 */
#define WIDE_LIMIT (1 << 20) /* for the types of 32 bits and more */
#define BYTE_LIMIT 100       /* below PATTERN_POISON */
#define BITWISE_LIMIT 64     /* also below it, whichever bits are set */

static uint64_t hash(uint64_t seed, uint64_t value)
{
    uint64_t bits = seed * 0x9e3779b97f4a7c15u + value;
    for (int round = 0; round < 2; round++)
        bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93u;
    return bits ^ bits >> 32;
}

/* The type holds every integer up to this magnitude. */
static int exact_limit(chorale_type type)
{
    if (chorale_type_bytes(type) >= 4)
        return WIDE_LIMIT;
    return types[type].mantissa_bits ? 2 << types[type].mantissa_bits : BYTE_LIMIT;
}

/* Any sum of multiples of this, divided by `ranks`, is a multiple of 1 / FINEST_FRACTION. */
static int average_unit(int ranks)
{
    int unit = ranks;
    while (unit % 2 == 0 && ranks / unit < FINEST_FRACTION)
        unit /= 2;
    return unit;
}

/* The largest magnitude that one rank may add to a sum that must stay within `budget`. If there
 * are more ranks than that, only those with turn < budget may add 1. */
static int max_addend(int budget, int ranks, int turn)
{
    return budget >= ranks ? budget / ranks : turn < budget;
}

static int factor_of(int rank)
{
    return 1 + rank % 2;
}

uint64_t pattern_scalar(chorale_type type, int rank)
{
    uint64_t bits = 0;
    type_store(type, factor_of(rank), &bits);
    return bits;
}

static double input(const struct pattern *pattern, int rank, size_t index)
{
    uint64_t element = hash(pattern->seed, index);
    uint64_t own = hash(element, (uint64_t)rank);
    int ranks = pattern->ranks;
    int turn = (int)(((element >> 32) + (uint64_t)rank) % (uint64_t)ranks);
    int sign = types[pattern->type].is_signed && own % 2 ? -1 : 1;
    int random_bits = (int)(own >> 33);
    int limit = exact_limit(pattern->type);

    switch (pattern->op) {
    case CHORALE_PROD:
        return sign * (turn < MAX_DOUBLINGS ? 1 + random_bits % 2 : 1);
    case CHORALE_SUM:
        return sign * (random_bits % (max_addend(limit, ranks, turn) + 1));
    case OP_MULSUM:
        return sign * (random_bits % (max_addend(limit / 2, ranks, turn) + 1));
    case CHORALE_BAND:
    case CHORALE_BOR:
    case CHORALE_BXOR:
        return random_bits % BITWISE_LIMIT;
    case CHORALE_AVG: {
        int unit = average_unit(ranks);
        return sign * unit * (random_bits % (max_addend(limit / unit, ranks, turn) + 1));
    }
    default:
        return sign * (random_bits % (limit + 1));
    }
}

static double combine(int op, double a, double b, int rank)
{
    switch (op) {
    case CHORALE_PROD:
        return a * b;
    case CHORALE_MAX:
        return fmax(a, b);
    case CHORALE_MIN:
        return fmin(a, b);
    case CHORALE_BAND:
        return (int)a & (int)b;
    case CHORALE_BOR:
        return (int)a | (int)b;
    case CHORALE_BXOR:
        return (int)a ^ (int)b;
    case OP_MULSUM:
        return a + factor_of(rank) * b; /* the first rank's is 1 */
    default:
        return a + b;
    }
}

void pattern_input(const struct pattern *pattern, int rank, size_t count, void *out)
{
    size_t element_bytes = chorale_type_bytes(pattern->type);
    for (size_t i = 0; i < count; i++)
        type_store(pattern->type, input(pattern, rank, i), (char *)out + i * element_bytes);
}

void pattern_reduced(const struct pattern *pattern, size_t count, void *out)
{
    size_t element_bytes = chorale_type_bytes(pattern->type);
    for (size_t i = 0; i < count; i++) {
        double result = input(pattern, 0, i);
        for (int rank = 1; rank < pattern->ranks; rank++)
            result = combine(pattern->op, result, input(pattern, rank, i), rank);
        if (pattern->op == CHORALE_AVG)
            result /= pattern->ranks;
        type_store(pattern->type, result, (char *)out + i * element_bytes);
    }
}
