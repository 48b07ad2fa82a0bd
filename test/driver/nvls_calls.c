#include "test/driver/nvls_calls.h"

#include <string.h>

#include "test/driver/switch.h"
#include "test/support/reference.h"

#define HALF_BYTES (BUFFER_BYTES / 2)
#define USED_BYTES ((size_t)256 << 10) /* of each half */
#define GUARD_BYTES 64
#define POISON 0x77

char *buffers[MOCK_GPUS];
static char images[MOCK_GPUS][2][USED_BYTES];

void buffers_allocate_plain(void)
{
    for (int rank = 0; rank < fixture.size; rank++)
        SUCCEEDS(
            chorale_mem_alloc(CHORALE_MEM_MANAGED, rank, BUFFER_BYTES, (void **)&buffers[rank]));
}

void buffers_allocate_shareable(void)
{
    for (int rank = 0; rank < fixture.size; rank++)
        SUCCEEDS(
            chorale_mem_alloc(CHORALE_MEM_DEVICE, rank, BUFFER_BYTES, (void **)&buffers[rank]));
}

void buffers_free(void)
{
    for (int rank = 0; rank < fixture.size; rank++)
        SUCCEEDS(chorale_mem_free(buffers[rank]));
}

/* Offsets in a rank's buffer. */
struct layout {
    size_t input, input_count, output;
};

static int root_of(struct call_case call)
{
    return (int)(call.count % (size_t)fixture.size);
}

static struct layout layout_of(struct call_case call, int rank)
{
    size_t size = reference_type_bytes(call.type), own = (size_t)rank * call.count * size;
    size_t shift = call.is_staggered ? (size_t)(rank + 1) * size : 0;
    size_t parts = call.shape == SUM_FOR_EACH ? (size_t)fixture.size : 1;
    struct layout layout = {HALF_BYTES + GUARD_BYTES + 3 * shift, parts * call.count,
                            GUARD_BYTES + shift};
    if (call.is_in_place) {
        layout.input = layout.output + (call.shape == COPY_FROM_EACH ? own : 0);
        layout.output += call.shape == SUM_FOR_EACH ? own : 0;
    }
    return layout;
}

static char *in_image(int rank, size_t offset)
{
    return &images[rank][offset / HALF_BYTES][offset % HALF_BYTES];
}

void call_case_load(struct call_case call)
{
    static uint64_t seed;
    for (int rank = 0; rank < fixture.size; rank++) {
        struct layout layout = layout_of(call, rank);
        memset(images[rank], POISON, sizeof images[rank]);
        reference_fill(call.type, CHORALE_SUM, seed++, 0, layout.input_count,
                       in_image(rank, layout.input));
        for (size_t half = 0; half < 2; half++)
            memcpy(buffers[rank] + half * HALF_BYTES, images[rank][half], USED_BYTES);
    }
}

chorale_status call_case_enqueue(struct call_case call, int rank)
{
    struct layout layout = layout_of(call, rank);
    char *input = buffers[rank] + layout.input, *output = buffers[rank] + layout.output;
    chorale_comm *comm = fixture.comms[rank];
    size_t count = call.count;
    switch (call.shape) {
    case SUM_FOR_ALL:
        return chorale_allreduce(input, output, count, call.type, CHORALE_SUM, comm, NULL);
    case SUM_FOR_EACH:
        return chorale_reduce_scatter(input, output, count, call.type, CHORALE_SUM, comm, NULL);
    case COPY_FROM_EACH:
        return chorale_allgather(input, output, count, call.type, comm, NULL);
    default:
        return chorale_broadcast(rank == root_of(call) ? input : NULL, output, count, call.type,
                                 root_of(call), comm, NULL);
    }
}

/* Writes the output that a rank should get, and returns its size. */
static size_t write_result(struct call_case call, int rank, char *result)
{
    size_t bytes = call.count * reference_type_bytes(call.type);
    const void *inputs[MOCK_GPUS] = {0};
    for (int peer = 0; peer < fixture.size; peer++) {
        inputs[peer] = in_image(peer, layout_of(call, peer).input) +
                       (call.shape == SUM_FOR_EACH ? (size_t)rank * bytes : 0);
        if (call.shape == COPY_FROM_EACH)
            memcpy(result + (size_t)peer * bytes, inputs[peer], bytes);
        else if (call.shape == COPY_FROM_ROOT && peer == root_of(call))
            memcpy(result, inputs[peer], bytes);
    }
    if (call.shape <= SUM_FOR_EACH)
        reference_reduce(call.type, CHORALE_SUM, inputs, NULL, fixture.size, call.count, result);
    return call.shape == COPY_FROM_EACH ? (size_t)fixture.size * bytes : bytes;
}

static bool is_as_loaded(int rank, size_t half)
{
    return memcmp(buffers[rank] + half * HALF_BYTES, images[rank][half], USED_BYTES) == 0;
}

void call_case_check(struct call_case call)
{
    static char wanted[USED_BYTES];
    for (int rank = 0; rank < fixture.size; rank++)
        SUCCEEDS(chorale_comm_sync(fixture.comms[rank]));
    for (int rank = 0; rank < fixture.size; rank++) {
        size_t output = layout_of(call, rank).output;
        memcpy(wanted, images[rank][0], USED_BYTES);
        cr_assert_leq(output + write_result(call, rank, wanted + output) + GUARD_BYTES, USED_BYTES);
        cr_assert(memcmp(buffers[rank], wanted, USED_BYTES) == 0 && is_as_loaded(rank, 1),
                  "rank %d is wrong after shape %d on %zu of %s%s%s; %s", rank, call.shape,
                  call.count, chorale_type_name(call.type), call.is_in_place ? ", in place" : "",
                  call.is_staggered ? ", staggered" : "", mock_first_error());
    }
}

void call_case_expect_untouched(void)
{
    for (int rank = 0; rank < fixture.size; rank++)
        cr_assert(is_as_loaded(rank, 0) && is_as_loaded(rank, 1), "rank %d was written", rank);
}

void call_case_run(struct call_case call)
{
    call_case_load(call);
    for (int rank = 0; rank < fixture.size; rank++) {
        int before = switch_launches(rank);
        SUCCEEDS(call_case_enqueue(call, rank));
        cr_assert_eq(switch_launches(rank), before + 1);
    }
    call_case_check(call);
}
