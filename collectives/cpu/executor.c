#include "collectives/cpu/executor.h"

#include <stdlib.h>

#include "collectives/cpu/direct.h"
#include "collectives/cpu/queues.h"
#include "collectives/cpu/run.h"
#include "collectives/cpu/shared_ring.h"
#include "collectives/cpu/stages.h"
#include "collectives/exec/diagnose.h"

/* Each wait is timed separately, so that traffic with one peer cannot hide a stall on another.
 * Timing happens when nothing moves, and otherwise only this often, to keep the clock out of short
 * calls. */
#define POLLS_PER_TIMING 256

struct cpu {
    struct exec_context *ctx;
    chorale_notice_sink sink;
    struct queues queues;
    uint64_t polls, warned_ns;
    uint32_t found_waiters; /* the first collective finds those of all ranks */

    /* The batches that have collectives left, oldest first. */
    STAILQ_HEAD(, batch) batches;
    uint64_t calls_started;
    struct call_log call_log;
    struct chorale_signature signature; /* of the latest */
    bool is_running, is_on_ring;
    bool is_closing;                 /* it has ended, and a local stage is next */
    uint64_t blocked_since_ns;       /* 0 if it has moved since it was last timed */
    struct awaited_ranks awaited[2]; /* see run_note_wait() */
    struct cpu_scratch bounce_memory;
    struct stage_run stages;
    struct shared_ring ring;
    struct run run;
};

static chorale_status cpu_open(struct exec_context *ctx, void **state)
{
    struct cpu *cpu = *state = calloc(1, sizeof *cpu);
    if (!cpu)
        return fail_memory("the CPU executor");
    cpu->ctx = ctx;
    shared_ring_init(ctx, &cpu->ring);
    STAILQ_INIT(&cpu->batches);
    diagnose_begin(&ctx->job, &cpu->call_log);
    if (ctx->links.net)
        cpu->sink = net_host_sink(ctx->links.net);
    cpu->calls_started = ctx->layout.first_count;
    run_init(ctx, &cpu->sink, &cpu->run);
    return queues_open(&cpu->run, &cpu->queues);
}

static void cpu_close(void *state)
{
    struct cpu *cpu = state;
    diagnose_end(&cpu->ctx->job);
    queues_close(&cpu->queues);
    free(cpu->bounce_memory.base);
    free(cpu->stages.scratch.base);
    free(cpu);
}

/* With a network, peers cannot wake this rank for all that it waits for. Links may be made on first
 * use, so this follows each request for one. */
static void find_waiter(struct cpu *cpu, uint32_t rank)
{
    const struct exec_context *ctx = cpu->ctx;
    struct waiters *waiters = &cpu->run.waiters;
    if (ctx->links.net || rank == ctx->job.rank)
        return;
    const size_t offset = ctx->layout.waiter_offset;
    waiters->own = (struct waiter *)(links_shared_memory(&ctx->links, ctx->job.rank) + offset);
    waiters->peers[rank] = (struct waiter *)(links_shared_memory(&ctx->links, rank) + offset);
    waiters->count = ctx->job.size;
}

static const struct waiters *cpu_waiters(void *state)
{
    const struct waiters *waiters = &((struct cpu *)state)->run.waiters;
    return waiters->own ? waiters : NULL;
}

static chorale_status cpu_submit(void *state, struct batch *batch)
{
    struct cpu *cpu = state;
    for (uint32_t i = 0; i < batch->transfer_count; i++) {
        struct transfer_path path;
        chorale_status status =
            link_table_require_transfer(&cpu->ctx->link_table, &batch->transfers[i], &path);
        if (status != CHORALE_OK)
            return status;
        find_waiter(cpu, batch->transfers[i].peer);
    }
    for (; batch->call_count && cpu->found_waiters < cpu->ctx->job.size; cpu->found_waiters++)
        find_waiter(cpu, cpu->found_waiters);
    chorale_status status =
        batch->bounce ? cpu_bounce_start_transfers(&cpu->ctx->job, batch) : CHORALE_OK;
    if (status != CHORALE_OK)
        return status;
    batch->calls_finished = 0;
    batch->is_cancelled = false;
    batch->unfinished = batch->queue_count + 1;
    queues_add(&cpu->queues, batch);
    if (batch->call_count)
        STAILQ_INSERT_TAIL(&cpu->batches, batch, call_link);
    else
        batch_end_part(&cpu->queues, batch);
    return CHORALE_OK;
}

