/* The CPU's reduction kernels against the reference, on every instruction set. */
#include "collectives/cpu/reduce.h"
#include "lib/names.h"
#include "test/support/reference.h"

#include <criterion/criterion.h>
#include <fenv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

enum { MAX_BUFFERS = 17, LINE_BYTES = 64, GUARD_BYTES = 256, POISON = 0xa5 };

typedef void fill_function(chorale_type type, chorale_op op, uint64_t seed, size_t first,
                           size_t count, void *out);
typedef void run_function(enum reduce_isa isa, const struct reduce_args *args);

/* One reduction to check. Fields left out give ordinary inputs, aligned and apart from the
 * outputs. */
struct reduce_case {
    chorale_type type;
    chorale_op op;
    uint32_t divisor, sources, sinks;
    size_t count;
    fill_function *fill; /* its seed is the source's number */
    run_function *run;
    bool misaligned; /* each buffer starts at another place in a cache line */
    bool in_place;   /* the sinks are the last sources */
};

struct buffer {
    char *allocation, *data;
    size_t bytes;
};

static struct buffer buffer_create(size_t bytes, size_t skew_bytes)
{
    size_t total = GUARD_BYTES + skew_bytes + bytes + GUARD_BYTES;
    void *memory;
    if (posix_memalign(&memory, LINE_BYTES, total))
        abort();
    memset(memory, POISON, total);
    return (struct buffer){memory, (char *)memory + GUARD_BYTES + skew_bytes, bytes};
}

static bool guards_are_intact(const struct buffer *buffer)
{
    char guard[GUARD_BYTES];
    memset(guard, POISON, sizeof guard);
    return memcmp(buffer->data - GUARD_BYTES, guard, sizeof guard) == 0 &&
           memcmp(buffer->data + buffer->bytes, guard, sizeof guard) == 0;
}

/* Assertions that pass are too slow for this many cases, so only failures are reported. */
static void fail(const struct reduce_case *test, const char *what, size_t index)
{
    cr_assert_fail("type %d, op %d, divisor %u, %u sources, %u sinks, %zu elements: %s %zu",
                   test->type, test->op, test->divisor, test->sources, test->sinks, test->count,
                   what, index);
}

static void check(enum reduce_isa isa, struct reduce_case test)
{
    const size_t bytes = test.count * reference_type_bytes(test.type);
    const size_t alignment = reference_type_alignment(test.type);
    const uint32_t total = test.in_place ? test.sources : test.sources + test.sinks;
    struct buffer buffers[MAX_BUFFERS], want = buffer_create(bytes, 0);
    const void *inputs[MAX_BUFFERS];
    const char *sources[MAX_BUFFERS];
    char *sinks[MAX_BUFFERS];
    uint64_t scales[MAX_BUFFERS];

    for (uint32_t k = 0; k < total; k++) {
        size_t skew_bytes = test.misaligned ? (3 * k + 1) * alignment % LINE_BYTES : 0;
        buffers[k] = buffer_create(bytes, skew_bytes);
        inputs[k] = sources[k] = sinks[total - 1 - k] = buffers[k].data;
        scales[k] = reference_scale(test.type, (int)k);
        if (k < test.sources)
            (test.fill ? test.fill : reference_fill)(test.type, test.op, k, 0, test.count,
                                                     buffers[k].data);
    }
    reference_reduce_level(test.type, test.op, test.divisor, inputs, (int)test.sources, test.count,
                           want.data);

    struct reduce_args args = {test.type,    test.op, test.divisor, sources, scales,
                               test.sources, sinks,   test.sinks,   bytes};
    (test.run ? test.run : reduce_run_on)(isa, &args);

    for (uint32_t k = 0; k < total; k++) {
        size_t first;
        if (k >= total - test.sinks &&
            reference_differences(test.type, buffers[k].data, want.data, test.count, &first))
            fail(&test, "wrong result at element", first);
        if (!guards_are_intact(&buffers[k]))
            fail(&test, "wrote outside buffer", k);
        free(buffers[k].allocation);
    }
    free(want.allocation);
}

/* All instruction sets share the code of the elementwise reductions. */
static bool is_due(enum reduce_isa isa, chorale_type type, chorale_op op)
{
    return reference_takes(type, op) &&
           (isa == REDUCE_PORTABLE || !reduction_is_elementwise(type, op));
}

/* Checks the case with every type and operator. */
static void check_all(enum reduce_isa isa, struct reduce_case test)
{
    for (chorale_type type = 0; type < REFERENCE_TYPES; type++) {
        for (chorale_op op = 0; op <= OP_PREMUL_SUM; op++) {
            if (!is_due(isa, type, op))
                continue;
            test.type = type;
            test.op = op;
            test.divisor = op == CHORALE_AVG ? test.sources : 0;
            check(isa, test);
        }
    }
}

