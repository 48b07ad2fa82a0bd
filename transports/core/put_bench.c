#include "transports/core/put_bench.h"

#include <chorale/device/detail/tile.h>

#include "lib/backoff.h"

#define BENCH_LINK (SELF_TEST_LINK - 1)
#define MAX_CHUNKS 64
#define MIN_CHUNK_BYTES (256 * KIB)

static size_t chunk_bytes_for(size_t capacity)
{
    return max_u64(chorale_tile_stride(capacity, MAX_CHUNKS), MIN_CHUNK_BYTES);
}

static size_t box_bytes_for(size_t capacity)
{
    size_t chunk_bytes = chunk_bytes_for(capacity);
    return max_u64(divide_up(capacity, chunk_bytes), 1) * (CHORALE_LINE_BYTES + chunk_bytes);
}

void put_bench_add_needs(size_t capacity, struct link_needs *needs)
{
    needs->box_bytes = round_up(needs->box_bytes, CHORALE_LINE_BYTES) + box_bytes_for(capacity);
    needs->net_boxes[BENCH_LINK] =
        (struct net_box_needs){.bytes = box_bytes_for(capacity), .slots = MAX_CHUNKS};
}

/* On a mapped link the chunks are at the end of the boxes. */
static chorale_status find_link(struct links *links, uint32_t peer, size_t capacity,
                                struct chorale_link *link)
{
    chorale_status status = links_get(links, peer % links->job->size, BENCH_LINK, link);
    if (status == CHORALE_OK && !chorale_link_is_network(link)) {
        link->inbox += links->needs.box_bytes - box_bytes_for(capacity);
        link->outbox += links->needs.box_bytes - box_bytes_for(capacity);
    }
    return status;
}

chorale_status put_bench_open(struct links *links, size_t capacity, struct put_bench *bench)
{
    const struct job *job = links->job;
    *bench = (struct put_bench){.links = links, .chunk_bytes = chunk_bytes_for(capacity)};
    chorale_status status = find_link(links, job->rank + 1, capacity, &bench->next);
    if (status == CHORALE_OK)
        status = find_link(links, job->rank + job->size - 1, capacity, &bench->previous);
    if (status == CHORALE_OK && !chorale_link_is_network(&bench->next))
        status = links->device->ops->allocate(links->device, MEMORY_LOCAL, links->needs.box_bytes,
                                              &bench->source);
    return status;
}

void put_bench_close(struct put_bench *bench)
{
    const struct links *links = bench->links;
    if (bench->source)
        links->device->ops->release(links->device, MEMORY_LOCAL, links->needs.box_bytes,
                                    bench->source);
}

static char *chunk_in(const struct put_bench *bench, char *box, size_t chunk)
{
    return box + CHORALE_LINE_BYTES + chunk * (CHORALE_LINE_BYTES + bench->chunk_bytes);
}

static uint64_t *semaphore_of(char *chunk)
{
    return (uint64_t *)chunk - 1;
}

static chorale_status copy(const struct put_bench *bench, const void *from, size_t bytes, void *to)
{
    const struct device *device = bench->links->device;
    return device->ops->copy(device, from, bytes, to);
}

/* Copies between a user's buffer and the chunks of a box. */
static chorale_status copy_chunks(const struct put_bench *bench, char *buffer, char *box,
                                  size_t bytes, bool loads)
{
    chorale_status status = CHORALE_OK;
    for (size_t at = 0; buffer && at < bytes && status == CHORALE_OK; at += bench->chunk_bytes) {
        char *chunk = chunk_in(bench, box, at / bench->chunk_bytes);
        status = copy(bench, loads ? buffer + at : chunk, min_u64(bytes - at, bench->chunk_bytes),
                      loads ? chunk : buffer + at);
    }
    return status;
}

static void post_chunks(const struct put_bench *bench, size_t bytes, size_t chunks)
{
    net_lock(bench->links->net);
    for (size_t i = 0; i < chunks; i++) {
        size_t own = chorale_bytes_within(i * bench->chunk_bytes, bench->chunk_bytes, bytes);
        net_post(bench->links->net,
                 &(struct chorale_notice){semaphore_of(chunk_in(bench, bench->next.outbox, i)),
                                          bench->puts, (uint32_t)own, bench->next.posted_to});
    }
    net_unlock(bench->links->net);
}

/* On a mapped link one copy moves all chunks, so only the last semaphore is set. */
static chorale_status store_chunks(const struct put_bench *bench, size_t bytes, size_t chunks)
{
    chorale_status status =
        copy(bench, chunk_in(bench, bench->source, 0), bytes + (chunks - 1) * CHORALE_LINE_BYTES,
             chunk_in(bench, bench->next.outbox, 0));
    chorale_semaphore_fence();
    return status == CHORALE_OK
               ? copy(bench, &bench->puts, sizeof bench->puts,
                      semaphore_of(chunk_in(bench, bench->next.outbox, chunks - 1)))
               : status;
}

/* Returns whether anything moved. */
static bool progress_net(struct links *links, uint64_t idle_ns, bool *is_flushed)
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

static chorale_status await_chunks(const struct put_bench *bench, size_t chunks)
{
    struct job *job = bench->links->job;
    size_t awaited = chorale_link_is_network(&bench->previous) ? 0 : chunks - 1;
    struct backoff backoff = {0};
    chorale_status status = CHORALE_OK;
    uint64_t idle_ns = 0;
    for (bool is_flushed = false; status == CHORALE_OK && (awaited < chunks || !is_flushed);) {
        bool moved = progress_net(bench->links, idle_ns, &is_flushed);
        for (uint64_t seen = 0; is_flushed && awaited < chunks && status == CHORALE_OK; awaited++) {
            status = copy(bench, semaphore_of(chunk_in(bench, bench->previous.inbox, awaited)),
                          sizeof seen, &seen);
            if (seen < bench->puts)
                break;
            moved = true;
        }
        if (moved)
            backoff = (struct backoff){0};
        idle_ns = moved ? 0 : backoff_pause(&backoff);
        if (idle_ns >= job->settings.timeout_ns)
            return fail(CHORALE_ERR_TIMEOUT, "nothing came from %s within CHORALE_TIMEOUT",
                        job_name(job, bench->previous.peer).text);
        if (status == CHORALE_OK)
            status = fault_report(&job->fault);
    }
    chorale_semaphore_fence();
    links_flush(bench->links, NEVER); /* or the next put's signals could overtake these */
    return status;
}

chorale_status put_bench_put(struct put_bench *bench, const char *send, char *recv, size_t bytes)
{
    size_t chunks = max_u64(divide_up(bytes, bench->chunk_bytes), 1);
    bench->puts++;
    chorale_status status = copy_chunks(
        bench, (char *)send,
        chorale_link_is_network(&bench->next) ? bench->next.outbox : bench->source, bytes, true);
    if (status == CHORALE_OK && chorale_link_is_network(&bench->next))
        post_chunks(bench, bytes, chunks);
    else if (status == CHORALE_OK)
        status = store_chunks(bench, bytes, chunks);
    if (status == CHORALE_OK)
        status = await_chunks(bench, chunks);
    return status == CHORALE_OK ? copy_chunks(bench, recv, bench->previous.inbox, bytes, false)
                                : status;
}
