#include "collectives/cpu/widen.h"

#include "collectives/cpu/reduce.h"
#include "collectives/plan/arith.h"
#include "lib/base.h"

#define CHUNK 1024

#define CONVERT(convert, from, to) \
    for (size_t i = 0; i < count; i++) \
        (to)[i] = convert((from)[i]); \
    return

void widen_elements(chorale_type type, const char *from, size_t count, float *to)
{
    switch (type) {
    case CHORALE_FLOAT16:
        CONVERT(f16_widen, (const uint16_t *)from, to);
    case CHORALE_BFLOAT16:
        CONVERT(bf16_widen, (const uint16_t *)from, to);
    case CHORALE_FLOAT8_E4M3:
        CONVERT(e4m3_widen, (const uint8_t *)from, to);
    case CHORALE_FLOAT8_E5M2:
        CONVERT(e5m2_widen, (const uint8_t *)from, to);
    default:
        memcpy(to, from, count * sizeof *to);
    }
}

void narrow_elements(chorale_type type, const float *from, size_t count, char *to)
{
    switch (type) {
    case CHORALE_FLOAT16:
        CONVERT(f16_narrow, from, (uint16_t *)to);
    case CHORALE_BFLOAT16:
        CONVERT(bf16_narrow, from, (uint16_t *)to);
    default:
        memcpy(to, from, count * sizeof *from);
    }
}

/* Adds any `addend` to `total`, and divides that unless `divisor` is 0. */
static void add(char *total, const float *addend, uint32_t divisor, size_t count)
{
    char *sink = total;
    reduce_run(&(struct reduce_args){CHORALE_FLOAT32, CHORALE_SUM, divisor,
                                     (const char *[]){total, (const char *)addend}, NULL,
                                     addend ? 2 : 1, &sink, 1, count * sizeof *addend});
}

void sum_to_float32(const struct reduce_args *args, const char *adding_sink)
{
    const size_t element_bytes = chorale_type_bytes(args->type), end = args->bytes / sizeof(float);
    for (size_t at = 0; at < end; at += CHUNK) {
        const size_t count = min_u64(CHUNK, end - at);
        float total[CHUNK], next[CHUNK];
        for (uint32_t i = 0; i < args->source_count; i++) {
            widen_elements(args->type, args->sources[i] + at * element_bytes, count,
                           i ? next : total);
            if (i)
                add((char *)total, next, 0, count);
        }
        if (args->divisor)
            add((char *)total, NULL, args->divisor, count);
        for (uint32_t i = 0; i < args->sink_count; i++) {
            char *sink = args->sinks[i] + at * sizeof(float);
            if (args->sinks[i] == adding_sink)
                add(sink, total, 0, count);
            else
                memcpy(sink, total, count * sizeof(float));
        }
    }
}
