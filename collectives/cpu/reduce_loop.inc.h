/* The reduction loop, and a table of its instances for every type and operator. See
 * reduce_vector.h. */
#include "collectives/cpu/reduce_combine.inc.h"
#include "collectives/cpu/reduce_convert.inc.h"
#include "collectives/cpu/reduce_kernels.h"

#include <string.h>

/* Enough independent chains to hide an addition's latency, and few enough for 16 registers. */
enum { ACCUMULATORS = 4 };

/* Arrays of vectors stay in registers only if every loop over them is unrolled. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 4")
#endif

VECTOR_INLINE vec vec_load(const char *from, size_t bytes)
{
    if (bytes < VECTOR_BYTES)
        return vec_load_partial(from, bytes);
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

VECTOR_INLINE void vec_store(vec value, size_t bytes, char *to)
{
    if (bytes < VECTOR_BYTES)
        vec_store_partial(value, bytes, to);
    else
        memcpy(to, &value, sizeof value);
}

VECTOR_INLINE bool uses_keys(chorale_type type, chorale_op op)
{
    return !type_is_integer(type) && (op == CHORALE_MIN || op == CHORALE_MAX);
}

VECTOR_INLINE size_t accumulators_per_vector(chorale_type type, chorale_op op)
{
    return uses_keys(type, op) ? 1 : widening_of(type);
}

VECTOR_INLINE void load_accumulators(chorale_type type, chorale_op op, const char *from,
                                     size_t vectors, size_t vector_bytes, vec *accumulators)
{
    UNROLLED
    for (size_t v = 0; v < vectors; v++) {
        vec elements = vec_load(from + v * VECTOR_BYTES, vector_bytes);
        if (uses_keys(type, op))
            accumulators[v] = vec_to_keys(type, op, elements);
        else
            vec_widen(type, op, elements, accumulators + v * widening_of(type));
    }
}

/* Out of line, because no collective divides a minimum or a maximum. */
__attribute__((noinline)) VECTOR_TARGET static vec divide_elements(chorale_type type, vec elements,
                                                                   uint32_t divisor)
{
    vec wide[ACCUMULATORS] = {{0}};
    vec_widen(type, CHORALE_SUM, elements, wide);
    for (size_t i = 0; i < widening_of(type); i++)
        wide[i] = vec_divide(type, wide[i], divisor);
    return vec_narrow(type, CHORALE_SUM, wide);
}

/* Turns the accumulators of one vector back into elements. */
VECTOR_INLINE vec finish(chorale_type type, chorale_op op, uint32_t divisor, vec *accumulators)
{
    if (uses_keys(type, op)) {
        vec elements = vec_from_keys(type, op, accumulators[0]);
        return divisor ? divide_elements(type, elements, divisor) : vec_saturate(type, elements);
    }
    if (divisor) {
        UNROLLED
        for (size_t i = 0; i < widening_of(type); i++)
            accumulators[i] = vec_divide(type, accumulators[i], divisor);
    }
    return vec_narrow(type, op, accumulators);
}

VECTOR_INLINE void scale_accumulators(chorale_type type, vec scale, size_t count, vec *accumulators)
{
    UNROLLED
    for (size_t i = 0; i < count; i++)
        accumulators[i] = vec_sum_or_product(type, CHORALE_PROD, accumulators[i], scale);
}

/* An accumulator with the element in every lane. */
VECTOR_INLINE vec broadcast_scale(chorale_type type, uint64_t bits)
{
    for (size_t width = 8 * chorale_type_bytes(type); width < 64; width *= 2)
        bits |= bits << width;
    vec wide[ACCUMULATORS];
    vec_widen(type, OP_PREMUL_SUM, (vec)((vec_u64){0} + bits), wide);
    return wide[0];
}

/* Reduces `vectors` vectors at `offset`, of which only `vector_bytes` each need exist. Every load
 * comes before the first store, which is what lets a sink be a source. */
