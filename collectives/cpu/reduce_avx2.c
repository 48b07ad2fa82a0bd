/* The reduction kernels for AVX2 with F16C. */
#include "collectives/cpu/reduce_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_BYTES 32
#define VECTOR_TARGET __attribute__((target("avx2,f16c")))
#define REDUCE_KERNELS reduce_avx2_kernels
#include "collectives/cpu/reduce_vector.h"

VECTOR_INLINE vec vec_load_partial(const char *from, size_t bytes)
{
    if (bytes < 16)
        return vec_load_ends(from, bytes);
    return (vec)_mm256_loadu2_m128i((const void *)(from + bytes - 16), (const void *)from);
}

VECTOR_INLINE void vec_store_partial(vec value, size_t bytes, char *to)
{
    if (bytes < 16)
        vec_store_ends(value, bytes, to);
    else
        _mm256_storeu2_m128i((void *)(to + bytes - 16), (void *)to, (__m256i)value);
}

VECTOR_INLINE void vec_f16_widen(vec_u16 halves, vec wide[2])
{
    wide[0] = (vec)_mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)halves));
    wide[1] = (vec)_mm256_cvtph_ps(_mm256_extracti128_si256((__m256i)halves, 1));
}

VECTOR_INLINE vec_u16 vec_f16_narrow(vec low, vec high)
{
    return (vec_u16)_mm256_setr_m128i(_mm256_cvtps_ph((__m256)low, _MM_FROUND_TO_NEAREST_INT),
                                      _mm256_cvtps_ph((__m256)high, _MM_FROUND_TO_NEAREST_INT));
}

#include "collectives/cpu/reduce_loop.inc.h"

#endif
