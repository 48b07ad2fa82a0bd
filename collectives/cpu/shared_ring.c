#include "collectives/cpu/shared_ring.h"

#include <string.h>

#include "collectives/cpu/reduce.h"
#include "collectives/exec/diagnose.h"

#define CACHE_LINE_BYTES 64

/* Past the first few lines of a range, the CPU prefetches by itself. */
#define PREFETCHED_BYTES 512
#define CLAIMED_BYTES 4096

_Static_assert(RING_ENTRIES * sizeof(struct ring_entry) == RING_ENTRIES_BYTES, "as in the layout");

static struct ring_entry *entry_of(const struct shared_ring *ring, uint32_t rank, uint32_t number)
{
    return &ring->entries[rank][number % RING_ENTRIES];
}

/* Entries alternate between two halves, so one never needs the memory of the one before, and take
 * turns within them. Small ones so keep to a few pages. */
static uint32_t data_offset(const struct shared_ring *ring, uint32_t number, uint32_t bytes)
{
    number %= RING_ENTRIES;
    if (bytes <= sizeof ring->entries[0]->data)
        return (uint32_t)(number * sizeof(struct ring_entry) + offsetof(struct ring_entry, data));
    uint32_t half_bytes = ring->ctx->layout.ring_half_bytes;
    uint32_t stride = (uint32_t)round_up(bytes, CHORALE_LINE_BYTES);
    return RING_ENTRIES_BYTES + number % 2 * half_bytes +
           number / 2 % (half_bytes / stride) * stride;
}

static char *data_of(const struct shared_ring *ring, uint32_t rank, uint32_t offset)
{
    return (char *)ring->entries[rank] + offset;
}

/* Readers still hold the lines that they read last time. Taking them back overlaps a wait. */
static void claim_lines(const char *start, uint32_t bytes)
{
    for (uint32_t at = 0; at < min_u64(bytes, CLAIMED_BYTES); at += CACHE_LINE_BYTES)
#ifdef __x86_64__
        __asm__("prefetchw %0" : : "m"(start[at]));
#else
        __builtin_prefetch(start + at, 1);
#endif
}

/* By how many entries the peer's in that place is later than this rank's. */
static int32_t lead_of(uint64_t stamp, uint64_t own)
{
    return (int32_t)((stamp >> 32) - (own >> 32));
}

/* Names the first call that differs. The peer has replaced only entries that it found to match. */
static void report_mismatch(const struct shared_ring *ring, uint32_t peer, uint32_t number)
{
    struct job *job = &ring->ctx->job;
    uint32_t first = ring->finished;
    for (; first != number; first++) {
        uint64_t stamp = chorale_semaphore_read(&entry_of(ring, peer, first)->stamp);
        uint64_t own = ring->uses[first % RING_ENTRIES].stamp;
        if (stamp != own && !lead_of(stamp, own))
            break;
    }
    diagnose_mismatch(job, peer, entry_of(ring, job->rank, first)->signature,
                      entry_of(ring, peer, first)->signature);
}

/* Whether these ranks have published an entry that this one has, or a later one in its place. */
static bool have_published(struct shared_ring *ring, uint32_t ranks, uint32_t number,
                           struct awaited_ranks *awaited)
{
    const struct job *job = &ring->ctx->job;
    const uint32_t first = ranks == EVERY_RANK ? 0 : ranks;
    const uint32_t end = ranks == EVERY_RANK ? job->size : ranks + 1;
    const uint64_t own = ring->uses[number % RING_ENTRIES].stamp;
    uint64_t differences = 0;
    for (uint32_t peer = first; peer < end; peer++) /* with no branch, the misses overlap */
        differences |= chorale_semaphore_read(&entry_of(ring, peer, number)->stamp) ^ own;
    bool have_all = true;
    for (uint32_t peer = first; differences && peer < end; peer++) {
        uint64_t stamp = chorale_semaphore_read(&entry_of(ring, peer, number)->stamp);
        int32_t lead = lead_of(stamp, own);
        if (lead > 0 || stamp == own)
            continue;
        if (lead == 0)
            report_mismatch(ring, peer, number);
        else if (awaited)
            awaited_ranks_add(awaited, peer);
        have_all = false;
    }
    if (have_all && ranks == EVERY_RANK)
        ring->finished = number;
    return have_all;
}

