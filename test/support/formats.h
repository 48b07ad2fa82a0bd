/* The reference's own description of the element types. An element is passed as its bits, in the
 * low end of a uint64_t. */
#ifndef TEST_SUPPORT_FORMATS_H
#define TEST_SUPPORT_FORMATS_H

#include <chorale.h>
#include <stdbool.h>
#include <stdint.h>

enum kind { SIGNED, UNSIGNED, REAL };

static const struct format {
    enum kind kind;
    int bytes;
    int mantissa_bits;
    int min_exponent; /* of a normal number */
    uint64_t largest; /* the bits of the largest finite value */
    bool has_infinity;
} formats[] = {
    [CHORALE_INT8] = {.kind = SIGNED, .bytes = 1},
    [CHORALE_UINT8] = {.kind = UNSIGNED, .bytes = 1},
    [CHORALE_INT32] = {.kind = SIGNED, .bytes = 4},
    [CHORALE_UINT32] = {.kind = UNSIGNED, .bytes = 4},
    [CHORALE_INT64] = {.kind = SIGNED, .bytes = 8},
    [CHORALE_UINT64] = {.kind = UNSIGNED, .bytes = 8},
    [CHORALE_FLOAT16] = {REAL, 2, 10, -14, 0x7bff, true},
    [CHORALE_FLOAT32] = {REAL, 4, 23, -126, 0x7f7fffff, true},
    [CHORALE_FLOAT64] = {REAL, 8, 52, -1022, 0x7fefffffffffffff, true},
    [CHORALE_BFLOAT16] = {REAL, 2, 7, -126, 0x7f7f, true},
    [CHORALE_FLOAT8_E4M3] = {REAL, 1, 3, -6, 0x7e, false},
    [CHORALE_FLOAT8_E5M2] = {REAL, 1, 2, -14, 0x7b, true},
};

static inline uint64_t sign_bit(const struct format *format)
{
    return UINT64_C(1) << (8 * format->bytes - 1);
}

static inline uint64_t hidden_bit(const struct format *format)
{
    return UINT64_C(1) << format->mantissa_bits;
}

static inline uint64_t wrap(const struct format *format, uint64_t bits)
{
    return bits & (2 * sign_bit(format) - 1);
}

static inline uint64_t load(const struct format *format, const void *buffer, size_t index)
{
    switch (format->bytes) {
    case 1:
        return ((const uint8_t *)buffer)[index];
    case 2:
        return ((const uint16_t *)buffer)[index];
    case 4:
        return ((const uint32_t *)buffer)[index];
    default:
        return ((const uint64_t *)buffer)[index];
    }
}

static inline void store(const struct format *format, uint64_t bits, size_t index, void *buffer)
{
    switch (format->bytes) {
    case 1:
        ((uint8_t *)buffer)[index] = (uint8_t)bits;
        break;
    case 2:
        ((uint16_t *)buffer)[index] = (uint16_t)bits;
        break;
    case 4:
        ((uint32_t *)buffer)[index] = (uint32_t)bits;
        break;
    default:
        ((uint64_t *)buffer)[index] = bits;
    }
}

#endif