static void end_calls(struct cpu *cpu)
{
    struct batch *batch = STAILQ_FIRST(&cpu->batches);
    STAILQ_REMOVE_HEAD(&cpu->batches, call_link);
    batch_end_part(&cpu->queues, batch);
}

/* A compound call then has its next collective in `stages`. */
static chorale_status open_call(struct cpu *cpu, struct call *call)
{
    struct job *job = &cpu->ctx->job;
    chorale_status status =
        call->bounce ? cpu_bounce_start_call(job, &cpu->bounce_memory, call) : CHORALE_OK;
    return status == CHORALE_OK && call->compound ? stage_run_advance(job, call, &cpu->stages)
                                                  : status;
}

/* Returns whether it moved. A local stage waits until the collective's data has left: it may take
 * long, and the peers would have to wait that out. */
static bool close_collective(struct cpu *cpu, struct batch *batch, uint64_t idle_ns)
{
    struct job *job = &cpu->ctx->job;
    struct links *links = &cpu->ctx->links;
    const struct call *call = &batch->calls[batch->calls_finished];
    cpu->is_closing = cpu->stages.next && *cpu->stages.next < LOCAL_STAGES && links->net &&
                      !links_are_flushed(links, false, idle_ns);
    if (cpu->is_closing ||
        (cpu->stages.next && stage_run_advance(job, call, &cpu->stages) != CHORALE_OK))
        return false;
    if (cpu->stages.next)
        return true;
    if (call->bounce && !call->is_refused && cpu_bounce_finish_call(job, call) != CHORALE_OK)
        return false;
    if (++batch->calls_finished == batch->call_count)
        end_calls(cpu);
    return true;
}

static chorale_status start_collective(struct cpu *cpu, struct call *whole)
{
    chorale_status status =
        cpu->stages.next || whole->is_refused ? CHORALE_OK : open_call(cpu, whole);
    if (status != CHORALE_OK)
        return status;
    const struct call *call = cpu->stages.next ? &cpu->stages.call : whole;
    uint64_t number = cpu->calls_started++;
    cpu->signature = signature_numbered(signature_of_call(call), number);
    call_log_write(&cpu->call_log, number, cpu->signature);
    if (call->is_refused)
        return CHORALE_OK;
    cpu->is_on_ring = shared_ring_start(&cpu->ring, call, cpu->signature);
    return cpu->is_on_ring ? CHORALE_OK : run_start(&cpu->run, call, number);
}

/* Returns whether the collective moved. */
static bool advance_call(struct cpu *cpu, uint64_t idle_ns)
{
    struct batch *batch = STAILQ_FIRST(&cpu->batches);
    if (cpu->is_closing)
        return close_collective(cpu, batch, idle_ns);
    struct call *call = &batch->calls[batch->calls_finished];
    const bool starts = !cpu->is_running; /* which may publish addresses */
    if (starts && start_collective(cpu, call) != CHORALE_OK)
        return false;
    enum progress progress = call->is_refused  ? PROGRESS_DONE
                             : cpu->is_on_ring ? shared_ring_advance(&cpu->ring, cpu->run.awaited)
                                               : run_advance(&cpu->run);
    cpu->is_running = progress != PROGRESS_DONE;
    if (progress == PROGRESS_NONE && !starts)
        return false;
    for (uint32_t i = 0; i < cpu->run.waiters.count; i++)
        waiter_wake(cpu->run.waiters.peers[i]);
    cpu->blocked_since_ns = 0;
    return cpu->is_running || close_collective(cpu, batch, 0);
}

