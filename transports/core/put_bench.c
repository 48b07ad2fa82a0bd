#include "transports/core/put_bench.h"

#include <chorale/device/detail/tile.h>

#include "lib/backoff.h"

#define MOST_CHUNKS 64
#define LEAST_CHUNK_BYTES (256 * KIB)

static size_t chunk_bytes_for(size_t capacity)
{
    return max_u64(chorale_tile_stride(capacity, MOST_CHUNKS), LEAST_CHUNK_BYTES);
}

static size_t room_for(size_t capacity)
{
    size_t chunk_bytes = chunk_bytes_for(capacity);
    return max_u64(divide_up(capacity, chunk_bytes), 1) * (CHORALE_LINE_BYTES + chunk_bytes);
}

void gauge_add_needs(size_t capacity, struct link_needs *needs)
{
    needs->box_bytes += room_for(capacity);
    needs->slots += MOST_CHUNKS;
    needs->least_depth = 1;
}

chorale_status gauge_open(struct links *links, size_t capacity, struct gauge *gauge)
{
    const struct job *job = links->job;
    *gauge = (struct gauge){.links = links,
                            .offset = links->needs.box_bytes - SPARE_BOX_BYTES - room_for(capacity),
                            .chunk_bytes = chunk_bytes_for(capacity)};
    chorale_status status = links_get(links, (job->rank + 1) % job->size, &gauge->next);
    if (status == CHORALE_OK)
        status = links_get(links, (job->rank + job->size - 1) % job->size, &gauge->previous);
    if (status == CHORALE_OK && !gauge->next.posted)
        status = links->device->ops->allocate(links->device, MEMORY_LOCAL, links->needs.box_bytes,
                                              &gauge->source);
    return status;
}

void gauge_close(struct gauge *gauge)
{
    const struct links *links = gauge->links;
    if (gauge->source)
        links->device->ops->release(links->device, MEMORY_LOCAL, links->needs.box_bytes,
                                    gauge->source);
}

static char *chunk_in(const struct gauge *gauge, char *box, size_t chunk)
{
    return box + gauge->offset + CHORALE_LINE_BYTES +
           chunk * (CHORALE_LINE_BYTES + gauge->chunk_bytes);
}

static uint64_t *semaphore_of(char *chunk)
{
    return (uint64_t *)chunk - 1;
}

static chorale_status copy(const struct gauge *gauge, const void *from, size_t bytes, void *to)
{
    const struct device *device = gauge->links->device;
    return device->ops->copy(device, from, bytes, to);
}

/* Between a user's buffer and the chunks of a box. */
static chorale_status copy_chunks(const struct gauge *gauge, char *buffer, char *box, size_t bytes,
                                  bool loads)
{
    chorale_status status = CHORALE_OK;
    for (size_t at = 0; buffer && at < bytes && status == CHORALE_OK; at += gauge->chunk_bytes) {
        char *chunk = chunk_in(gauge, box, at / gauge->chunk_bytes);
        status = copy(gauge, loads ? buffer + at : chunk, min_u64(bytes - at, gauge->chunk_bytes),
                      loads ? chunk : buffer + at);
    }
    return status;
}

static void post_chunks(const struct gauge *gauge, size_t bytes, size_t chunks)
{
    network_hold(gauge->links->network);
    for (size_t i = 0; i < chunks; i++) {
        size_t own = chorale_bytes_within(i * gauge->chunk_bytes, gauge->chunk_bytes, bytes);
        network_post(gauge->links->network,
                     &(struct chorale_notice){semaphore_of(chunk_in(gauge, gauge->next.outbox, i)),
                                              gauge->puts, (uint32_t)own, gauge->next.peer});
    }
    network_release(gauge->links->network);
}

/* One copy takes all chunks, and the last semaphore then speaks for them. */
static chorale_status store_chunks(const struct gauge *gauge, size_t bytes, size_t chunks)
{
    chorale_status status =
        copy(gauge, chunk_in(gauge, gauge->source, 0), bytes + (chunks - 1) * CHORALE_LINE_BYTES,
             chunk_in(gauge, gauge->next.outbox, 0));
    chorale_semaphore_fence();
    return status == CHORALE_OK
               ? copy(gauge, &gauge->puts, sizeof gauge->puts,
                      semaphore_of(chunk_in(gauge, gauge->next.outbox, chunks - 1)))
               : status;
}

/* Returns whether anything moved. */
static bool drive(struct links *links, uint64_t idle_ns, bool *is_flushed)
{
    *is_flushed = true;
    if (!links->network)
        return false;
    network_hold(links->network);
    bool moved = network_progress(links->network);
    *is_flushed = links_are_flushed(links, false, idle_ns);
    network_release(links->network);
    return moved;
}

static chorale_status await_chunks(const struct gauge *gauge, size_t chunks)
{
    struct job *job = gauge->links->job;
    size_t awaited = gauge->previous.posted ? 0 : chunks - 1;
    struct backoff backoff = {0};
    chorale_status status = CHORALE_OK;
    uint64_t idle_ns = 0;
    for (bool is_flushed = false; status == CHORALE_OK && (awaited < chunks || !is_flushed);) {
        bool moved = drive(gauge->links, idle_ns, &is_flushed);
        for (uint64_t seen = 0; is_flushed && awaited < chunks && status == CHORALE_OK; awaited++) {
            status = copy(gauge, semaphore_of(chunk_in(gauge, gauge->previous.inbox, awaited)),
                          sizeof seen, &seen);
            if (seen < gauge->puts)
                break;
            moved = true;
        }
        if (moved)
            backoff = (struct backoff){0};
        idle_ns = moved ? 0 : backoff_pause(&backoff);
        if (idle_ns >= job->settings.timeout_ns)
            return fail(CHORALE_ERR_TIMEOUT, "nothing came from %s within CHORALE_TIMEOUT",
                        job_name(job, gauge->previous.peer).text);
        if (status == CHORALE_OK)
            status = fault_report(&job->fault);
    }
    chorale_semaphore_fence();
    links_flush(gauge->links, NEVER); /* or the next put's signals could overtake these */
    return status;
}

chorale_status gauge_put(struct gauge *gauge, const char *send, char *recv, size_t bytes)
{
    size_t chunks = max_u64(divide_up(bytes, gauge->chunk_bytes), 1);
    gauge->puts++;
    chorale_status status = copy_chunks(
        gauge, (char *)send, gauge->next.posted ? gauge->next.outbox : gauge->source, bytes, true);
    if (status == CHORALE_OK && gauge->next.posted)
        post_chunks(gauge, bytes, chunks);
    else if (status == CHORALE_OK)
        status = store_chunks(gauge, bytes, chunks);
    if (status == CHORALE_OK)
        status = await_chunks(gauge, chunks);
    return status == CHORALE_OK ? copy_chunks(gauge, recv, gauge->previous.inbox, bytes, false)
                                : status;
}
