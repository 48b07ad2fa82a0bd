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

chorale_status check_common(const struct arg_check *check)
{
    if (check->stream && !device_is_gpu(&check->comm->ctx.device))
        return fail(CHORALE_ERR_ARGUMENT, "%s: stream must be NULL, because this is a CPU rank",
                    check->function);
    return check_type(check->function, check->type);
}

chorale_status check_count(const struct arg_check *check, size_t count, uint32_t copies)
{
    uint64_t bytes;
    if (__builtin_mul_overflow(count, chorale_type_bytes(check->type) * copies, &bytes) ||
        bytes > LARGEST_BYTES)
        return fail(CHORALE_ERR_ARGUMENT, "%s: count is %zu, which is too large for any buffer",
                    check->function, count);
    return CHORALE_OK;
}

chorale_status check_buffer(const struct arg_check *check, const char *name, const void *buffer,
                            uint64_t offset)
{
    size_t element_bytes = chorale_type_bytes(check->type);
    if (!buffer)
        return refuse_null(check->function, name);
    if ((uintptr_t)buffer & (element_bytes - 1))
        return fail(CHORALE_ERR_ARGUMENT, "%s: %s is %p, which is not aligned to its %zu-byte type",
                    check->function, name, buffer, element_bytes);
    chorale_comm *comm = check->comm;
    chorale_status status =
        memory_check(&comm->ctx.device, chorale_address((uintptr_t)buffer + offset), check->stream,
                     &comm->pages);
    if (status == CHORALE_ERR_ARGUMENT)
        return fail(status, "%s: %s is %p: %s", check->function, name, buffer,
                    chorale_last_error());
    return status == CHORALE_OK ? status : job_fail(&comm->ctx.job, status);
}

chorale_status check_even_parts(const struct arg_check *check, struct call *call)
{
    const struct collective_traits *traits = &collective_traits[call->collective];
    const struct job *job = &check->comm->ctx.job;
    uint32_t input_parts = traits->input == HOLDS_ALL ? job->size : 1;
    uint32_t output_parts = traits->output == HOLDS_ALL ? job->size : 1;
    chorale_status status =
        check_count(check, call->count, (uint32_t)max_u64(input_parts, output_parts));
    bool reads = call->count && (traits->root != ROOT_SENDS || job->rank == call->root);
    bool writes = call->count && (traits->root != ROOT_RECEIVES || job->rank == call->root);
    if (status == CHORALE_OK && reads)
        status = check_buffer(check, "send", call->input, 0);
    if (status == CHORALE_OK && writes && !(reads && call->output == call->input))
        status = check_buffer(check, "recv", call->output, 0);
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
                    check->function);
    return CHORALE_OK;
}
