/* Turns the arrays of counts and offsets into extents, and checks the parts that they describe. */
#include <stdlib.h>

#include "collectives/api/checks.h"

/* A part that is read, written or both. */
struct claim {
    uintptr_t start, end;
    uint32_t part;
    bool writes;
};

static chorale_status read_vcounts(const struct arg_check *check, const struct vcounts *list,
                                   struct extent *extents)
{
    if (!list->counts)
        return refuse_null(check->function, list->counts_name);
    size_t element_bytes = chorale_type_bytes(check->type), most = LARGEST_BYTES / element_bytes;
    size_t next = 0;
    for (uint32_t part = 0; part < check->comm->ctx.job.size; part++) {
        size_t count = list->counts[part], offset = list->offsets ? list->offsets[part] : next;
        offset = count ? offset : 0;
        if (offset > most || count > most - offset)
            return fail(CHORALE_ERR_ARGUMENT,
                        "%s: %s[%u] is %zu, which is too large for any buffer", check->function,
                        offset > most ? list->offsets_name : list->counts_name, part,
                        offset > most ? offset : count);
        extents[part] = (struct extent){offset * element_bytes, count * element_bytes};
        next += count;
    }
    return CHORALE_OK;
}

/* Where a part lies in a buffer, which may hold only this rank's. */
static struct extent extent_in(enum buffer_shape buffer_shape, const struct extent *extents,
                               uint32_t part, uint32_t rank)
{
    return buffer_shape == HOLDS_ALL ? extents[part]
                                     : (struct extent){0, part == rank ? extents[part].bytes : 0};
}

static chorale_status list_claims(const struct arg_check *check, const struct call *call,
                                  struct claim *claims, size_t *count)
{
    const struct collective_traits *traits = &collective_traits[call->collective];
    const struct job *job = &check->comm->ctx.job;
    const struct extent *outputs = call->extents + (traits->extent_arrays - 1) * job->size;
    bool reads = false, writes = false;
    chorale_status status = CHORALE_OK;
    for (uint32_t part = 0; part < job->size && status == CHORALE_OK; part++) {
        struct extent in = extent_in(traits->input, call->extents, part, job->rank);
        struct extent out = extent_in(traits->output, outputs, part, job->rank);
        if (part == job->rank && in.bytes != out.bytes)
            return fail(CHORALE_ERR_ARGUMENT,
                        "%s: send_counts[%u] and recv_counts[%u] differ, "
                        "but both are this rank's own part",
                        check->function, part, part);
        if (in.bytes && !reads)
            status = check_buffer(check, "send", call->input, in.offset);
        if (out.bytes && !writes && status == CHORALE_OK)
            status = check_buffer(check, "recv", call->output, out.offset);
        reads |= in.bytes != 0;
        writes |= out.bytes != 0;
        uintptr_t from = (uintptr_t)call->input + in.offset,
                  to = (uintptr_t)call->output + out.offset;
        if (in.bytes && (from != to || in.bytes != out.bytes))
            claims[(*count)++] = (struct claim){from, from + in.bytes, part, false};
        if (out.bytes)
            claims[(*count)++] = (struct claim){to, to + out.bytes, part, true};
    }
    return status;
}

static int compare_claims(const void *a, const void *b)
{
    uintptr_t first = ((const struct claim *)a)->start, second = ((const struct claim *)b)->start;
    return (first > second) - (first < second);
}

/* Parts that are only read may overlap each other. */
static chorale_status check_claims(const char *function, struct claim *claims, size_t count)
{
    qsort(claims, count, sizeof *claims, compare_claims);
    struct claim furthest = {0}, furthest_written = {0};
    for (const struct claim *claim = claims; claim < claims + count; claim++) {
        const struct claim *rival = claim->writes ? &furthest : &furthest_written;
        if (claim->start < rival->end)
            return fail(CHORALE_ERR_ARGUMENT, "%s: part %u of %s and part %u of %s overlap",
                        function, rival->part, rival->writes ? "recv" : "send", claim->part,
                        claim->writes ? "recv" : "send");
        if (claim->end > furthest.end)
            furthest = *claim;
        if (claim->writes)
            furthest_written = *claim;
    }
    return CHORALE_OK;
}

chorale_status check_variable_parts(const struct arg_check *check, const struct vcounts *lists,
                                    struct call *call)
{
    const struct exec_context *ctx = &check->comm->ctx;
    size_t size = ctx->job.size, list_count = collective_traits[call->collective].extent_arrays;
    call->extents =
        malloc(list_count * size * sizeof(struct extent) + 2 * size * sizeof(struct claim));
    if (!call->extents)
        return fail_memory("the list of parts");
    struct claim *claims = (struct claim *)(call->extents + list_count * size);
    size_t claim_count = 0;
    chorale_status status = read_vcounts(check, &lists[0], call->extents);
    if (status == CHORALE_OK && list_count == 2)
        status = read_vcounts(check, &lists[1], call->extents + size);
    if (status == CHORALE_OK)
        status = list_claims(check, call, claims, &claim_count);
    if (status == CHORALE_OK)
        status = check_claims(check->function, claims, claim_count);
    if (status != CHORALE_OK)
        free(call->extents);
    return status;
}