#define ON_ISA(suite, name, isa) \
    Test(suite, name) \
    { \
        if (!reduce_isa_supported(isa)) \
            cr_skip_test("this CPU lacks the instruction set"); \
        name(isa); \
    }

/* Opens a test that runs once for each instruction set, which it sees as `isa`. */
#define REDUCE_TEST(name) \
    static void name(enum reduce_isa isa); \
    ON_ISA(reduce_portable, name, REDUCE_PORTABLE) \
    ON_ISA(reduce_avx2, name, REDUCE_AVX2) \
    ON_ISA(reduce_avx512, name, REDUCE_AVX512) \
    static void name(enum reduce_isa isa)

/* ---- Shapes ---- */

REDUCE_TEST(combines_any_number_of_sources_in_order)
{
    for (uint32_t sources = 1; sources <= 9; sources++)
        check_all(isa,
                  (struct reduce_case){.sources = sources, .sinks = 10 - sources, .count = 333});
}

/* Up to the widest unrolled step, one more vector, and every remainder. */
REDUCE_TEST(takes_any_length_at_element_alignment)
{
    struct reduce_case test = {.sources = 2, .sinks = 2, .misaligned = true};
    for (chorale_type type = 0; type < REFERENCE_TYPES; type++) {
        for (chorale_op op = 0; op <= OP_PREMUL_SUM; op++) {
            if (!is_due(isa, type, op))
                continue;
            test.type = type;
            test.op = op;
            test.divisor = op == CHORALE_AVG ? 2 : 0;
            for (test.count = 0; test.count * reference_type_bytes(type) <= 384; test.count++)
                check(isa, test);
        }
    }
}

REDUCE_TEST(a_sink_may_be_any_source)
{
    for (size_t count = 1; count < 400; count += 1 + count / 2) {
        check_all(isa,
                  (struct reduce_case){.sources = 3, .sinks = 1, .count = count, .in_place = true});
        check_all(isa,
                  (struct reduce_case){.sources = 3, .sinks = 3, .count = count, .in_place = true});
    }
}

/* Guard bytes cannot show a stray load, nor a store to a source. Page protection does. */
REDUCE_TEST(reads_nothing_outside_its_sources)
{
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 3 * page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(pages, MAP_FAILED);
    char *zeros = pages + page_bytes;
    cr_assert_eq(mprotect(zeros, page_bytes, PROT_READ), 0);

    _Alignas(double) char out[384];
    for (chorale_type type = 0; type < REFERENCE_TYPES; type++) {
        for (chorale_op op = 0; op <= CHORALE_MAXLOC; op++) {
            if (!is_due(isa, type, op))
                continue;
            for (size_t bytes = 0; bytes <= sizeof out; bytes += reference_type_bytes(type)) {
                const char *sources[] = {zeros, zeros + page_bytes - bytes};
                memset(out, POISON, sizeof out);
                reduce_run_on(isa, &(struct reduce_args){type, op, 0, sources, NULL, 2,
                                                         (char *[]){out}, 1, bytes});
                if (reference_differences(type, out, zeros, bytes / reference_type_bytes(type),
                                          NULL))
                    cr_assert_fail("type %d, op %d, %zu bytes: not zero", type, op, bytes);
            }
        }
    }
    munmap(pages, 3 * page_bytes);
}

/* ---- Values ---- */

REDUCE_TEST(edge_values_follow_the_contract)
{
    struct reduce_case test = {.sinks = 1, .count = 2003, .fill = reference_fill_edges};
    for (test.sources = 1; test.sources <= 16; test.sources *= 2)
        check_all(isa, test);
}

REDUCE_TEST(any_divisor_goes_with_any_operator)
{
    const uint32_t divisors[] = {1, 2, 3, 7, 127, 128, 255, 256, 1000, 0x1000001, 1u << 31, ~0u};
    struct reduce_case test = {
        .sources = 2, .sinks = 1, .count = 401, .fill = reference_fill_edges};
    for (chorale_type type = 0; type < REFERENCE_TYPES; type++) {
        for (chorale_op op = 0; op <= CHORALE_AVG; op++) {
            if (!reference_takes(type, op) || reduction_is_elementwise(type, op))
                continue;
            for (size_t i = 0; i < sizeof divisors / sizeof *divisors; i++) {
                test.type = type;
                test.op = op;
                test.divisor = divisors[i];
                check(isa, test);
            }
        }
    }
}