VECTOR_INLINE void reduce_vectors(chorale_type type, chorale_op op, const struct reduce_args *args,
                                  const vec *scales, size_t offset, size_t vectors,
                                  size_t vector_bytes)
{
    const size_t per_vector = accumulators_per_vector(type, op);
    vec total[ACCUMULATORS], next[ACCUMULATORS], result[ACCUMULATORS];

    load_accumulators(type, op, args->sources[0] + offset, vectors, vector_bytes, total);
    if (op == OP_PREMUL_SUM)
        scale_accumulators(type, scales[0], vectors * per_vector, total);
    for (uint32_t k = 1; k < args->source_count; k++) {
        load_accumulators(type, op, args->sources[k] + offset, vectors, vector_bytes, next);
        if (op == OP_PREMUL_SUM)
            scale_accumulators(type, scales[k], vectors * per_vector, next);
        UNROLLED
        for (size_t i = 0; i < vectors * per_vector; i++)
            total[i] = vec_combine(type, op, total[i], next[i]);
    }
    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        result[v] = finish(type, op, args->divisor, total + v * per_vector);
    for (uint32_t k = 0; k < args->sink_count; k++) {
        char *to = args->sinks[k] + offset;
        UNROLLED
        for (size_t v = 0; v < vectors; v++)
            vec_store(result[v], vector_bytes, to + v * VECTOR_BYTES);
    }
}

VECTOR_INLINE void reduce_loop(chorale_type type, chorale_op op, const struct reduce_args *shared,
                               const vec *scales)
{
    /* A local copy, so that the compiler knows that no store to a sink changes it. */
    const struct reduce_args args = *shared;
    const size_t vectors = ACCUMULATORS / accumulators_per_vector(type, op);
    size_t offset = 0;
    for (; args.bytes - offset >= vectors * VECTOR_BYTES; offset += vectors * VECTOR_BYTES)
        reduce_vectors(type, op, &args, scales, offset, vectors, VECTOR_BYTES);
    for (; offset < args.bytes; offset += VECTOR_BYTES)
        reduce_vectors(type, op, &args, scales, offset, 1, args.bytes - offset);
}

VECTOR_INLINE void reduce_scaled(chorale_type type, const struct reduce_args *args)
{
    vec scales[REDUCE_MAX_SOURCES];
    scales[0] = broadcast_scale(type, args->scales[0]);
    for (uint32_t k = 1; k < args->source_count; k++)
        scales[k] = broadcast_scale(type, args->scales[k]);
    reduce_loop(type, OP_PREMUL_SUM, args, scales);
}

/* clang-format off */
#define EACH_TYPE(X) \
    X(INT8) X(UINT8) X(INT16) X(UINT16) X(INT32) X(UINT32) X(INT64) X(UINT64) \
    X(FLOAT16) X(FLOAT32) X(FLOAT64) X(BFLOAT16) X(FLOAT8_E4M3) X(FLOAT8_E5M2)
/* clang-format on */

#define KERNEL(type, op) \
    VECTOR_TARGET static void reduce_##type##_##op(const struct reduce_args *args) \
    { \
        reduce_loop(CHORALE_##type, CHORALE_##op, args, NULL); \
    }

#define KERNELS(type) \
    VECTOR_TARGET static void reduce_##type##_PREMUL(const struct reduce_args *args) \
    { \
        reduce_scaled(CHORALE_##type, args); \
    } \
    KERNEL(type, SUM) KERNEL(type, PROD) KERNEL(type, MAX) KERNEL(type, MIN)

#define KERNEL_ROW(type) \
    [CHORALE_##type] = { \
        [CHORALE_SUM] = reduce_##type##_SUM, [CHORALE_PROD] = reduce_##type##_PROD, \
        [CHORALE_MAX] = reduce_##type##_MAX, [CHORALE_MIN] = reduce_##type##_MIN, \
        [CHORALE_AVG] = reduce_##type##_SUM, [OP_PREMUL_SUM] = reduce_##type##_PREMUL, \
        [CHORALE_BAND] = reduce_UINT8_BAND,  [CHORALE_BOR] = reduce_UINT8_BOR, \
        [CHORALE_BXOR] = reduce_UINT8_BXOR, \
    },

EACH_TYPE(KERNELS)
KERNEL(UINT8, BAND)
KERNEL(UINT8, BOR)
KERNEL(UINT8, BXOR)

VECTOR_TARGET static void *copy_pairs(void *to, const void *from, size_t bytes)
{
    size_t at = 0;
#ifdef HAS_MASKED_STORES
    for (; at + VECTOR_BYTES <= bytes; at += VECTOR_BYTES)
        vec_copy_pairs((const char *)from + at, (char *)to + at);
#endif
    for (; at < bytes; at += PADDED_PAIR_BYTES)
        memcpy((char *)to + at, (const char *)from + at, UNPADDED_PAIR_BYTES);
    return to;
}

const struct reduce_kernels REDUCE_KERNELS = {{EACH_TYPE(KERNEL_ROW)}, copy_pairs};
