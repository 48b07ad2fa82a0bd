#include "perf/sweep/check.h"

#include <string.h>

#include "lib/base.h"
#include "perf/sweep/device.h"
#include "perf/sweep/job.h"
#include "perf/sweep/pattern.h"

/* A whole number of the pattern's periods, for any type. */
#define BOUNCE_BYTES (128 * PATTERN_MAX_BYTES)

/* A pinned bounce buffer for copies to and from the device. */
static char *bounce;

void check_open(void)
{
    bounce = device.allocate_pinned(BOUNCE_BYTES);
    job_require(bounce, "there is no room for %zu bytes of pinned memory", BOUNCE_BYTES);
}

void check_close(void)
{
    device.release_pinned(bounce);
}

static struct pattern part_pattern(const struct call *call, uint32_t seed, int part)
{
    /* Data that is only moved may use the whole range, as the inputs of a maximum do. */
    int op = call->collective->reduces ? call->op : CHORALE_MAX;
    return (struct pattern){call->type, op, job.size, (uint64_t)seed << 32 | (uint32_t)part};
}

/* Uploads one period, and doubles it on the device until there are `count` elements. */
static void fill(const struct call *call, char *to, size_t count, const struct pattern *pattern)
{
    size_t element_bytes = chorale_type_bytes(pattern->type);
    size_t period = min_u64(count, PATTERN_PERIOD), bytes = count * element_bytes;
    pattern_input(pattern, call->rank, period, bounce);
    device.copy(to, bounce, period * element_bytes);
    for (size_t done = period * element_bytes; done < bytes; done *= 2)
        device.copy(to + done, to, min_u64(done, bytes - done));
    device.sync();
}

void check_fill(const struct call *call, const struct buffers *buffers)
{
    struct pattern pattern = part_pattern(call, 0, 0);
    size_t count = buffers->bytes / chorale_type_bytes(call->type);
    device.select(call->local);
    fill(call, buffers->send, count, &pattern);
    fill(call, buffers->recv, count, &pattern);
}

void check_prepare(const struct call *call, uint32_t seed)
{
    device.select(call->local);
    device.set(call->recv, PATTERN_POISON, call_recv_bytes(call));
    for (int index = 0; index < call_send_parts(call); index++) {
        struct pattern pattern = part_pattern(call, seed, index);
        struct part part = call_send_part(call, index);
        fill(call, part.address, part.count, &pattern);
    }
}

static int64_t differences(const char *got, const char *want, size_t bytes, size_t element_bytes)
{
    if (memcmp(got, want, bytes) == 0)
        return 0;
    int64_t wrong = 0;
    for (size_t at = 0; at < bytes; at += element_bytes)
        wrong += memcmp(got + at, want + at, element_bytes) != 0;
    return wrong;
}

static int64_t count_wrong_in_part(const struct call *call, struct part part, const char *period)
{
    size_t element_bytes = chorale_type_bytes(call->type);
    size_t period_bytes = PATTERN_PERIOD * element_bytes, part_bytes = part.count * element_bytes;
    int64_t wrong = 0;
    for (size_t done = 0; done < part_bytes; done += BOUNCE_BYTES) {
        size_t bytes = min_u64(BOUNCE_BYTES, part_bytes - done);
        device.copy(bounce, part.address + done, bytes);
        device.sync();
        for (size_t at = 0; at < bytes; at += period_bytes)
            wrong +=
                differences(bounce + at, period, min_u64(period_bytes, bytes - at), element_bytes);
    }
    return wrong;
}

int64_t check_count_wrong(const struct call *call, uint32_t seed)
{
    device.select(call->local);
    int64_t wrong = 0;
    for (int part = 0; part < call_recv_parts(call); part++) {
        struct origin origin = call_origin(call, part);
        struct part got = call_recv_part(call, part);
        size_t count = min_u64(got.count, PATTERN_PERIOD);
        if (origin.rank == ORIGIN_NONE)
            continue;
        struct pattern pattern = part_pattern(call, seed, origin.part);
        char period[PATTERN_MAX_BYTES];
        if (origin.rank == ORIGIN_REDUCED)
            pattern_reduced(&pattern, count, period);
        else
            pattern_input(&pattern, origin.rank, count, period);
        wrong += count_wrong_in_part(call, got, period);
    }
    return wrong;
}
