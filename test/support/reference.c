#include "test/support/reference.h"

#include <math.h>

#include "test/support/formats.h"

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

size_t reference_type_alignment(chorale_type type)
{
    return number_format(&formats[type])->bytes;
}

double reference_decode(chorale_type type, uint64_t bits)
{
    return decode(&formats[type], bits);
}

uint64_t reference_encode(chorale_type type, double value)
{
    return encode(&formats[type], value);
}

static bool is_same_number(const struct format *format, uint64_t a, uint64_t b)
{
    const struct format *number = number_format(format);
    return a == b || (format->kind != PAIR && number->kind == REAL && isnan(decode(number, a)) &&
                      isnan(decode(number, b)));
}

size_t reference_differences(chorale_type type, const void *got, const void *want, size_t count,
                             size_t *first)
{
    const struct format *format = &formats[type];
    size_t differences = 0;
    for (size_t i = 0; i < count; i++) {
        struct element a = load_element(format, got, i), b = load_element(format, want, i);
        if (format->kind == PAIR)
            b.numbers[1] = a.numbers[1] >> 32 << 32 | (uint32_t)b.numbers[1];
        bool is_same = is_same_number(format, a.numbers[0], b.numbers[0]) &&
                       is_same_number(format, a.numbers[1], b.numbers[1]);
        if (!is_same && differences++ == 0 && first)
            *first = i;
    }
    return differences;
}

/* ---- Reducing one element ---- */

static bool is_sum(chorale_op op)
{
    return op == CHORALE_SUM || op == CHORALE_AVG || op == REFERENCE_PREMUL_SUM;
}

bool reference_takes(chorale_type type, chorale_op op)
{
    enum kind kind = formats[type].kind;
    bool locates = op == CHORALE_MINLOC || op == CHORALE_MAXLOC;
    if (op > REFERENCE_PREMUL_SUM)
        return true;
    if (kind == PAIR || locates)
        return kind == PAIR && locates;
    if (kind == COMPLEX)
        return op == CHORALE_SUM || op == CHORALE_AVG || op == CHORALE_PROD;
    return kind != REAL || op < CHORALE_BAND || op == REFERENCE_PREMUL_SUM;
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

/* Reduces the first numbers of the elements, or the second. */
static uint64_t reduce_reals(const struct format *format, chorale_op op, uint32_t divisor,
                             struct operands in, size_t number)
{
    double result = 0;
    for (int k = 0; k < in.count; k++) {
        double term = decode(format, in.items[k].numbers[number]);
        if (in.scales)
            term = to_accumulator(format, term * decode(format, in.scales[k]));
        result = k ? to_accumulator(format, combine_reals(op, result, term)) : term;
    }
    if (divisor)
        result = to_accumulator(format, result / to_accumulator(format, divisor));
    return encode(format, result);
}

/* Flipping the sign bit puts signed values in unsigned order. */
static bool is_less(const struct format *format, uint64_t a, uint64_t b)
{
    uint64_t sign = format->kind == SIGNED ? sign_bit(format) : 0;
    return format->kind == REAL ? decode(format, a) < decode(format, b) : (a ^ sign) < (b ^ sign);
}

static uint64_t combine_integers(const struct format *format, chorale_op op, uint64_t a, uint64_t b)
{
    switch (op) {
    case CHORALE_PROD:
        return wrap(format, a * b);
    case CHORALE_MAX:
        return is_less(format, a, b) ? b : a;
    case CHORALE_MIN:
        return is_less(format, b, a) ? b : a;
    case CHORALE_BAND:
        return a & b;
    case CHORALE_BOR:
        return a | b;
    case CHORALE_BXOR:
        return a ^ b;
    case CHORALE_LAND:
        return (a != 0) + (b != 0) == 2;
    case CHORALE_LOR:
        return (a != 0) + (b != 0) >= 1;
    case CHORALE_LXOR:
        return (a != 0) + (b != 0) == 1;
    default:
        return wrap(format, a + b);
    }
}

static uint64_t reduce_integers(const struct format *format, chorale_op op, uint32_t divisor,
                                struct operands in)
{
    uint64_t result = 0;
    for (int k = 0; k < in.count; k++) {
        uint64_t term = wrap(format, in.items[k].numbers[0] * (in.scales ? in.scales[k] : 1));
        result = k ? combine_integers(format, op, result, term) : term;
    }
    if (!divisor)
        return result;
    bool is_negative = format->kind == SIGNED && result & sign_bit(format);
    return is_negative ? wrap(format, -(wrap(format, -result) / divisor)) : result / divisor;
}

static struct element multiply(const struct format *half, struct element x, struct element y)
{
    double a = decode(half, x.numbers[0]), b = decode(half, x.numbers[1]);
    double c = decode(half, y.numbers[0]), d = decode(half, y.numbers[1]);
    double real = to_accumulator(half, a * c) - to_accumulator(half, b * d);
    double imaginary = to_accumulator(half, a * d) + to_accumulator(half, b * c);
    return (struct element){{encode(half, real), encode(half, imaginary)}};
}

static struct element locate(const struct format *half, chorale_op op, struct element earlier,
                             struct element later)
{
    uint64_t a = earlier.numbers[0], b = later.numbers[0];
    if (half->kind == REAL && !isnan(decode(half, a)) != !isnan(decode(half, b)))
        return isnan(decode(half, a)) ? later : earlier;
    if (is_less(half, a, b) || is_less(half, b, a))
        return is_less(half, a, b) == (op == CHORALE_MINLOC) ? earlier : later;
    return (int32_t)later.numbers[1] < (int32_t)earlier.numbers[1] ? later : earlier;
}

void reference_function(chorale_op op, const void *in, void *inout, size_t bytes)
{
    const uint8_t *earlier = in;
    uint8_t *later = inout;
    for (size_t i = 0; i < bytes; i++) {
        uint8_t first = op == REFERENCE_COMMUTATIVE ? earlier[i] + later[i] : earlier[i];
        later[i] =
            (uint8_t)((first << 3 | first >> 5) + (op == REFERENCE_COMMUTATIVE ? 0 : later[i]));
    }
}

/* Bytes that the type does not use stay 0. */
static struct element apply_function(chorale_op op, struct element earlier, struct element later)
{
    reference_function(op, &earlier, &later, sizeof later);
    return later;
}

struct element reference_reduce_element(const struct format *format, chorale_op op,
                                        uint32_t divisor, struct operands in)
{
    const struct format *number = number_format(format);
    const bool is_function = op > REFERENCE_PREMUL_SUM;
    struct element result = in.items[0];
    in.scales = op == REFERENCE_PREMUL_SUM ? in.scales : NULL;
    if (is_function || format->kind == PAIR || (format->kind == COMPLEX && op == CHORALE_PROD)) {
        for (int k = 1; k < in.count; k++)
            result = is_function            ? apply_function(op, result, in.items[k])
                     : format->kind == PAIR ? locate(number, op, result, in.items[k])
                                            : multiply(number, result, in.items[k]);
    } else if (number->kind == REAL) {
        for (size_t i = 0; i < number_count(format); i++)
            result.numbers[i] = reduce_reals(number, op, divisor, in, i);
    } else {
        result.numbers[0] = reduce_integers(format, op, divisor, in);
    }
    return result;
}