/* P1. It looks halfway back if that is enough, where the peers have most likely been. */
static bool make_room(struct shared_ring *ring, uint32_t start, uint32_t end,
                      struct awaited_ranks *awaited)
{
    const uint32_t open = ring->published - ring->finished;
    uint32_t needed = open == RING_ENTRIES - 1; /* the log has the waiting call too */
    for (uint32_t i = 0; start < end && i < open; i++) {
        const struct ring_use *use = &ring->uses[(ring->finished + i) % RING_ENTRIES];
        if (use->start < end && start < use->end)
            needed = i + 1;
    }
    return !needed || have_published(ring, EVERY_RANK,
                                     ring->finished + (uint32_t)max_u64(needed, open / 2), awaited);
}

/* The rest of P2, and P3. */
static void publish(struct shared_ring *ring, uint32_t start, uint32_t end)
{
    const uint64_t odd = 0x9e3779b97f4a7c15u;
    const uint32_t number = ring->published++, rank = ring->ctx->job.rank;
    uint64_t hash = ring->uses[(number - 1) % RING_ENTRIES].stamp;
    hash = ((hash + ring->signature.count) * odd + ring->signature.tag) * odd;
    uint64_t stamp = (uint64_t)ring->published << 32 | hash >> 32;
    ring->uses[number % RING_ENTRIES] = (struct ring_use){stamp, start, end};
    struct ring_entry *entry = entry_of(ring, rank, number);
    entry->signature = ring->signature;
    chorale_semaphore_fence();
    chorale_semaphore_set(&entry->stamp, stamp);
}

/* A range of the input, or of the output when the shares are collected. */
struct share {
    uint32_t offset, bytes;
};

/* What a rank takes of each sender's input. */
static struct share share_of(const struct shared_ring *ring, uint32_t rank)
{
    const struct single_hop *hop = &ring->hop;
    if (!ring->share_bytes)
        return (struct share){hop->input_has_parts ? rank * hop->part_bytes : 0, hop->part_bytes};
    uint32_t offset = (uint32_t)min_u64((uint64_t)rank * ring->share_bytes, hop->part_bytes);
    return (struct share){offset, (uint32_t)min_u64(ring->share_bytes, hop->part_bytes - offset)};
}

static bool publish_input(struct shared_ring *ring, struct awaited_ranks *awaited)
{
    const struct job *job = &ring->ctx->job;
    const struct single_hop *hop = &ring->hop;
    const uint32_t all_bytes = (uint32_t)single_hop_input_bytes(hop, job->size);
    const bool has_readers = single_hop_includes(hop->sender, job->rank) &&
                             (hop->receiver != job->rank || ring->share_bytes);
    const uint32_t bytes = has_readers ? all_bytes : 0;
    const uint32_t start = data_offset(ring, ring->published, all_bytes);
    if (!make_room(ring, start, start + bytes, awaited))
        return false;
    char *data = data_of(ring, job->rank, start);
    struct share own = share_of(ring, job->rank);
    if (bytes && own.bytes < bytes && own.bytes >= CACHE_LINE_BYTES) {
        uint32_t end = own.offset + own.bytes;
        memcpy(data, hop->input, own.offset);
        memcpy(data + end, hop->input + end, bytes - end);
    } else if (bytes) {
        store_policy_copy(&ring->store_policy, data, hop->input, bytes, true);
    }
    publish(ring, start, start + bytes);
    /* Programs repeat their calls. */
    uint32_t next = data_offset(ring, ring->published + (ring->share_bytes != 0), all_bytes);
    if (next != start && !store_policy_has_choice(bytes))
        claim_lines(data_of(ring, job->rank, next), bytes);
    claim_lines((char *)entry_of(ring, job->rank, ring->published), 1);
    return true;
}

