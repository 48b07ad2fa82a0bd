#include "perf/sweep/buffers.h"

#include <stdlib.h>

#include "perf/sweep/device.h"

#define VECTOR_BYTES 16

void buffers_open(char *send, char *recv, size_t bytes, struct buffers *buffers)
{
    job_require(send && recv, "there is no room for two buffers of %zu bytes; lower -e", bytes);
    buffers->send = send;
    buffers->recv = recv;
    buffers->bytes = bytes;
    buffers->counts = job_calloc(2 * (size_t)job.size, sizeof *buffers->counts);
    buffers->offsets = buffers->counts + job.size;
}

void buffers_close(struct buffers *buffers, void (*release)(void *memory))
{
    release(buffers->send);
    release(buffers->recv);
    free(buffers->counts);
}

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
    size_t part_bytes = call->collective->id == BARRIER ? 0 : bytes / parts(call);
    /* Without this, an odd number of ranks would measure unaligned parts. */
    if (parts(call) > 1 && part_bytes > VECTOR_BYTES)
        part_bytes -= part_bytes % VECTOR_BYTES;
    return part_bytes / chorale_type_bytes(call->type);
}

size_t call_bytes(const struct call *call)
{
    return parts(call) * call->count * chorale_type_bytes(call->type);
}

/* Uneven parts alternate between 1.5 and 0.5 times the count, so their sum stays the same. In an
 * alltoall the pattern rotates with the rank, so that each sender and its receiver agree. */
static size_t part_count(const struct call *call, int part)
{
    const struct collective *collective = call->collective;
    size_t per_vector = VECTOR_BYTES / chorale_type_bytes(call->type);
    size_t change = collective->is_uneven ? call->count / 2 / per_vector * per_vector : 0;
    if (collective->send_part_per_rank && collective->recv_part_per_rank)
        part = (part + call->rank) % job.size;
    return part % 2              ? call->count - change
           : part + 1 < job.size ? call->count + change
                                 : call->count;
}

void call_bind(struct call *call, int local, const struct buffers *buffers)
{
    call->local = local;
    call->rank = job_rank(local);
    call->stream = local_ranks[local].stream;
    call->counts = buffers->counts;
    call->offsets = buffers->offsets;
    for (int part = 0; part < job.size; part++) {
        buffers->counts[part] = part_count(call, part);
        buffers->offsets[part] = part ? buffers->offsets[part - 1] + buffers->counts[part - 1] : 0;
    }
    call->send = (call->in_place ? buffers->recv : buffers->send) + call->shift_bytes;
    call->recv = buffers->recv + call->shift_bytes;
    /* In place, the smaller buffer is this rank's part of the larger. */
    if (call->in_place && call_send_parts(call) < call_recv_parts(call))
        call->send = call_recv_part(call, call->rank).address;
    else if (call->in_place && call_recv_parts(call) < call_send_parts(call))
        call->recv = call_send_part(call, call->rank).address;
}

/* `part` is ignored for a buffer that has only one. */
static struct part part_of(const struct call *call, char *buffer, bool per_rank, int part)
{
    if (!per_rank)
        return (struct part){buffer, call->counts[call->rank]};
    return (struct part){buffer + call->offsets[part] * chorale_type_bytes(call->type),
                         call->counts[part]};
}

struct part call_send_part(const struct call *call, int part)
{
    return part_of(call, call->send, call->collective->send_part_per_rank, part);
}

struct part call_recv_part(const struct call *call, int part)
{
    return part_of(call, call->recv, call->collective->recv_part_per_rank, part);
}

static size_t buffer_bytes(const struct call *call, bool per_rank)
{
    return per_rank ? call_bytes(call) : call->counts[call->rank] * chorale_type_bytes(call->type);
}

size_t call_send_bytes(const struct call *call)
{
    return buffer_bytes(call, call->collective->send_part_per_rank);
}

size_t call_recv_bytes(const struct call *call)
{
    return buffer_bytes(call, call->collective->recv_part_per_rank);
}
