/* The fold kernels for AVX2 with F16C. */
#include "collectives/cpu/fold_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <string.h>

#define VECTOR_BYTES 32
#define VECTOR_TARGET __attribute__((target("avx2,f16c")))
#define FOLD_KERNELS fold_avx2_kernels
#include "collectives/cpu/fold_vector.h"

/* Copying through the stack would stall store forwarding, once for every source. */
VECTOR_INLINE vec vec_load_partial(const char *from, size_t bytes)
{
    const vec_i32 lane = {0, 1, 2, 3, 4, 5, 6, 7};
    int32_t words = (int32_t)(bytes / 4);
    uint32_t rest = 0;
    for (size_t i = bytes; i % 4; i--)
        rest = rest << 8 | (uint8_t)from[i - 1];
    vec whole = (vec)_mm256_maskload_ps((const void *)from, (__m256i)(lane < words));
    return whole | ((vec)(lane == words) & rest);
}

VECTOR_INLINE void vec_store_partial(vec value, size_t bytes, char *to)
{
    memcpy(to, &value, bytes);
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

#include "collectives/cpu/fold_loop.inc.h"

#endif