/* Lists a range of every rank's data, and starts to fetch them all. */
static void list_sources(const struct shared_ring *ring, uint32_t offset, uint32_t bytes,
                         const char **sources)
{
    for (uint32_t rank = 0; rank < ring->ctx->job.size; rank++) {
        sources[rank] = data_of(ring, rank, offset);
        for (uint32_t at = 0; offset >= RING_ENTRIES_BYTES && at < min_u64(bytes, PREFETCHED_BYTES);
             at += CACHE_LINE_BYTES)
            __builtin_prefetch(sources[rank] + at);
    }
}

static void copy_out(const struct shared_ring *ring, char *to, const char *from, uint32_t bytes)
{
    if (to != from && ring->streams_output)
        store_policy_stream(to, from, bytes);
    else if (to != from)
        memcpy(to, from, bytes);
}

/* Reduces into the output, and a share also into the next entry. All peers have finished the
 * entries before the latest, so that one has room. */
static void reduce(struct shared_ring *ring, const char *const *sources, struct share own)
{
    const struct job *job = &ring->ctx->job;
    const struct call *call = ring->call;
    const uint32_t start = data_offset(ring, ring->published, ring->share_bytes);
    char *sinks[2];
    uint32_t sink_count = 0;
    if (single_hop_includes(ring->hop.receiver, job->rank))
        sinks[sink_count++] = ring->hop.output + (ring->share_bytes ? own.offset : 0);
    if (ring->share_bytes)
        sinks[sink_count++] = data_of(ring, job->rank, start);
    struct reduce_args args = {
        .op = call->op,
        .divisor = call->op == CHORALE_AVG ? job->size : 0,
        .sources = sources,
        .source_count =
            !ring->hop.prefix ? job->size : job->rank + (ring->hop.prefix == PREFIX_INCLUSIVE),
        .sinks = sinks,
        .sink_count = sink_count,
        .bytes = own.bytes};
    if (args.source_count)
        reduce_for_call(call, &args);
    if (ring->share_bytes)
        publish(ring, start, start + own.bytes);
}

static void receive(struct shared_ring *ring)
{
    const struct job *job = &ring->ctx->job;
    const struct single_hop *hop = &ring->hop;
    const struct share own = share_of(ring, job->rank);
    const uint32_t offset = ring->uses[(ring->published - 1) % RING_ENTRIES].start + own.offset;
    if (hop->sender != EVERY_RANK) {
        __builtin_prefetch(entry_of(ring, hop->sender, ring->published)); /* it may be ahead */
        copy_out(ring, hop->output,
                 hop->sender == job->rank ? hop->input + own.offset
                                          : data_of(ring, hop->sender, offset),
                 own.bytes);
        return;
    }
    const char *sources[MAX_NODE_RANKS];
    list_sources(ring, offset, own.bytes, sources);
    sources[job->rank] = hop->input + own.offset;
    if (hop->reduces)
        reduce(ring, sources, own);
    for (uint32_t rank = 0; !hop->reduces && rank < job->size; rank++)
        copy_out(ring, hop->output + (size_t)rank * own.bytes, sources[rank], own.bytes);
}

static void collect_shares(const struct shared_ring *ring)
{
    const struct job *job = &ring->ctx->job;
    const char *sources[MAX_NODE_RANKS];
    list_sources(ring, ring->uses[(ring->published - 1) % RING_ENTRIES].start, ring->share_bytes,
                 sources);
    for (uint32_t rank = 0; rank < job->size; rank++) {
        struct share share = share_of(ring, rank);
        if (rank != job->rank)
            reduce_copy_result(ring->call, ring->hop.output + share.offset, sources[rank],
                               share.bytes);
    }
}

