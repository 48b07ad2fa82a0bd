/* The vectors that the reduction kernels are written in. An instruction set's file defines
 *
 *   VECTOR_BYTES    the width of its registers,
 *   VECTOR_TARGET   the attribute that lets a function use them, and
 *   REDUCE_KERNELS  the name of its table,
 *
 * then includes this header, defines the four functions declared below, and includes
 * reduce_loop.inc.h. */
#ifndef COLLECTIVES_CPU_REDUCE_VECTOR_H
#define COLLECTIVES_CPU_REDUCE_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Types and operators are passed as constants, so inlining is what specialises the code. */
#define VECTOR_INLINE static inline __attribute__((always_inline)) VECTOR_TARGET

/* Casts between these keep the bits. A comparison gives all ones in the lanes where it holds. */
typedef int8_t vec_i8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vec_u8 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vec_i16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vec_u16 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vec_i32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vec_u32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t vec_i64 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vec_u64 __attribute__((vector_size(VECTOR_BYTES)));
typedef float vec_f32 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vec_f64 __attribute__((vector_size(VECTOR_BYTES)));

/* Elements of any type. */
typedef vec_u32 vec;

VECTOR_INLINE vec vec_select(vec mask, vec if_set, vec if_clear)
{
    return if_clear ^ ((if_set ^ if_clear) & mask);
}

/* These touch only the first `bytes` of memory, where 0 < bytes < VECTOR_BYTES. They need only
 * agree with each other on which lane holds which element. */
VECTOR_INLINE vec vec_load_partial(const char *from, size_t bytes);
VECTOR_INLINE void vec_store_partial(vec value, size_t bytes, char *to);

/* Between one vector of fp16 and two of fp32, again in any order that the two agree on. */
VECTOR_INLINE void vec_f16_widen(vec_u16 halves, vec wide[2]);
VECTOR_INLINE vec_u16 vec_f16_narrow(vec low, vec high);

/* Partial access below 16 bytes, without byte masks: the first and the last 8, 4, 2 or 1 bytes,
 * which may overlap. Copying through the stack would stall store forwarding for every source. */
#define LOAD_ENDS(word) \
    do { \
        word first, last; \
        memcpy(&first, from, sizeof first); \
        memcpy(&last, from + bytes - sizeof last, sizeof last); \
        ends = (vec_u64){first, last}; \
    } while (0)

#define STORE_ENDS(word) \
    do { \
        word first = (word)ends[0], last = (word)ends[1]; \
        memcpy(to, &first, sizeof first); \
        memcpy(to + bytes - sizeof last, &last, sizeof last); \
    } while (0)

VECTOR_INLINE vec vec_load_ends(const char *from, size_t bytes)
{
    vec_u64 ends;
    if (bytes >= 8)
        LOAD_ENDS(uint64_t);
    else if (bytes >= 4)
        LOAD_ENDS(uint32_t);
    else if (bytes >= 2)
        LOAD_ENDS(uint16_t);
    else
        LOAD_ENDS(uint8_t);
    return (vec)ends;
}

VECTOR_INLINE void vec_store_ends(vec value, size_t bytes, char *to)
{
    vec_u64 ends = (vec_u64)value;
    if (bytes >= 8)
        STORE_ENDS(uint64_t);
    else if (bytes >= 4)
        STORE_ENDS(uint32_t);
    else if (bytes >= 2)
        STORE_ENDS(uint16_t);
    else
        STORE_ENDS(uint8_t);
}

#endif