/* Source 0 counts through the values of an 8-bit or 16-bit type. With 8 bits, 2^16 elements pair
 * each with every value of source 1. With 16 bits, its partners are scattered. */
static void fill_counting(chorale_type type, chorale_op op, uint64_t seed, size_t first,
                          size_t count, void *out)
{
    (void)op;
    for (size_t i = 0; i < count; i++) {
        size_t n = first + i;
        if (reference_type_bytes(type) == 1)
            ((uint8_t *)out)[i] = (uint8_t)(n >> 8 * seed);
        else
            ((uint16_t *)out)[i] = (uint16_t)(seed ? n * 40503 + (n >> 7) : n);
    }
}

REDUCE_TEST(every_pair_of_bytes_and_every_half_combines)
{
    struct reduce_case test = {.sources = 2, .sinks = 1, .count = 1 << 16, .fill = fill_counting};
    for (chorale_type type = 0; type < REFERENCE_TYPES; type++) {
        if (reference_type_bytes(type) > 2)
            continue;
        for (chorale_op op = 0; op <= OP_PREMUL_SUM; op++) {
            if (!is_due(isa, type, op))
                continue;
            test.type = type;
            test.op = op;
            test.divisor = op == CHORALE_AVG ? 3 : 0;
            check(isa, test);
        }
    }
}

/* Halving makes ties of the subnormals. Just below 2^24, a divisor is so near a power of two that
 * only the quotient's last bits distinguish it from a tie. */
REDUCE_TEST(every_narrow_value_rounds_once_when_divided)
{
    struct reduce_case test = {.op = CHORALE_AVG, .sources = 1, .sinks = 1, .fill = fill_counting};
    for (chorale_type type = 0; type < REFERENCE_TYPES; type++) {
        size_t element_bytes = reference_type_bytes(type);
        if (element_bytes > 2)
            continue;
        test.type = type;
        test.count = (size_t)1 << 8 * element_bytes;
        for (uint32_t small = 0; small <= (element_bytes == 1 ? 300 : 3); small++) {
            test.divisor = small;
            check(isa, test);
            test.divisor = (1 << 24) - small;
            check(isa, test);
        }
    }
}

/* ---- The floating-point environment ---- */

/* AArch64 has one mode for both directions. */
static void flush_subnormals(bool inputs)
{
    (void)inputs;
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | (inputs ? _MM_DENORMALS_ZERO_ON : _MM_FLUSH_ZERO_ON));
#elif defined(__aarch64__)
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | 1 << 24 | 1 << 19)); /* FZ and FZ16 */
#endif
}

static uint64_t current_modes(void)
{
#if defined(__x86_64__)
    return _mm_getcsr() & ~_MM_EXCEPT_MASK;
#elif defined(__aarch64__)
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
#else
    return (uint64_t)fegetround();
#endif
}

/* Runs in the modes that the caller has set, and goes back to those that the reference needs. */
static void run_and_reset(enum reduce_isa isa, const struct reduce_args *args)
{
    uint64_t before = current_modes();
    reduce_run_on(isa, args);
    uint64_t after = current_modes();
    fesetenv(FE_DFL_ENV);
    cr_assert_eq(after, before, "the reduction changed its caller's floating-point modes");
}

static void run_flushing_inputs(enum reduce_isa isa, const struct reduce_args *args)
{
    flush_subnormals(true);
    run_and_reset(isa, args);
}

static void run_flushing_results(enum reduce_isa isa, const struct reduce_args *args)
{
    flush_subnormals(false);
    run_and_reset(isa, args);
}

static void run_rounding_down(enum reduce_isa isa, const struct reduce_args *args)
{
    fesetround(FE_DOWNWARD);
    run_and_reset(isa, args);
}

static void run_trapping(enum reduce_isa isa, const struct reduce_args *args)
{
    feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_ALL_EXCEPT);
    run_and_reset(isa, args);
}

REDUCE_TEST(the_callers_floating_point_modes_have_no_effect)
{
    run_function *const runs[] = {run_flushing_inputs, run_flushing_results, run_rounding_down,
                                  run_trapping};
    struct reduce_case test = {
        .sources = 3, .sinks = 1, .count = 1001, .fill = reference_fill_edges};
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++) {
        test.run = runs[i];
        check_all(isa, test);
    }
}

static void run_on_best(enum reduce_isa isa, const struct reduce_args *args)
{
    (void)isa;
    reduce_run(args);
}

Test(reduce, picks_an_instruction_set_that_runs_here)
{
    cr_assert(reduce_isa_supported(REDUCE_PORTABLE));
    check_all(REDUCE_PORTABLE,
              (struct reduce_case){.sources = 4, .sinks = 2, .count = 333, .run = run_on_best});
}