/* Reports a long wait. It names the peers of the longest wait, and those of all waits that are at
 * least half as long. */
static void time_waits(struct cpu *cpu)
{
    uint64_t now_ns = clock_ns();
    struct chorale_signature call;
    uint64_t longest_ns = queues_time_waits(&cpu->queues, now_ns, &call);
    if (cpu->is_running && !cpu->blocked_since_ns)
        cpu->blocked_since_ns = now_ns;
    uint64_t call_ns = cpu->is_running ? now_ns - cpu->blocked_since_ns : 0;
    longest_ns = max_u64(longest_ns, call_ns);
    if (!longest_ns)
        return;
    struct awaited_ranks *awaited = cpu->awaited;
    if (2 * call_ns >= longest_ns) {
        call = cpu->signature;
        for (uint32_t i = 0; i < awaited[1].count; i++)
            awaited_ranks_add(awaited, awaited[1].ranks[i]);
    } else {
        awaited->count = 0;
    }
    queues_list_blocked(&cpu->queues, now_ns - longest_ns / 2, awaited);
    diagnose_wait(&cpu->ctx->job, awaited, call, longest_ns, &cpu->warned_ns);
}

static bool has_work(const struct cpu *cpu)
{
    return !STAILQ_EMPTY(&cpu->batches) || !LIST_EMPTY(&cpu->queues.active);
}

static enum progress advance_work(struct cpu *cpu, uint64_t idle_ns)
{
    bool is_timed = idle_ns || ++cpu->polls % POLLS_PER_TIMING == 0;
    cpu->run.awaited = is_timed ? cpu->awaited : NULL;
    if (is_timed)
        cpu->awaited[0].count = cpu->awaited[1].count = 0;
    bool moved = !LIST_EMPTY(&cpu->queues.active) && queues_advance(&cpu->queues);
    moved |= !STAILQ_EMPTY(&cpu->batches) && advance_call(cpu, idle_ns);
    if (!has_work(cpu))
        return cpu->queues.has_lost_output ? PROGRESS_SOME : PROGRESS_DONE;
    if (is_timed)
        time_waits(cpu);
    return moved ? PROGRESS_SOME : PROGRESS_NONE;
}

static enum progress cpu_poll(void *state, uint64_t idle_ns)
{
    struct cpu *cpu = state;
    struct links *links = &cpu->ctx->links;
    if (!links->net)
        return advance_work(cpu, idle_ns);
    net_lock(links->net);
    enum progress progress = advance_work(cpu, idle_ns);
    bool moved = net_progress(links->net);
    /* The proxy would be slow to send the rest, so the work is not done until its data has left. */
    if (progress == PROGRESS_DONE && !links_are_flushed(links, false, moved ? 0 : idle_ns))
        progress = PROGRESS_NONE;
    if (has_work(cpu))
        net_unlock_paused(links->net);
    else
        net_unlock(links->net);
    return moved && progress == PROGRESS_NONE ? PROGRESS_SOME : progress;
}

static void cpu_cancel(void *state)
{
    struct cpu *cpu = state;
    net_revoke_windows(cpu->ctx->links.net);
    run_withdraw(&cpu->run);
    queues_cancel(&cpu->queues);
    while (!STAILQ_EMPTY(&cpu->batches)) {
        STAILQ_FIRST(&cpu->batches)->is_cancelled = true;
        end_calls(cpu);
    }
}

static chorale_status cpu_count_zero_copies(void *state, uint64_t *count)
{
    *count = chorale_semaphore_read(&((struct cpu *)state)->run.zero_copy_count);
    return CHORALE_OK;
}

const struct executor_ops cpu_executor = {.blocks = true,
                                          .open = cpu_open,
                                          .submit = cpu_submit,
                                          .poll = cpu_poll,
                                          .waiters = cpu_waiters,
                                          .cancel = cpu_cancel,
                                          .count_zero_copies = cpu_count_zero_copies,
                                          .close = cpu_close};
