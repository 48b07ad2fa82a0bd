#include "collectives/api/checks.h"

chorale_status check_type(const char *function, chorale_type type)
{
    if (!chorale_type_bytes(type))
        return fail(CHORALE_ERR_ARGUMENT, "%s: type is %d, which is not a chorale_type", function,
                    (int)type);
    return CHORALE_OK;
}

chorale_status check_bytes(const char *function, size_t bytes)
{
    if (bytes > LARGEST_BYTES)
        return fail(CHORALE_ERR_ARGUMENT, "%s: bytes is %zu, which is too large for any buffer",
                    function, bytes);
    return CHORALE_OK;
}

chorale_status check_common(const struct checking *checking)
{

    if (checking->stream && !device_is_gpu(&checking->comm->shop.device))
        return fail(CHORALE_ERR_ARGUMENT, "%s: stream must be NULL, because this is a CPU rank",
                    checking->function);
    return check_type(checking->function, checking->type);
}

chorale_status check_count(const struct checking *checking, size_t count, uint32_t copies)
{
    uint64_t bytes;
    if (__builtin_mul_overflow(count, chorale_type_bytes(checking->type) * copies, &bytes) ||
        bytes > LARGEST_BYTES)
        return fail(CHORALE_ERR_ARGUMENT, "%s: count is %zu, which is too large for any buffer",
                    checking->function, count);
    return CHORALE_OK;
}

chorale_status check_buffer(const struct checking *checking, const char *name, const void *buffer,
                            uint64_t offset)
{
    size_t element_bytes = chorale_type_bytes(checking->type);
    if (!buffer)
        return refuse_null(checking->function, name);
    if ((uintptr_t)buffer & (element_bytes - 1))
        return fail(CHORALE_ERR_ARGUMENT, "%s: %s is %p, which is not aligned to its %zu-byte type",
                    checking->function, name, buffer, element_bytes);
    chorale_comm *comm = checking->comm;
    chorale_status status =
        memory_check(&comm->shop.device, chorale_address((uintptr_t)buffer + offset),
                     checking->stream, &comm->pages);
    if (status == CHORALE_ERR_ARGUMENT)
        return fail(status, "%s: %s is %p: %s", checking->function, name, buffer,
                    chorale_last_error());
    return status == CHORALE_OK ? status : job_fail(&comm->shop.job, status);
}

chorale_status check_even_parts(const struct checking *checking, struct call *call)
{
    const struct collective_traits *traits = &collective_traits[call->collective];
    const struct job *job = &checking->comm->shop.job;
    uint32_t input_parts = traits->input == HOLDS_ALL ? job->size : 1;
    uint32_t output_parts = traits->output == HOLDS_ALL ? job->size : 1;
    chorale_status status =
        check_count(checking, call->count, (uint32_t)max_u64(input_parts, output_parts));
    bool reads = call->count && (traits->root != ROOT_GIVES || job->rank == call->root);
    bool writes = call->count && (traits->root != ROOT_TAKES || job->rank == call->root);
    if (status == CHORALE_OK && reads)
        status = check_buffer(checking, "send", call->input, 0);
    if (status == CHORALE_OK && writes && !(reads && call->output == call->input))
        status = check_buffer(checking, "recv", call->output, 0);
    call->input = reads ? call->input : NULL;
    call->output = writes ? call->output : NULL;
    if (status != CHORALE_OK || !reads || !writes)
        return status;

    uintptr_t send = (uintptr_t)call->input, recv = (uintptr_t)call->output;
    uint64_t bytes = call->count * chorale_type_bytes(call->type), own_offset = job->rank * bytes;
    bool in_place = send + (input_parts > output_parts ? own_offset : 0) ==
                    recv + (output_parts > input_parts ? own_offset : 0);
    call->copies_input =
        !in_place && send < recv + output_parts * bytes && recv < send + input_parts * bytes;
    if (call->copies_input && !job->settings.copy_overlaps)
        return fail(CHORALE_ERR_ARGUMENT, "%s: send and recv overlap, but are not in place",
                    checking->function);
    return CHORALE_OK;
}
