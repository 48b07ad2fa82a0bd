#include "test/ranks/data.h"

#include <string.h>

#include "lib/base.h"
#include "test/ranks/random.h"
#include "test/support/reference.h"

/* Often none or a few, so that one call mixes all paths. */
static size_t listed_count(const struct call *call, int a, int b)
{
    uint64_t state = seed_with(seed_with(call->count, a), b);
    const size_t choices[] = {
        0, min_u64(call->count, 3), call->count / 50, call->count / 2, call->count, call->count};
    return choices[random_below(&state, sizeof choices / sizeof *choices)];
}

static size_t count_between(const struct call *call, int giver, int taker, bool given)
{
    switch (call->kind) {
    case REDUCE:
    case GATHER:
        return taker == call->peer ? call->count : 0;
    case BROADCAST:
    case SCATTER:
        return giver == call->peer ? call->count : 0;
    case REDUCE_SCATTERV:
        return listed_count(call, taker, 0);
    case ALLGATHERV:
        return listed_count(call, giver, 0);
    case ALLTOALLV: /* in place, both ways must be the same */
        return call->in_place ? listed_count(call, giver ^ taker, giver + taker)
                              : listed_count(call, giver, taker);
    case SEND:
        return given && taker == call->peer ? call->count : 0;
    case RECV:
        return !given && giver == call->peer ? call->count : 0;
    case BARRIER:
        return 0;
    default:
        return call->count;
    }
}

static bool is_by_rank(const struct call *call, bool given)
{
    return given ? kind_traits[call->kind].input_by_rank : kind_traits[call->kind].output_by_rank;
}

struct parts call_parts(const struct call *call, const struct team *team, int rank, bool given)
{
    bool apart = call->stagger && (call->kind == ALLGATHERV || call->kind == ALLTOALLV);
    struct parts parts = {.total = 0};
    for (int i = 0; i < team->size; i++) {
        int peer = apart ? (2 * team->size + rank - i) % team->size : i;
        size_t count = count_between(call, given ? rank : peer, given ? peer : rank, given);
        parts.counts[peer] = count;
        if (is_by_rank(call, given))
            parts.offsets[peer] = parts.total + (apart ? (size_t)call->stagger : 0);
        if (count || is_by_rank(call, given))
            parts.total = parts.offsets[peer] + count;
    }
    return parts;
}

struct extent call_extent(const struct call *call, const struct team *team)
{
    size_t size = reference_type_bytes(call->type);
    struct parts in = call_parts(call, team, team->rank, true);
    struct parts out = call_parts(call, team, team->rank, false);
    size_t own_in = in.offsets[team->rank], own_out = out.offsets[team->rank];
    size_t common = min_u64(own_in, own_out);
    return (struct extent){in.total * size, out.total * size, (own_out - common) * size,
                           (own_in - common) * size};
}

/* Visits each `peer` whose part exists, and just one if they are all the same. */
#define EACH_PART(call, team, parts, given) \
    for (int peer = 0, done = 0; peer < (team)->size && !done; \
         done = (parts).counts[peer++] && !is_by_rank(call, given)) \
        if ((parts).counts[peer])

static void repeat(char *data, size_t period_bytes, size_t bytes)
{
    for (size_t done = period_bytes; done < bytes; done *= 2)
        memcpy(data + done, data, min_u64(done, bytes - done));
}

/* Random bytes whatever the type, since moving data must keep the bits of a NaN too. */
static void write_message(const struct call *call, uint64_t seed, int giver, int taker,
                          size_t count, void *out)
{
    size_t bytes = count * reference_type_bytes(call->type);
    seed = seed_with(seed_with(seed, giver),
                     is_by_rank(call, true) || call->kind >= SEND ? taker : -1);
    reference_fill(CHORALE_UINT8, CHORALE_SUM, seed, 0, min_u64(bytes, PERIOD), out);
    repeat(out, PERIOD, bytes);
}

static chorale_op reference_op(const struct call *call)
{
    return call->op >= (chorale_op)PREMUL_HOST ? REFERENCE_PREMUL_SUM : call->op;
}

/* The reference ties some choices to the index alone, so the seed also picks where to start. */
static void write_operand_period(const struct call *call, uint64_t seed, int giver, int taker,
                                 size_t count, void *out)
{
    seed = is_by_rank(call, true) ? seed_with(seed, taker) : seed;
    (call->edges ? reference_fill_edges : reference_fill)(call->type, reference_op(call),
                                                          seed_with(seed, giver), seed >> 32,
                                                          min_u64(count, PERIOD), out);
}

static void write_reduced_period(const struct call *call, const struct team *team, uint64_t seed,
                                 const void *input, size_t count, void *out)
{
    static uint64_t periods[MAX_RANKS][PERIOD];
    const void *operands[MAX_RANKS];
    for (int rank = 0; rank < team->size; rank++) {
        operands[rank] = call->chained ? input : periods[rank];
        if (!call->chained)
            write_operand_period(call, seed, rank, team->rank, count, periods[rank]);
    }
    reference_reduce(call->type, reference_op(call), operands, team->node_of, team->size,
                     min_u64(count, PERIOD), out);
}

void call_write_input(const struct call *call, const struct team *team, uint64_t seed, void *input)
{
    size_t size = reference_type_bytes(call->type);
    struct parts parts = call_parts(call, team, team->rank, true);
    EACH_PART (call, team, parts, true) {
        char *part = (char *)input + parts.offsets[peer] * size;
        if (kind_traits[call->kind].reduces) {
            write_operand_period(call, seed, team->rank, peer, parts.counts[peer], part);
            repeat(part, PERIOD * size, parts.counts[peer] * size);
        } else {
            write_message(call, seed, team->rank, peer, parts.counts[peer], part);
        }
    }
}

void call_write_output(const struct call *call, const struct team *team, uint64_t seed,
                       const void *input, void *output)
{
    size_t size = reference_type_bytes(call->type);
    struct parts parts = call_parts(call, team, team->rank, false);
    EACH_PART (call, team, parts, false) {
        char *part = (char *)output + parts.offsets[peer] * size;
        if (kind_traits[call->kind].reduces) {
            write_reduced_period(call, team, seed, input, parts.counts[peer], part);
            repeat(part, PERIOD * size, parts.counts[peer] * size);
        } else {
            write_message(call, seed, peer, team->rank, parts.counts[peer], part);
        }
    }
}

void poison(void *output, size_t bytes)
{
    unsigned char *at = output;
    for (uint64_t word; bytes >= sizeof word; at += sizeof word, bytes -= sizeof word) {
        memcpy(&word, at, sizeof word);
        word = ~word;
        memcpy(at, &word, sizeof word);
    }
    for (; bytes > 0; at++, bytes--)
        *at = ~*at;
}

void call_poison(const struct call *call, const struct team *team, void *output)
{
    size_t size = reference_type_bytes(call->type);
    struct parts parts = call_parts(call, team, team->rank, false);
    EACH_PART (call, team, parts, false)
        poison((char *)output + parts.offsets[peer] * size, parts.counts[peer] * size);
}
