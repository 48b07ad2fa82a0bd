#include "perf/sweep/types.h"

#include <stdint.h>
#include <string.h>

const struct type types[TYPE_COUNT] = {
    [CHORALE_INT8] = {"int8", true, 0},          [CHORALE_UINT8] = {"uint8", false, 0},
    [CHORALE_INT32] = {"int32", true, 0},        [CHORALE_UINT32] = {"uint32", false, 0},
    [CHORALE_INT64] = {"int64", true, 0},        [CHORALE_UINT64] = {"uint64", false, 0},
    [CHORALE_FLOAT16] = {"half", true, 10},      [CHORALE_FLOAT32] = {"float", true, 23},
    [CHORALE_FLOAT64] = {"double", true, 52},    [CHORALE_BFLOAT16] = {"bfloat16", true, 7},
    [CHORALE_FLOAT8_E4M3] = {"f8e4m3", true, 3}, [CHORALE_FLOAT8_E5M2] = {"f8e5m2", true, 2},
};

const char *const op_names[OP_COUNT] = {
    [CHORALE_SUM] = "sum", [CHORALE_PROD] = "prod", [CHORALE_MAX] = "max",
    [CHORALE_MIN] = "min", [CHORALE_AVG] = "avg",   [CHORALE_BAND] = "band",
    [CHORALE_BOR] = "bor", [CHORALE_BXOR] = "bxor", [OP_MULSUM] = "mulsum",
};

/* Moves the fields of a double into a narrower format, in which nothing needs rounding. */
static uint64_t float_bits(double value, int width, int mantissa_bits)
{
    if (value == 0)
        return 0;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint64_t bias = (UINT64_C(1) << (width - mantissa_bits - 2)) - 1;
    uint64_t magnitude = (bits & INT64_MAX) - ((1023 - bias) << 52);
    return bits >> 63 << (width - 1) | magnitude >> (52 - mantissa_bits);
}

void type_store(chorale_type type, double value, void *element)
{
    size_t bytes = chorale_type_bytes(type);
    int mantissa_bits = types[type].mantissa_bits;
    uint64_t bits =
        mantissa_bits ? float_bits(value, 8 * (int)bytes, mantissa_bits) : (uint64_t)(int64_t)value;
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low bytes come first");
    memcpy(element, &bits, bytes);
}
