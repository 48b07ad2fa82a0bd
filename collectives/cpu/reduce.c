/* Picks a reduction kernel, and runs it in the default floating-point environment. */
#include "collectives/cpu/reduce.h"

#include <string.h>

#include "collectives/cpu/reduce_fold.h"
#include "collectives/cpu/reduce_kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#endif

/* A program linked with -ffast-math flushes subnormals to zero on all of its threads. <fenv.h>
 * cannot control that, and is too slow for a small call. */
#if defined(__x86_64__)

/* MXCSR. Its low six bits only record past exceptions. */
enum { FP_CONTROL_MODES = 0xffc0, FP_CONTROL_DEFAULT = 0x1f80 };

static uint64_t fp_control_get(void)
{
    return _mm_getcsr();
}

static void fp_control_set(uint64_t control)
{
    _mm_setcsr((unsigned)control);
}

#elif defined(__aarch64__)

enum { FP_CONTROL_MODES = ~0, FP_CONTROL_DEFAULT = 0 };

static uint64_t fp_control_get(void)
{
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
}

static void fp_control_set(uint64_t control)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(control) : "memory");
}

#else

enum { FP_CONTROL_MODES = 0, FP_CONTROL_DEFAULT = 0 };

static uint64_t fp_control_get(void)
{
    return FP_CONTROL_DEFAULT;
}

static void fp_control_set(uint64_t control)
{
    (void)control;
}

#endif

/* NULL where the CPU lacks the instruction set. */
static const struct reduce_kernels *kernels_of[REDUCE_ISA_COUNT] = {&reduce_portable_kernels};
static const struct reduce_kernels *best_kernels = &reduce_portable_kernels;

#ifdef __x86_64__
/* Not every compiler's __builtin_cpu_supports() knows F16C. */
static bool cpu_has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

/* At load time, so that a call needs neither a check nor a lock. */
__attribute__((constructor)) static void find_kernels(void)
{
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && cpu_has_f16c())
        best_kernels = kernels_of[REDUCE_AVX2] = &reduce_avx2_kernels;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        best_kernels = kernels_of[REDUCE_AVX512] = &reduce_avx512_kernels;
}
#endif

static copy_function *copy_of(const struct reduce_kernels *kernels, chorale_type type,
                              chorale_op op)
{
    return reduction_has_padding(type, op) ? kernels->copy_pairs : memcpy;
}

/* Returns the caller's control word. */
static uint64_t enter_default_modes(void)
{
    const uint64_t control = fp_control_get();
    if ((control & FP_CONTROL_MODES) != FP_CONTROL_DEFAULT)
        fp_control_set(FP_CONTROL_DEFAULT);
    return control;
}

static void leave_default_modes(uint64_t control)
{
    if ((control & FP_CONTROL_MODES) != FP_CONTROL_DEFAULT)
        fp_control_set(control);
}

/* The call to another file also keeps the compiler from moving arithmetic across a change of mode.
 */
static void run_kernel(const struct reduce_kernels *kernels, const struct reduce_args *args)
{
    const uint64_t control = enter_default_modes();
    if (reduction_is_elementwise(args->type, args->op))
        reduce_fold_elementwise(args, copy_of(kernels, args->type, args->op));
    else
        kernels->run[type_of_parts(args->type)][args->op](args);
    leave_default_modes(control);
}

void reduce_in_default_modes(void (*run)(const void *), const void *argument)
{
    const uint64_t control = enter_default_modes();
    run(argument);
    leave_default_modes(control);
}

void reduce_run(const struct reduce_args *args)
{
    run_kernel(best_kernels, args);
}

void reduce_for_call(const struct call *call, struct reduce_args *args)
{
    args->type = call->type;
    if (call->function_bytes)
        reduce_fold(args, call->function, call->function_bytes);
    else
        run_kernel(best_kernels, args);
}

void reduce_copy_result(const struct call *call, void *to, const void *from, size_t bytes)
{
    copy_of(best_kernels, call->type, call->op)(to, from, bytes);
}

bool reduce_isa_supported(enum reduce_isa isa)
{
    return kernels_of[isa] != NULL;
}

void reduce_run_on(enum reduce_isa isa, const struct reduce_args *args)
{
    run_kernel(kernels_of[isa], args);
}