/* Half of the entries' pieces fit the ring, so the sender is ahead while the others read. */
static void take_piece(struct shared_ring *ring)
{
    const uint32_t half_bytes = ring->ctx->layout.ring_half_bytes;
    ring->hop.part_bytes =
        (uint32_t)min_u64(ring->bytes_left, round_up(half_bytes / 4, CHORALE_LINE_BYTES));
    ring->bytes_left -= ring->hop.part_bytes;
}

void shared_ring_init(struct exec_context *ctx, struct shared_ring *ring)
{
    ring->ctx = ctx;
    ring->store_policy =
        (struct store_policy){RING_ENTRIES / 2, .has_many_readers = ctx->job.size > 2};
}

bool shared_ring_start(struct shared_ring *ring, const struct call *call,
                       struct chorale_signature signature)
{
    const struct exec_context *ctx = ring->ctx;
    const struct job *job = &ctx->job;
    if (!call->as_packets || !ctx->links.all_mapped || call->op == OP_PREMUL_SUM ||
        !inbox_fits_ring(&ctx->layout, call))
        return false;
    for (uint32_t rank = 0; !ring->entries[job->size - 1]; rank++)
        ring->entries[rank] =
            (struct ring_entry *)(links_shared_memory(&ctx->links, rank) + ctx->layout.ring_offset);
    ring->call = call;
    ring->signature = signature;
    ring->hop = single_hop_of(call);
    ring->bytes_left = single_hop_is_broadcast(call) ? call_input_bytes(call, job->size) : 0;
    ring->streams_output = ring->bytes_left && ring->bytes_left >= ctx->layout.stream_bytes;
    if (ring->bytes_left)
        take_piece(ring);
    bool splits = single_hop_can_split(&ring->hop) &&
                  ring->hop.part_bytes > planner_one_shot_bytes(&ctx->planner, call);
    ring->share_bytes = splits ? (uint32_t)plan_even_part_bytes(ring->hop.part_bytes, job->size,
                                                                call->function_bytes)
                               : 0;
    ring->phase = RING_PUBLISHING;
    return true;
}

static enum progress advance_piece(struct shared_ring *ring, struct awaited_ranks *awaited)
{
    const struct single_hop *hop = &ring->hop;
    const bool receives = single_hop_includes(hop->receiver, ring->ctx->job.rank);
    enum progress waiting = PROGRESS_NONE;
    if (ring->phase == RING_PUBLISHING) {
        if (!publish_input(ring, awaited))
            return waiting;
        if (!receives && !ring->share_bytes)
            return PROGRESS_DONE;
        ring->phase = RING_RECEIVING;
        waiting = PROGRESS_SOME;
    }
    if (ring->phase == RING_RECEIVING) {
        if (!have_published(ring, hop->sender, ring->published - 1, awaited)) /* P4 */
            return waiting;
        if (hop->part_bytes)
            receive(ring);
        if (!ring->share_bytes || !receives)
            return PROGRESS_DONE;
        ring->phase = RING_COLLECTING;
        waiting = PROGRESS_SOME;
    }
    if (!have_published(ring, EVERY_RANK, ring->published - 1, awaited))
        return waiting;
    collect_shares(ring);
    return PROGRESS_DONE;
}

enum progress shared_ring_advance(struct shared_ring *ring, struct awaited_ranks *awaited)
{
    struct single_hop *hop = &ring->hop;
    enum progress progress = advance_piece(ring, awaited);
    if (progress != PROGRESS_DONE || !ring->bytes_left)
        return progress;
    hop->input = hop->input ? hop->input + hop->part_bytes : NULL;
    hop->output += hop->part_bytes;
    take_piece(ring);
    ring->phase = RING_PUBLISHING;
    return PROGRESS_SOME;
}
