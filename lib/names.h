/* Names and properties of the public enums' values. */
#ifndef LIB_NAMES_H
#define LIB_NAMES_H

#include <chorale.h>
#include <stdbool.h>

#define TYPE_COUNT (CHORALE_FLOAT8_E5M2 + 1)

/* Inside the library, this stands for any operator that chorale_op_create_premul_sum() has made. */
#define OP_PREMUL_SUM ((chorale_op)(CHORALE_BXOR + 1))

/* As chorale_op_name(), but also names OP_PREMUL_SUM. */
const char *op_name(chorale_op op);

static inline bool op_is_bitwise(chorale_op op)
{
    return op >= CHORALE_BAND && op <= CHORALE_BXOR;
}

static inline bool type_is_integer(chorale_type type)
{
    return type <= CHORALE_UINT64;
}

/* The narrow types are fp8, fp16 and bf16. They accumulate in fp32. */
bool type_is_narrow(chorale_type type);

#endif
