/* The pseudo-random inputs and scales that reference.h declares. */
#include "test/support/formats.h"
#include "test/support/reference.h"

static uint64_t scramble(uint64_t x)
{
    for (int round = 0; round < 3; round++) {
        x = (x + 1) * UINT64_C(0x9e3779b97f4a7c15);
        x ^= x >> 32;
    }
    return x;
}

/* The random numbers behind one element. `shared` is the same for every seed, and selects the cases
 * that need all ranks to agree. */
struct draw {
    uint64_t shared, choice, bits;
};

static struct draw draw_for(uint64_t seed, size_t index)
{
    uint64_t shared = scramble(index);
    uint64_t choice = scramble(shared + scramble(seed));
    return (struct draw){shared, choice, scramble(choice)};
}

/* A random sign and mantissa, with this exponent. */
static uint64_t with_exponent(const struct format *format, uint64_t bits, int exponent)
{
    return (bits & (sign_bit(format) | (hidden_bit(format) - 1))) |
           (exponent - format->min_exponent + 1) * hidden_bit(format);
}

/* A true value has one bit set, which may be any. Most values must be neutral for AND and OR. */
static uint64_t truth_value(const struct format *format, chorale_op op, struct draw draw)
{
    bool is_rare = draw.choice % (op == CHORALE_LXOR ? 2 : 6) == 0;
    return is_rare == (op == CHORALE_LAND)
               ? 0
               : sign_bit(format) >> draw.bits % (8 * (size_t)format->bytes);
}

static uint64_t ordinary_number(const struct format *format, chorale_op op, struct draw draw)
{
    if (op >= CHORALE_LAND && op <= CHORALE_LXOR)
        return truth_value(format, op, draw);
    /* Even factors would soon make an integer product zero. */
    if (format->kind != REAL && op != CHORALE_BAND && op != CHORALE_BOR)
        return draw.bits | (op == CHORALE_PROD);
    if (format->kind != REAL) { /* likewise, most bits must be neutral for AND and OR */
        uint64_t sparse = draw.bits & draw.choice & scramble(draw.bits);
        return op == CHORALE_BOR ? sparse : ~sparse;
    }
    if (op == CHORALE_PROD)
        return with_exponent(format, draw.bits, -(int)(draw.choice % 2));
    if (draw.shared % 4)
        return with_exponent(format, draw.bits, (int)(draw.choice % 7) - 3);

    /* Narrowing hides the order of an fp32 sum, unless large terms absorb small ones and then
     * cancel. So here each rank draws either the same large magnitude or a small one. */
    int span = -format->min_exponent < 14 ? -format->min_exponent : 14;
    if (draw.choice % 2)
        return with_exponent(format, draw.bits, 1 - span);
    return with_exponent(format, draw.bits & sign_bit(format), span - 3);
}

static uint64_t edge_number(const struct format *format, chorale_op op, struct draw draw)
{
    uint64_t top = sign_bit(format), sign = draw.bits & top;
    uint64_t pick = draw.choice >> 32;
    if (format->kind != REAL) {
        const uint64_t edges[] = {0, 1, UINT64_MAX, top, top - 1, top + 1};
        return draw.shared % 2 ? edges[pick % (sizeof edges / sizeof *edges)]
                               : ordinary_number(format, op, draw);
    }
    /* Past the largest value come infinity and a signalling NaN, if the format has them. */
    uint64_t beyond = format->largest + 1, normal = hidden_bit(format);
    const uint64_t edges[] = {
        0, 1, normal - 1, normal, format->largest, beyond, beyond + format->has_infinity, top - 1,
    };
    uint64_t edge = sign | edges[pick % (sizeof edges / sizeof *edges)];

    /* Among many ranks nearly every result would be a NaN, so some indices are all zero or tiny. */
    switch ((draw.shared >> 32) % 8) {
    case 0:
        return sign;
    case 1:
        return sign | draw.bits % (2 * normal);
    case 2:
        return wrap(format, draw.bits);
    case 3:
    case 4:
        return edge;
    default:
        return (pick >> 16) % 8 ? ordinary_number(format, op, draw) : edge;
    }
}

uint64_t reference_scale(chorale_type type, int input)
{
    const struct format *format = number_format(&formats[type]);
    return wrap(format, ordinary_number(format, CHORALE_PROD, draw_for(type, input)));
}

typedef uint64_t number_source(const struct format *format, chorale_op op, struct draw draw);

/* The ranks choose among a few values and indices, so that both are often tied. Padding is random.
 */
static struct element pair(const struct format *half, chorale_op op, number_source *source,
                           struct draw draw)
{
    static const int32_t indices[] = {INT32_MIN, -1, 0, 7, INT32_MAX};
    struct draw common = {draw.shared, scramble(draw.shared + draw.choice % 3), 0};
    common.bits = scramble(common.choice);
    uint32_t index = (uint32_t)indices[(draw.choice >> 32) % (sizeof indices / sizeof *indices)];
    return (struct element){{source(half, op, common), draw.bits << 32 | index}};
}

static void fill(const struct format *format, chorale_op op, number_source *source, uint64_t seed,
                 size_t first, size_t count, void *out)
{
    const struct format *number = number_format(format);
    for (size_t i = 0; i < count; i++) {
        struct draw draw = draw_for(seed, first + i);
        struct element element = format->kind == PAIR
                                     ? pair(number, op, source, draw)
                                     : (struct element){{source(number, op, draw)}};
        if (format->kind == COMPLEX)
            element.numbers[1] = source(number, op, draw_for(seed, ~(first + i)));
        store_element(format, element, i, out);
    }
}

void reference_fill(chorale_type type, chorale_op op, uint64_t seed, size_t first, size_t count,
                    void *out)
{
    fill(&formats[type], op, ordinary_number, seed, first, count, out);
}

void reference_fill_edges(chorale_type type, chorale_op op, uint64_t seed, size_t first,
                          size_t count, void *out)
{
    fill(&formats[type], op, edge_number, seed, first, count, out);
}
