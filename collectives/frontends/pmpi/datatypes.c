#include "collectives/frontends/pmpi/datatypes.h"

#include <limits.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* The groups of the MPI standard's table of operators, as bits. */
enum family {
    SIGNED = 1,
    UNSIGNED = 2,
    REAL = 4,
    COMPLEX = 8,
    LOGICAL = 16,
    BYTE = 32,
    PAIR = 64,
    INTEGER = SIGNED | UNSIGNED
};

struct datatype predefined_datatypes[PREDEFINED_SLOTS];

static uint8_t native_type(enum family family, size_t size)
{
    static const struct {
        int families;
        chorale_type type;
    } natives[] = {{SIGNED, CHORALE_INT8},
                   {SIGNED, CHORALE_INT16},
                   {SIGNED, CHORALE_INT32},
                   {SIGNED, CHORALE_INT64},
                   {UNSIGNED | LOGICAL | BYTE, CHORALE_UINT8},
                   {UNSIGNED | LOGICAL, CHORALE_UINT16},
                   {UNSIGNED | LOGICAL, CHORALE_UINT32},
                   {UNSIGNED | LOGICAL, CHORALE_UINT64},
                   {REAL, CHORALE_FLOAT32},
                   {REAL, CHORALE_FLOAT64},
                   {COMPLEX, CHORALE_COMPLEX64},
                   {COMPLEX, CHORALE_COMPLEX128}};
    for (size_t i = 0; i < LENGTH(natives); i++)
        if (natives[i].families & family && chorale_type_bytes(natives[i].type) == size)
            return natives[i].type;
    return NO_NATIVE_TYPE;
}

static void measure(MPI_Datatype handle, struct datatype *type)
{
    MPI_Count size = 0, lower_bound, extent = 0;
    PMPI_Type_size_x(handle, &size);
    PMPI_Type_get_extent_x(handle, &lower_bound, &extent);
    *type = (struct datatype){handle, (size_t)size, (MPI_Aint)extent, .native = NO_NATIVE_TYPE};
}

/* An MPI that was built without Fortran has null or empty types in place of Fortran's. */
static void add_family(enum family family, const MPI_Datatype *handles, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (handles[i] == MPI_DATATYPE_NULL)
            continue;
        struct datatype *type = datatype_predefined(handles[i]);
        measure(handles[i], type);
        type->is_dense = (MPI_Aint)type->size == type->extent;
        type->family = family;
        type->native = native_type(family, type->size);
    }
}

#define ADD_FAMILY(family, ...) \
    add_family(family, (MPI_Datatype[]){__VA_ARGS__}, LENGTH(((MPI_Datatype[]){__VA_ARGS__})))

static void set_native_pair(MPI_Datatype handle, chorale_type native)
{
    struct datatype *type = datatype_predefined(handle);
    if (type->size && type->extent == (MPI_Aint)chorale_type_bytes(native))
        type->native = native;
}

void datatypes_open(void)
{
    ADD_FAMILY(SIGNED, MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_INT8_T,
               MPI_INT16_T, MPI_INT32_T, MPI_INT64_T, MPI_AINT, MPI_OFFSET, MPI_COUNT, MPI_INTEGER);
    ADD_FAMILY(UNSIGNED, MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
               MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T);
    ADD_FAMILY(CHAR_MIN ? SIGNED : UNSIGNED, MPI_CHAR);
    ADD_FAMILY(REAL, MPI_FLOAT, MPI_DOUBLE, MPI_LONG_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION);
    ADD_FAMILY(COMPLEX, MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_C_LONG_DOUBLE_COMPLEX,
               MPI_CXX_FLOAT_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX,
               MPI_COMPLEX, MPI_DOUBLE_COMPLEX);
    ADD_FAMILY(LOGICAL, MPI_C_BOOL, MPI_CXX_BOOL, MPI_LOGICAL);
    ADD_FAMILY(BYTE, MPI_BYTE);
    ADD_FAMILY(PAIR, MPI_FLOAT_INT, MPI_DOUBLE_INT, MPI_LONG_INT, MPI_2INT, MPI_SHORT_INT,
               MPI_LONG_DOUBLE_INT, MPI_2REAL, MPI_2DOUBLE_PRECISION, MPI_2INTEGER);
#if defined(MPI_INTEGER1) && defined(MPI_INTEGER8) && defined(MPI_REAL8) && defined(MPI_COMPLEX16)
    ADD_FAMILY(SIGNED, MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8);
    ADD_FAMILY(REAL, MPI_REAL4, MPI_REAL8);
    ADD_FAMILY(COMPLEX, MPI_COMPLEX8, MPI_COMPLEX16);
#endif
    set_native_pair(MPI_FLOAT_INT, CHORALE_FLOAT32_INT32);
    set_native_pair(MPI_DOUBLE_INT, CHORALE_FLOAT64_INT32);
    set_native_pair(MPI_LONG_INT, CHORALE_INT64_INT32);
    set_native_pair(MPI_2INT, CHORALE_INT32_INT32);
    set_native_pair(MPI_2INTEGER, CHORALE_INT32_INT32);
}

