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

void put_bench_add_needs(size_t capacity, struct link_needs *needs)
{
    needs->box_bytes += room_for(capacity);
    needs->slots += MOST_CHUNKS;
    needs->least_depth = 1;
}

chorale_status put_bench_open(struct links *links, size_t capacity, struct put_bench *put_bench)
{
    const struct job *job = links->job;
    *put_bench =
        (struct put_bench){.links = links,
                           .offset = links->needs.box_bytes - SPARE_BOX_BYTES - room_for(capacity),
                           .chunk_bytes = chunk_bytes_for(capacity)};
    chorale_status status = links_get(links, (job->rank + 1) % job->size, &put_bench->next);
    if (status == CHORALE_OK)
        status = links_get(links, (job->rank + job->size - 1) % job->size, &put_bench->previous);
    if (status == CHORALE_OK && !put_bench->next.posted)
        status = links->device->ops->allocate(links->device, MEMORY_LOCAL, links->needs.box_bytes,
                                              &put_bench->source);
    return status;
}

void put_bench_close(struct put_bench *put_bench)
{
    const struct links *links = put_bench->links;
    if (put_bench->source)
        links->device->ops->release(links->device, MEMORY_LOCAL, links->needs.box_bytes,
                                    put_bench->source);
}

static char *chunk_in(const struct put_bench *put_bench, char *box, size_t chunk)
{
    return box + put_bench->offset + CHORALE_LINE_BYTES +
           chunk * (CHORALE_LINE_BYTES + put_bench->chunk_bytes);
}

static uint64_t *semaphore_of(char *chunk)
{
    return (uint64_t *)chunk - 1;
}

static chorale_status copy(const struct put_bench *put_bench, const void *from, size_t bytes,
                           void *to)
{
    const struct device *device = put_bench->links->device;
    return device->ops->copy(device, from, bytes, to);
}

/* Between a user's buffer and the chunks of a box. */
static chorale_status copy_chunks(const struct put_bench *put_bench, char *buffer, char *box,
                                  size_t bytes, bool loads)
{
    chorale_status status = CHORALE_OK;
    for (size_t at = 0; buffer && at < bytes && status == CHORALE_OK;
         at += put_bench->chunk_bytes) {
        char *chunk = chunk_in(put_bench, box, at / put_bench->chunk_bytes);
        status = copy(put_bench, loads ? buffer + at : chunk,
                      min_u64(bytes - at, put_bench->chunk_bytes), loads ? chunk : buffer + at);
    }
    return status;
}

static void post_chunks(const struct put_bench *put_bench, size_t bytes, size_t chunks)
{
    net_lock(put_bench->links->net);
    for (size_t i = 0; i < chunks; i++) {
        size_t own =
            chorale_bytes_within(i * put_bench->chunk_bytes, put_bench->chunk_bytes, bytes);
        net_post(
            put_bench->links->net,
            &(struct chorale_notice){semaphore_of(chunk_in(put_bench, put_bench->next.outbox, i)),
                                     put_bench->puts, (uint32_t)own, put_bench->next.peer});
    }
    net_unlock(put_bench->links->net);
}

/* One copy takes all chunks, and the last semaphore then speaks for them. */
static chorale_status store_chunks(const struct put_bench *put_bench, size_t bytes, size_t chunks)
{
    chorale_status status = copy(put_bench, chunk_in(put_bench, put_bench->source, 0),
                                 bytes + (chunks - 1) * CHORALE_LINE_BYTES,
                                 chunk_in(put_bench, put_bench->next.outbox, 0));
    chorale_semaphore_fence();
    return status == CHORALE_OK
               ? copy(put_bench, &put_bench->puts, sizeof put_bench->puts,
                      semaphore_of(chunk_in(put_bench, put_bench->next.outbox, chunks - 1)))
               : status;
}

/* Returns whether anything moved. */
static bool drive(struct links *links, uint64_t idle_ns, bool *is_flushed)
{
    *is_flushed = true;
    if (!links->net)
        return false;
    net_lock(links->net);
    bool moved = net_progress(links->net);
    *is_flushed = links_are_flushed(links, false, idle_ns);
    net_unlock(links->net);
    return moved;
}

static chorale_status await_chunks(const struct put_bench *put_bench, size_t chunks)
{
    struct job *job = put_bench->links->job;
    size_t awaited = put_bench->previous.posted ? 0 : chunks - 1;
    struct backoff backoff = {0};
    chorale_status status = CHORALE_OK;
    uint64_t idle_ns = 0;
    for (bool is_flushed = false; status == CHORALE_OK && (awaited < chunks || !is_flushed);) {
        bool moved = drive(put_bench->links, idle_ns, &is_flushed);
        for (uint64_t seen = 0; is_flushed && awaited < chunks && status == CHORALE_OK; awaited++) {
            status = copy(put_bench,
                          semaphore_of(chunk_in(put_bench, put_bench->previous.inbox, awaited)),
                          sizeof seen, &seen);
            if (seen < put_bench->puts)
                break;
            moved = true;
        }
        if (moved)
            backoff = (struct backoff){0};
        idle_ns = moved ? 0 : backoff_pause(&backoff);
        if (idle_ns >= job->settings.timeout_ns)
            return fail(CHORALE_ERR_TIMEOUT, "nothing came from %s within CHORALE_TIMEOUT",
                        job_name(job, put_bench->previous.peer).text);
        if (status == CHORALE_OK)
            status = fault_report(&job->fault);
    }
    chorale_semaphore_fence();
    links_flush(put_bench->links, NEVER); /* or the next put's signals could overtake these */
    return status;
}

chorale_status put_bench_put(struct put_bench *put_bench, const char *send, char *recv,
                             size_t bytes)
{
    size_t chunks = max_u64(divide_up(bytes, put_bench->chunk_bytes), 1);
    put_bench->puts++;
    chorale_status status = copy_chunks(
        put_bench, (char *)send,
        put_bench->next.posted ? put_bench->next.outbox : put_bench->source, bytes, true);
    if (status == CHORALE_OK && put_bench->next.posted)
        post_chunks(put_bench, bytes, chunks);
    else if (status == CHORALE_OK)
        status = store_chunks(put_bench, bytes, chunks);
    if (status == CHORALE_OK)
        status = await_chunks(put_bench, chunks);
    return status == CHORALE_OK
               ? copy_chunks(put_bench, recv, put_bench->previous.inbox, bytes, false)
               : status;
}
