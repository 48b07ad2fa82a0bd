#include "perf/sweep/buffers.h"

#include "perf/sweep/job.h"

#define VECTOR_BYTES 16

int call_send_parts(const struct call *call)
{
    return call->collective->send_part_per_rank ? job.size : 1;
}

int call_recv_parts(const struct call *call)
{
    return call->collective->recv_part_per_rank ? job.size : 1;
}

static size_t parts(const struct call *call)
{
    int send = call_send_parts(call), recv = call_recv_parts(call);
    return (size_t)(send > recv ? send : recv);
}

size_t call_fit_count(const struct call *call, size_t bytes)
{
    size_t part_bytes = bytes / parts(call);
    /* Otherwise an odd number of ranks would measure unaligned parts. */
    if (parts(call) > 1 && part_bytes > VECTOR_BYTES)
        part_bytes -= part_bytes % VECTOR_BYTES;
    return part_bytes / chorale_type_bytes(call->type);
}

size_t call_part_bytes(const struct call *call)
{
    return call->count * chorale_type_bytes(call->type);
}

size_t call_bytes(const struct call *call)
{
    return parts(call) * call_part_bytes(call);
}

void call_place(struct call *call, const struct buffers *buffers, size_t offset)
{
    char *send = buffers->send + offset, *recv = buffers->recv + offset;
    if (call->in_place) {
        /* The smaller buffer is this rank's part of the larger. */
        send = recv;
        if (call_send_parts(call) < call_recv_parts(call))
            send += (size_t)job.rank * call_part_bytes(call);
        else if (call_recv_parts(call) < call_send_parts(call))
            recv += (size_t)job.rank * call_part_bytes(call);
    }
    call->send = send;
    call->recv = recv;
}