/* How a type was made, and the number of each kind of argument. */
struct envelope {
    int combiner;
    MPI_Count integers, addresses, large_counts, types;
};

static struct envelope envelope_of(MPI_Datatype handle)
{
    struct envelope found = {MPI_COMBINER_NAMED, .integers = 0};
#if MPI_VERSION >= 4
    PMPI_Type_get_envelope_c(handle, &found.integers, &found.addresses, &found.large_counts,
                             &found.types, &found.combiner);
#else
    int counts[3] = {0};
    PMPI_Type_get_envelope(handle, &counts[0], &counts[1], &counts[2], &found.combiner);
    found = (struct envelope){found.combiner, counts[0], counts[1], 0, counts[2]};
#endif
    return found;
}

/* A size that equals the extent rules out gaps, but not another order. These kinds of type keep the
 * order of the one that they repeat. Any other is packed by MPI, which is never wrong. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool is_dense(const struct datatype *type)
{
    if ((MPI_Aint)type->size != type->extent)
        return false;
    struct envelope made = envelope_of(type->handle);
    if (made.combiner == MPI_COMBINER_NAMED)
        return true;
    if (made.large_counts ||
        (made.combiner != MPI_COMBINER_DUP && made.combiner != MPI_COMBINER_CONTIGUOUS &&
         made.combiner != MPI_COMBINER_VECTOR))
        return false;
    int integers[3] = {1}; /* the count, and a vector's block length and stride */
    struct datatype inner;
    PMPI_Type_get_contents(type->handle, (int)made.integers, 0, 1, integers, &(MPI_Aint){0},
                           &inner.handle);
    datatype_read(inner.handle, &inner);
    int inner_combiner = inner.family ? MPI_COMBINER_NAMED : envelope_of(inner.handle).combiner;
    if (inner_combiner != MPI_COMBINER_NAMED && inner_combiner != MPI_COMBINER_F90_INTEGER &&
        inner_combiner != MPI_COMBINER_F90_REAL && inner_combiner != MPI_COMBINER_F90_COMPLEX)
        PMPI_Type_free(&inner.handle);
    return inner.is_dense && (integers[0] == 1 || integers[1] == integers[2]);
}

// NOLINTNEXTLINE(misc-no-recursion)
bool datatype_read(MPI_Datatype handle, struct datatype *type)
{
    *type = *datatype_predefined(handle);
    if (type->size)
        return true;
    if (handle == MPI_DATATYPE_NULL || !handle) {
        *type = (struct datatype){MPI_DATATYPE_NULL, .is_dense = true, .native = NO_NATIVE_TYPE};
        return false;
    }
    measure(handle, type);
    type->is_dense = !type->size || is_dense(type);
    return true;
}

enum combiner datatype_find_combiner(const struct datatype *type, MPI_Op op, chorale_op *native)
{
    /* Bitwise operators on logical types keep whatever the compiler has for true. */
    static const struct {
        MPI_Op op;
        int families;
        chorale_op native;
    } ops[] = {{MPI_SUM, INTEGER | REAL | COMPLEX, CHORALE_SUM},
               {MPI_MAX, INTEGER | REAL, CHORALE_MAX},
               {MPI_MIN, INTEGER | REAL, CHORALE_MIN},
               {MPI_PROD, INTEGER | REAL | COMPLEX, CHORALE_PROD},
               {MPI_MAXLOC, PAIR, CHORALE_MAXLOC},
               {MPI_MINLOC, PAIR, CHORALE_MINLOC},
               {MPI_LAND, INTEGER, CHORALE_LAND},
               {MPI_LOR, INTEGER, CHORALE_LOR},
               {MPI_LXOR, INTEGER, CHORALE_LXOR},
               {MPI_LAND, LOGICAL, CHORALE_BAND},
               {MPI_LOR, LOGICAL, CHORALE_BOR},
               {MPI_LXOR, LOGICAL, CHORALE_BXOR},
               {MPI_BAND, INTEGER | BYTE, CHORALE_BAND},
               {MPI_BOR, INTEGER | BYTE, CHORALE_BOR},
               {MPI_BXOR, INTEGER | BYTE, CHORALE_BXOR},
               {MPI_REPLACE, 0, CHORALE_OP_NONE},
               {MPI_NO_OP, 0, CHORALE_OP_NONE},
               {MPI_OP_NULL, 0, CHORALE_OP_NONE}};
    bool is_predefined = !op;
    for (size_t i = 0; i < LENGTH(ops); i++) {
        is_predefined |= ops[i].op == op;
        if (ops[i].op == op && ops[i].families & type->family) {
            *native = ops[i].native;
            return type->native == NO_NATIVE_TYPE ? BY_MPI : BY_CHORALE;
        }
    }
    return is_predefined || type->handle == MPI_DATATYPE_NULL ? BY_NOBODY : BY_PROGRAM;
}
