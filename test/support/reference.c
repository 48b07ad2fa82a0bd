#include "test/support/reference.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "test/support/formats.h"

enum { FAN_IN = 8 };

/* ---- Between bits and values ---- */

static double decode(const struct format *format, uint64_t bits)
{
    double sign = bits & sign_bit(format) ? -1 : 1;
    uint64_t magnitude = bits & ~sign_bit(format);
    if (magnitude > format->largest)
        return format->has_infinity && magnitude == format->largest + 1 ? sign * INFINITY : NAN;

    int field = (int)(magnitude >> format->mantissa_bits);
    uint64_t steps = (magnitude & (hidden_bit(format) - 1)) + (field ? hidden_bit(format) : 0);
    int exponent = format->min_exponent + (field ? field - 1 : 0);
    return sign * ldexp((double)steps, exponent - format->mantissa_bits);
}

static uint64_t encode(const struct format *format, double value)
{
    if (isnan(value))
        return sign_bit(format) - 1;
    uint64_t sign = signbit(value) ? sign_bit(format) : 0;
    uint64_t overflow = format->bytes == 1 ? format->largest : format->largest + 1;
    if (isinf(value))
        return sign | overflow;

    int exponent = format->min_exponent;
    if (value != 0 && ilogb(value) > exponent)
        exponent = ilogb(value);
    double steps = rint(ldexp(fabs(value), format->mantissa_bits - exponent));
    uint64_t magnitude = (exponent - format->min_exponent) * hidden_bit(format) + (uint64_t)steps;
    return sign | (magnitude > format->largest ? overflow : magnitude);
}

size_t reference_type_bytes(chorale_type type)
{
    return formats[type].bytes;
}

double reference_decode(chorale_type type, uint64_t bits)
{
    return decode(&formats[type], bits);
}

uint64_t reference_encode(chorale_type type, double value)
{
    return encode(&formats[type], value);
}

size_t reference_differences(chorale_type type, const void *got, const void *want, size_t count,
                             size_t *first)
{
    const struct format *format = &formats[type];
    size_t differences = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t a = load(format, got, i), b = load(format, want, i);
        if (a == b)
            continue;
        if (format->kind == REAL && isnan(decode(format, a)) && isnan(decode(format, b)))
            continue;
        if (differences++ == 0 && first)
            *first = i;
    }
    return differences;
}

/* ---- Reducing one element ---- */

static bool is_sum(chorale_op op)
{
    return op == CHORALE_SUM || op == CHORALE_AVG || op == REFERENCE_PREMUL_SUM;
}

static double combine_reals(chorale_op op, double a, double b)
{
    if (is_sum(op))
        return a + b;
    if (op == CHORALE_PROD)
        return a * b;
    if (isnan(a) || isnan(b))
        return isnan(a) ? b : a;
    bool a_is_lower = a == b ? signbit(a) != 0 : a < b;
    return a_is_lower == (op == CHORALE_MIN) ? a : b;
}

/* An fp64 operation on fp32 operands, rounded to fp32, equals the fp32 operation: fp64 has over
 * twice the precision, so rounding twice does no harm. */
static double to_accumulator(const struct format *format, double value)
{
    return format->bytes == 8 ? value : (float)value;
}

/* `scales` is NULL unless they apply. */
static uint64_t reduce_reals(const struct format *format, chorale_op op, uint32_t divisor,
                             const uint64_t *items, const uint64_t *scales, int count)
{
    double result = 0;
    for (int k = 0; k < count; k++) {
        double term = decode(format, items[k]);
        if (scales)
            term = to_accumulator(format, term * decode(format, scales[k]));
        result = k ? to_accumulator(format, combine_reals(op, result, term)) : term;
    }
    if (divisor)
        result = to_accumulator(format, result / to_accumulator(format, divisor));
    return encode(format, result);
}

static uint64_t reduce_integers(const struct format *format, chorale_op op, uint32_t divisor,
                                const uint64_t *items, const uint64_t *scales, int count)
{
    /* Flipping the sign bit puts signed values in unsigned order. */
    uint64_t sign = format->kind == SIGNED ? sign_bit(format) : 0;
    uint64_t result = wrap(format, items[0] * (scales ? scales[0] : 1));
    for (int k = 1; k < count; k++) {
        if (is_sum(op))
            result = wrap(format, result + items[k] * (scales ? scales[k] : 1));
        else if (op == CHORALE_BAND)
            result &= items[k];
        else if (op == CHORALE_BOR)
            result |= items[k];
        else if (op == CHORALE_BXOR)
            result ^= items[k];
        else if (op == CHORALE_PROD)
            result = wrap(format, result * items[k]);
        else if (((items[k] ^ sign) < (result ^ sign)) == (op == CHORALE_MIN))
            result = items[k];
    }
    if (!divisor)
        return result;
    return result & sign ? wrap(format, -(wrap(format, -result) / divisor)) : result / divisor;
}

