/* Types and operators, under the names that nccl-tests gives them. */
#ifndef PERF_SWEEP_TYPES_H
#define PERF_SWEEP_TYPES_H

#include <chorale.h>
#include <stdbool.h>

#define TYPE_COUNT (CHORALE_FLOAT8_E5M2 + 1)

/* After Chorale's own operators comes a pre-multiplied sum. */
enum { OP_MULSUM = CHORALE_BXOR + 1, OP_COUNT };

struct type {
    const char *name;
    bool is_signed;
    int mantissa_bits; /* 0 for integers */
};

extern const struct type types[TYPE_COUNT];
extern const char *const op_names[OP_COUNT];

static inline bool op_is_bitwise(int op)
{
    return op >= CHORALE_BAND && op <= CHORALE_BXOR;
}

static inline bool op_suits(int op, chorale_type type)
{
    return !op_is_bitwise(op) || !types[type].mantissa_bits;
}

/* Stores one element. Integers truncate; other types must hold `value` as 0 or a normal number. */
void type_store(chorale_type type, double value, void *element);

#endif
