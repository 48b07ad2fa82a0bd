#include "test/ranks/call.h"

#include <stdio.h>
#include <string.h>

#include "test/ranks/random.h"
#include "test/ranks/verdict.h"
#include "test/ranks/wait.h"
#include "test/support/reference.h"

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t message_bytes(const struct call *call)
{
    return call->count * reference_type_bytes(call->type);
}

struct extent call_extent(const struct call *call, const struct team *team)
{
    size_t bytes = message_bytes(call);
    switch (call->kind) {
    case ALLREDUCE:
        return (struct extent){bytes, bytes, 0};
    case ALLGATHER:
        return (struct extent){bytes, bytes * team->size, bytes * team->rank};
    case SEND:
        return (struct extent){bytes, 0, 0};
    case RECV:
        return (struct extent){0, bytes, 0};
    default:
        return (struct extent){0};
    }
}

static void repeat(char *data, size_t period_bytes, size_t bytes)
{
    for (size_t done = period_bytes; done < bytes; done *= 2)
        memcpy(data + done, data, smaller(done, bytes - done));
}

/* Random bytes whatever the type, since moving data must keep the bits of a NaN too. */
static void write_message(const struct call *call, uint64_t seed, int from, int to, void *out)
{
    size_t bytes = message_bytes(call);
    seed = seed_with(seed_with(seed, from), to);
    reference_fill(CHORALE_UINT8, CHORALE_SUM, seed, 0, smaller(bytes, PERIOD), out);
    repeat(out, PERIOD, bytes);
}

/* The reference ties some choices to the index alone, so the seed also picks where to start. */
static void write_operand_period(const struct call *call, uint64_t seed, int rank, void *out)
{
    (call->edges ? reference_fill_edges : reference_fill)(
        call->type, call->op, seed_with(seed, rank), seed >> 32, smaller(call->count, PERIOD), out);
}

static void write_reduced_period(const struct call *call, const struct team *team, uint64_t seed,
                                 const void *input, void *out)
{
    static uint64_t periods[MAX_RANKS][PERIOD];
    const void *operands[MAX_RANKS];
    for (int rank = 0; rank < team->size; rank++) {
        operands[rank] = call->chained ? input : periods[rank];
        if (!call->chained)
            write_operand_period(call, seed, rank, periods[rank]);
    }
    reference_reduce(call->type, call->op, operands, team->node_of, team->size,
                     smaller(call->count, PERIOD), out);
}

void call_write_input(const struct call *call, const struct team *team, uint64_t seed, void *input)
{
    if (call->kind == ALLREDUCE) {
        write_operand_period(call, seed, team->rank, input);
        repeat(input, PERIOD * reference_type_bytes(call->type), message_bytes(call));
    } else if (call->kind == ALLGATHER) {
        write_message(call, seed, team->rank, team->size, input);
    } else if (call->kind == SEND) {
        write_message(call, seed, team->rank, call->peer, input);
    }
}

void call_write_output(const struct call *call, const struct team *team, uint64_t seed,
                       const void *input, void *output)
{
    size_t bytes = message_bytes(call);
    if (call->kind == ALLREDUCE) {
        write_reduced_period(call, team, seed, input, output);
        repeat(output, PERIOD * reference_type_bytes(call->type), bytes);
    } else if (call->kind == ALLGATHER) {
        for (int rank = 0; rank < team->size; rank++)
            write_message(call, seed, rank, team->size, (char *)output + rank * bytes);
    } else if (call->kind == RECV) {
        write_message(call, seed, call->peer, team->rank, output);
    }
}

void poison(void *output, size_t bytes)
{
    unsigned char *at = output;
    for (uint64_t word; bytes >= sizeof word; at += sizeof word, bytes -= sizeof word) {
        memcpy(&word, at, sizeof word);
        word = ~word;
        memcpy(at, &word, sizeof word);
    }
    for (; bytes > 0; at++, bytes--)
        *at = ~*at;
}

chorale_status call_make(const struct call *call, const struct team *team, const void *input,
                         void *output)
{
    chorale_comm *comm = team->comms[call->comm];
    chorale_stream stream = team->device->streams[call->stream];
    if (call->delay_s > 0)
        sleep_s(call->delay_s);
    switch (call->kind) {
    case ALLREDUCE:
        return chorale_allreduce(input, output, call->count, call->type, call->op, comm, stream);
    case ALLGATHER:
        return chorale_allgather(input, output, call->count, call->type, comm, stream);
    case SEND:
        return chorale_send(input, call->count, call->type, call->peer, comm, stream);
    case RECV:
        return chorale_recv(output, call->count, call->type, call->peer, comm, stream);
    case GROUP_BEGIN:
        return chorale_group_begin();
    case GROUP_END:
        return chorale_group_end();
    case RING:
        break;
    }
    die("a ring is several calls, which batch_add() spells out");
}

const char *call_describe(const struct call *call)
{
    static const char *const names[] = {
        [ALLREDUCE] = "allreduce", [ALLGATHER] = "allgather", [RING] = "ring",
        [SEND] = "send",           [RECV] = "recv",           [GROUP_BEGIN] = "group_begin",
        [GROUP_END] = "group_end",
    };
    if (call->kind == GROUP_BEGIN || call->kind == GROUP_END)
        return names[call->kind];

    static char text[160];
    char detail[32] = "";
    if (call->kind == ALLREDUCE)
        snprintf(detail, sizeof detail, ", %s", chorale_op_name(call->op));
    else if (call->kind == SEND || call->kind == RECV)
        snprintf(detail, sizeof detail, ", peer %d", call->peer);
    snprintf(text, sizeof text, "%s(%zu %s%s%s%s%s)", names[call->kind], call->count,
             chorale_type_name(call->type), detail, call->in_place ? ", in place" : "",
             call->stagger ? ", staggered" : "", call->edges ? ", edge values" : "");
    return text;
}
