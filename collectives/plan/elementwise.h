/* The reductions that have no vector kernels, as C11 and as CUDA device code: the logical
 * operators, MINLOC and MAXLOC, and complex products. */
#ifndef COLLECTIVES_PLAN_ELEMENTWISE_H
#define COLLECTIVES_PLAN_ELEMENTWISE_H

#include <chorale.h>

#include "collectives/plan/arith.h"

/* Runs the statements on each element `a` of `earlier` and `b` of `later`, and stores `b`. */
#define EACH_ELEMENT(element, ...) \
    for (size_t at = 0; at < bytes; at += sizeof(element)) { \
        element a, b; \
        memcpy(&a, earlier + at, sizeof a); \
        memcpy(&b, later + at, sizeof b); \
        __VA_ARGS__; \
        memcpy(out + at, &b, sizeof b); \
    } \
    break

#define LOGICAL(integer) \
    EACH_ELEMENT(integer, b = op == CHORALE_LAND ? a && b : op == CHORALE_LOR ? a || b : !a != !b)

#define MULTIPLY(complex) \
    EACH_ELEMENT(complex, \
                 complex product = {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; \
                 b = product)

/* A number beats a NaN, which is the one value that differs from itself. */
#define BEATS(x, y) ((op == CHORALE_MINLOC ? (x) < (y) : (x) > (y)) || (IS_NAN(y) && !IS_NAN(x)))
#define IS_NAN(x) ((x) != (x))
#define SELECT(pair) \
    EACH_ELEMENT(pair, if (BEATS(a.value, b.value) || \
                           (!BEATS(b.value, a.value) && a.index <= b.index)) b = a)

/* clang-format off */
typedef struct { float re, im; } complex64;
typedef struct { double re, im; } complex128;
typedef struct { float value; int32_t index; } float32_pair;
typedef struct { double value; int32_t index, padding; } float64_pair;
typedef struct { int32_t value, index; } int32_pair;
typedef struct { int64_t value; int32_t index, padding; } int64_pair;
/* clang-format on */

/* On whole elements at any address. `out` may be either operand. */
// NOLINTBEGIN(misc-redundant-expression)
ARITH_INLINE void elementwise_combine(uint32_t type, uint32_t op, const char *earlier,
                                      const char *later, char *out, size_t bytes)
{
    switch (type) {
    case CHORALE_INT8:
    case CHORALE_UINT8:
        LOGICAL(uint8_t);
    case CHORALE_INT16:
    case CHORALE_UINT16:
        LOGICAL(uint16_t);
    case CHORALE_INT32:
    case CHORALE_UINT32:
        LOGICAL(uint32_t);
    case CHORALE_COMPLEX64:
        MULTIPLY(complex64);
    case CHORALE_COMPLEX128:
        MULTIPLY(complex128);
    case CHORALE_FLOAT32_INT32:
        SELECT(float32_pair);
    case CHORALE_FLOAT64_INT32:
        SELECT(float64_pair);
    case CHORALE_INT32_INT32:
        SELECT(int32_pair);
    case CHORALE_INT64_INT32:
        SELECT(int64_pair);
    default:
        LOGICAL(uint64_t);
    }
}
// NOLINTEND(misc-redundant-expression)

#undef EACH_ELEMENT
#undef LOGICAL
#undef MULTIPLY
#undef BEATS
#undef IS_NAN
#undef SELECT

#endif
