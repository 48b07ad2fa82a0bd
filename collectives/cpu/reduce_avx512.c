/* The reduction kernels for AVX-512. */
#include "collectives/cpu/reduce_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_BYTES 64
#define VECTOR_TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define REDUCE_KERNELS reduce_avx512_kernels
#include "collectives/cpu/reduce_vector.h"

VECTOR_INLINE __mmask64 first_bytes(size_t bytes)
{
    return (UINT64_C(1) << bytes) - 1;
}

VECTOR_INLINE vec vec_load_partial(const char *from, size_t bytes)
{
    return (vec)_mm512_maskz_loadu_epi8(first_bytes(bytes), from);
}

VECTOR_INLINE void vec_store_partial(vec value, size_t bytes, char *to)
{
    _mm512_mask_storeu_epi8(to, first_bytes(bytes), (__m512i)value);
}

#define HAS_MASKED_STORES
VECTOR_INLINE void vec_copy_pairs(const char *from, char *to)
{
    _mm512_mask_storeu_epi32(to, 0x7777, _mm512_loadu_si512(from));
}

VECTOR_INLINE void vec_f16_widen(vec_u16 halves, vec wide[2])
{
    wide[0] = (vec)_mm512_cvtph_ps(_mm512_castsi512_si256((__m512i)halves));
    wide[1] = (vec)_mm512_cvtph_ps(_mm512_extracti64x4_epi64((__m512i)halves, 1));
}

VECTOR_INLINE vec_u16 vec_f16_narrow(vec low, vec high)
{
    __m256i first = _mm512_maskz_cvtps_ph(0xffff, (__m512)low, _MM_FROUND_TO_NEAREST_INT);
    __m256i second = _mm512_maskz_cvtps_ph(0xffff, (__m512)high, _MM_FROUND_TO_NEAREST_INT);
    return (vec_u16)_mm512_inserti64x4(_mm512_castsi256_si512(first), second, 1);
}

#include "collectives/cpu/reduce_loop.inc.h"

#endif
