/* The fold kernels for any CPU. The compiler maps the vectors to SSE2, NEON or scalars. */
#include "collectives/cpu/fold_kernels.h"
#include "collectives/plan/arith.h"

#include <string.h>

#define VECTOR_BYTES 16
#define VECTOR_TARGET
#define FOLD_KERNELS fold_portable_kernels
#include "collectives/cpu/fold_vector.h"

VECTOR_INLINE vec vec_load_partial(const char *from, size_t bytes)
{
    vec value = {0};
    memcpy(&value, from, bytes);
    return value;
}

VECTOR_INLINE void vec_store_partial(vec value, size_t bytes, char *to)
{
    memcpy(to, &value, bytes);
}

VECTOR_INLINE void vec_f16_widen(vec_u16 halves, vec wide[2])
{
    float values[VECTOR_LANES(halves)];
    for (size_t i = 0; i < VECTOR_LANES(halves); i++)
        values[i] = f16_widen(halves[i]);
    memcpy(wide, values, sizeof values);
}

VECTOR_INLINE vec_u16 vec_f16_narrow(vec low, vec high)
{
    vec_u16 halves = {0};
    for (size_t i = 0; i < VECTOR_LANES(low); i++) {
        halves[i] = f16_narrow(f32_from_bits(low[i]));
        halves[VECTOR_LANES(low) + i] = f16_narrow(f32_from_bits(high[i]));
    }
    return halves;
}

#include "collectives/cpu/fold_loop.inc.h"
