/* The instructions for a multicast address, which stands for the same place in the memory of
 * several GPUs. Addresses must be aligned to 16 bytes. Where the instructions are missing, these
 * trap. */
#ifndef CHORALE_DEVICE_MULTIMEM_CUH
#define CHORALE_DEVICE_MULTIMEM_CUH

#include <chorale.h>

#include "ptx.cuh"

#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1202
#define CHORALE_MULTIMEM(...) asm volatile(__VA_ARGS__)
#else
#define CHORALE_MULTIMEM(...) __trap()
#endif

#define CHORALE_MULTIMEM_SUM(kind) \
    CHORALE_MULTIMEM("multimem.ld_reduce.relaxed.sys.global.add" kind " {%0, %1, %2, %3}, [%4];" \
                     : "=r"(sum.x), "=r"(sum.y), "=r"(sum.z), "=r"(sum.w) \
                     : "l"(all) \
                     : "memory")

namespace chorale::multimem
{

/* Adds all GPUs' copies in fp32, in an order that the switch chooses. */
template <chorale_type Type>
__device__ __forceinline__ uint4 load_sum(const char *all)
{
    static_assert(Type == CHORALE_FLOAT32 || Type == CHORALE_BFLOAT16 || Type == CHORALE_FLOAT16);
    uint4 sum = {};
    if constexpr (Type == CHORALE_FLOAT32)
        CHORALE_MULTIMEM_SUM(".v4.f32");
    else if constexpr (Type == CHORALE_BFLOAT16)
        CHORALE_MULTIMEM_SUM(".acc::f32.v4.bf16x2");
    else
        CHORALE_MULTIMEM_SUM(".acc::f32.v4.f16x2");
    return sum;
}

/* Stores to all GPUs' copies. The instruction takes vectors only of floats, but keeps any bits. */
__device__ __forceinline__ void store(char *all, uint4 value)
{
    CHORALE_MULTIMEM("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(all),
                     "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
                     : "memory");
}

/* The same for one word, which no reader sees torn. It needs an alignment of only 8 bytes. */
__device__ __forceinline__ void store(char *all, uint64_t word)
{
    CHORALE_MULTIMEM("multimem.st.relaxed.sys.global.b64 [%0], %1;" ::"l"(all), "l"(word)
                     : "memory");
}

} // namespace chorale::multimem

#undef CHORALE_MULTIMEM_SUM
#undef CHORALE_MULTIMEM

#endif
