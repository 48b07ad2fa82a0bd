/* Counts and offsets that do not fit in 32 bits. The buffers are too large for a host image, so
 * they are written and checked one chunk at a time. */
#include <string.h>

#include "test/harness/clock.h"
#include "test/ranks/cases.h"

#define BEYOND_32_BITS (4 * GIB + 1 * MIB + 13)

/* A whole number of periods, so that every chunk of a message has the same bytes. */
#define CHUNK_BYTES ((size_t)PERIOD * 1024)

static size_t chunk_at(size_t offset, size_t bytes)
{
    return bytes - offset < CHUNK_BYTES ? bytes - offset : CHUNK_BYTES;
}

static void write_chunks(const struct team *team, const char *chunk, size_t bytes, char *memory)
{
    for (size_t at = 0; at < bytes; at += CHUNK_BYTES)
        team->device->copy_now(memory + at, chunk, chunk_at(at, bytes));
}

static void check_chunks(const struct team *team, const char *chunk, const char *memory,
                         size_t begin, size_t bytes)
{
    static char got[CHUNK_BYTES];
    for (size_t at = 0; at < bytes && !case_failed(); at += CHUNK_BYTES) {
        team->device->copy_now(got, memory + begin + at, chunk_at(at, bytes));
        expect(memcmp(got, chunk, chunk_at(at, bytes)) == 0,
               "the output is wrong in the %zu bytes from %zu", chunk_at(at, bytes), begin + at);
    }
}

/* Leaves a third of the memory to whatever else the machine is doing. */
static bool memory_suffices(const struct team *team, size_t bytes)
{
    size_t needed = bytes * team->size / 2 * 3, available = team->device->free_bytes();
    if (needed > available)
        skip("it needs %zu GiB of free memory, and there are %zu", needed / GIB, available / GIB);
    return !any_rank(team->mpi, needed > available);
}

/* `call` is on bytes, and in place unless it has only one buffer. Its output has one part of
 * call.count bytes for each rank at most. */
static void run_huge(struct team *team, struct call call)
{
    struct caller caller = team_caller(team, &call);
    struct extent extent = call_extent(&call, &caller);
    size_t bytes = extent.output_bytes ? extent.output_bytes : extent.input_bytes;
    size_t parts = extent.output_bytes / call.count;
    if (!memory_suffices(team, bytes))
        return;

    static char chunk[CHUNK_BYTES];
    struct call sample = call;
    sample.count = CHUNK_BYTES;
    sample.seed = run_seed;
    char *wanted = cpu_device.allocate(team->size * CHUNK_BYTES);
    call_write_output(&sample, &caller, NULL, wanted);

    char *memory = team->device->allocate(bytes);
    for (size_t part = 0; part < bytes / call.count; part++) {
        if (extent.input_bytes && part * call.count == extent.input_offset) {
            call_write_input(&sample, &caller, chunk);
        } else {
            memcpy(chunk, wanted + part * CHUNK_BYTES, CHUNK_BYTES);
            poison(chunk, CHUNK_BYTES);
        }
        write_chunks(team, chunk, call.count, memory + part * call.count);
    }

    if (team_is_ok(team) &&
        EXPECT_OK(call_launch(&call, &caller, memory + extent.input_offset, memory)) &&
        EXPECT_OK(team_wait(team)))
        for (size_t part = 0; part < parts; part++)
            check_chunks(team, wanted + part * CHUNK_BYTES, memory, part * call.count, call.count);

    team_disconnect(team);
    team->device->release(memory, bytes);
    cpu_device.release(wanted, team->size * CHUNK_BYTES);
}

static void allreduce_takes_a_count_beyond_32_bits(struct team *team)
{
    run_huge(team,
             (struct call){.kind = ALLREDUCE, .type = CHORALE_UINT8, .count = BEYOND_32_BITS});
}

static void transfer_takes_a_count_beyond_32_bits(struct team *team)
{
    run_huge(team, (struct call){.kind = team->rank == 0 ? SEND : RECV,
                                 .type = CHORALE_UINT8,
                                 .peer = 1 - team->rank,
                                 .count = BEYOND_32_BITS});
}

static void allgather_fills_an_output_beyond_32_bits(struct team *team)
{
    size_t count = BEYOND_32_BITS / team->size;
    run_huge(team, (struct call){.kind = ALLGATHER, .type = CHORALE_UINT8, .count = count});
}

static void allgather_takes_a_count_beyond_32_bits(struct team *team)
{
    run_huge(team,
             (struct call){.kind = ALLGATHER, .type = CHORALE_UINT8, .count = BEYOND_32_BITS});
}

const struct rank_case huge_cases[] = {
    CASE(allreduce_takes_a_count_beyond_32_bits, HUGE_COUNTS, 2),
    CASE(transfer_takes_a_count_beyond_32_bits, HUGE_COUNTS, 2),
    CASE(allgather_fills_an_output_beyond_32_bits, HUGE_COUNTS, 2),
    CASE(allgather_takes_a_count_beyond_32_bits, HUGE_COUNTS, 2),
    {0},
};
