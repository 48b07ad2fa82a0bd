/* Names and properties of the public enums' values. */
#ifndef LIB_NAMES_H
#define LIB_NAMES_H

#include <chorale.h>
#include <stdbool.h>

#define TYPE_COUNT (CHORALE_INT64_INT32 + 1)

/* Inside the library, these stand for the operators that a program has created. */
#define OP_PREMUL_SUM ((chorale_op)(CHORALE_MAXLOC + 1))
#define OP_COMMUTATIVE ((chorale_op)(CHORALE_MAXLOC + 2))
#define OP_NON_COMMUTATIVE ((chorale_op)(CHORALE_MAXLOC + 3))

/* As chorale_op_name(), but also names those. */
const char *op_name(chorale_op op);

static inline bool op_is_bitwise(chorale_op op)
{
    return op >= CHORALE_BAND && op <= CHORALE_BXOR;
}

static inline bool op_is_function(chorale_op op)
{
    return op >= OP_COMMUTATIVE;
}

static inline bool type_is_integer(chorale_type type)
{
    return type <= CHORALE_UINT64 || type == CHORALE_INT16 || type == CHORALE_UINT16;
}

static inline bool type_is_complex(chorale_type type)
{
    return type == CHORALE_COMPLEX64 || type == CHORALE_COMPLEX128;
}

static inline bool type_is_pair(chorale_type type)
{
    return type >= CHORALE_FLOAT32_INT32;
}

/* Two types of pair end in padding, which a CPU rank leaves as it is in the result of MINLOC or
 * MAXLOC. As with MPI, a program may keep something else there. */
#define PADDED_PAIR_BYTES 16
#define UNPADDED_PAIR_BYTES 12

static inline bool reduction_has_padding(chorale_type type, chorale_op op)
{
    return (op == CHORALE_MINLOC || op == CHORALE_MAXLOC) &&
           (type == CHORALE_FLOAT64_INT32 || type == CHORALE_INT64_INT32);
}

/* The type of a complex number's parts, which are summed apart. Any other type is its own. */
static inline chorale_type type_of_parts(chorale_type type)
{
    return type == CHORALE_COMPLEX64    ? CHORALE_FLOAT32
           : type == CHORALE_COMPLEX128 ? CHORALE_FLOAT64
                                        : type;
}

/* Whether a built-in reduction is one of those in collectives/plan/elementwise.h. */
static inline bool reduction_is_elementwise(chorale_type type, chorale_op op)
{
    return (op >= CHORALE_LAND && op <= CHORALE_MAXLOC) ||
           (op == CHORALE_PROD && type_is_complex(type));
}

/* The narrow types are fp8, fp16 and bf16. They accumulate in fp32. */
bool type_is_narrow(chorale_type type);

size_t type_alignment(chorale_type type);

#endif