static uint64_t reduce_element(const struct format *format, chorale_op op, uint32_t divisor,
                               const uint64_t *items, const uint64_t *scales, int count)
{
    scales = op == REFERENCE_PREMUL_SUM ? scales : NULL;
    return (format->kind == REAL ? reduce_reals : reduce_integers)(format, op, divisor, items,
                                                                   scales, count);
}

static void *allocate(size_t count, size_t bytes)
{
    void *memory = calloc(count, bytes);
    if (!memory)
        abort();
    return memory;
}

void reference_reduce_level(chorale_type type, chorale_op op, uint32_t divisor,
                            const void *const *inputs, int input_count, size_t count, void *out)
{
    const struct format *format = &formats[type];
    uint64_t *items = allocate(2 * (size_t)input_count, sizeof *items),
             *scales = items + input_count;
    for (int k = 0; k < input_count; k++)
        scales[k] = reference_scale(type, k);
    for (size_t i = 0; i < count; i++) {
        for (int k = 0; k < input_count; k++)
            items[k] = load(format, inputs[k], i);
        store(format, reduce_element(format, op, divisor, items, scales, input_count), i, out);
    }
    free(items);
}

/* ---- The hierarchy ---- */

struct nodes {
    int count;
    int *ranks; /* node by node */
    int *start; /* node n has ranks[start[n]] up to, but not including, ranks[start[n + 1]] */
};

static struct nodes nodes_find(const int *node_of, int ranks)
{
    struct nodes nodes = {0, allocate(ranks, sizeof(int)), allocate(ranks + 1, sizeof(int))};
    bool *placed = allocate(ranks, sizeof *placed);
    int next = 0;
    for (int lowest = 0; lowest < ranks; lowest++) {
        if (placed[lowest])
            continue;
        for (int rank = lowest; rank < ranks; rank++) {
            if (!node_of || node_of[rank] == node_of[lowest]) {
                placed[rank] = true;
                nodes.ranks[next++] = rank;
            }
        }
        nodes.start[++nodes.count] = next;
    }
    free(placed);
    return nodes;
}

/* `items` holds one element of each rank, node by node. Each level overwrites it. */
static uint64_t reduce_levels(const struct format *format, chorale_op op, const struct nodes *nodes,
                              int ranks, const uint64_t *scales, uint64_t *items)
{
    bool divides_first = format->kind == REAL && format->bytes < 4;
    bool by_node = nodes->count == 1 || nodes->count < ranks;
    int n = ranks;
    for (bool first = true; first || n > 1; first = by_node = false) {
        int groups = by_node ? nodes->count : (n + FAN_IN - 1) / FAN_IN;
        bool divides = op == CHORALE_AVG && (divides_first ? first : groups == 1);
        for (int g = 0; g < groups; g++) {
            int begin = by_node ? nodes->start[g] : (int)((int64_t)g * n / groups);
            int end = by_node ? nodes->start[g + 1] : (int)((int64_t)(g + 1) * n / groups);
            items[g] = reduce_element(format, op, divides ? ranks : 0, items + begin,
                                      first ? scales + begin : NULL, end - begin);
        }
        n = groups;
    }
    return items[0];
}

void reference_reduce(chorale_type type, chorale_op op, const void *const *inputs,
                      const int *node_of, int ranks, size_t count, void *out)
{
    const struct format *format = &formats[type];
    struct nodes nodes = nodes_find(node_of, ranks);
    uint64_t *items = allocate(2 * (size_t)ranks, sizeof *items), *scales = items + ranks;
    for (int k = 0; k < ranks; k++)
        scales[k] = reference_scale(type, nodes.ranks[k]);
    for (size_t i = 0; i < count; i++) {
        for (int k = 0; k < ranks; k++)
            items[k] = load(format, inputs[nodes.ranks[k]], i);
        store(format, reduce_levels(format, op, &nodes, ranks, scales, items), i, out);
    }
    free(items);
    free(nodes.start);
    free(nodes.ranks);
}
