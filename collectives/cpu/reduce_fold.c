#include "collectives/cpu/reduce_fold.h"

#include "collectives/plan/elementwise.h"
#include "lib/base.h"

/* The function overwrites its later operand, so each source is first copied to one of two chunks,
 * which stay in the first-level cache. */
void reduce_fold(const struct reduce_args *args, struct op_function function, size_t element_bytes)
{
    _Alignas(64) char chunks[2][2 * CHORALE_MAX_ELEMENT_BYTES];
    const size_t chunk_bytes = sizeof *chunks / element_bytes * element_bytes;
    for (size_t offset = 0; offset < args->bytes; offset += chunk_bytes) {
        const size_t bytes = min_u64(chunk_bytes, args->bytes - offset);
        for (uint32_t i = 0; i < args->source_count; i++) {
            memcpy(chunks[i % 2], args->sources[i] + offset, bytes);
            if (i)
                function.combine(chunks[(i - 1) % 2], chunks[i % 2], bytes / element_bytes,
                                 function.context);
        }
        for (uint32_t i = 0; i < args->sink_count; i++)
            memcpy(args->sinks[i] + offset, chunks[(args->source_count - 1) % 2], bytes);
    }
}

/* With a constant, MINLOC and MAXLOC get loops that do not test the operator. */
__attribute__((flatten)) static void combine(const struct reduce_args *args, const char *earlier,
                                             const char *later, char *out, size_t bytes)
{
    if (args->op == CHORALE_MINLOC)
        elementwise_combine(args->type, CHORALE_MINLOC, earlier, later, out, bytes);
    else if (args->op == CHORALE_MAXLOC)
        elementwise_combine(args->type, CHORALE_MAXLOC, earlier, later, out, bytes);
    else
        elementwise_combine(args->type, args->op, earlier, later, out, bytes);
}

void reduce_fold_elementwise(const struct reduce_args *args, copy_function *copy_out)
{
    _Alignas(64) char chunk[4096];
    for (size_t offset = 0; offset < args->bytes; offset += sizeof chunk) {
        const size_t bytes = min_u64(sizeof chunk, args->bytes - offset);
        const char *result = args->sources[0] + offset;
        for (uint32_t i = 1; i < args->source_count; i++, result = chunk)
            combine(args, result, args->sources[i] + offset, chunk, bytes);
        for (uint32_t i = 0; i < args->sink_count; i++)
            if (args->sinks[i] + offset != result)
                copy_out(args->sinks[i] + offset, result, bytes);
    }
}
