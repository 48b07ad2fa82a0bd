/* The CPU executor works in the caller's thread, and posts its own notices. A batch's collectives
 * run one after another, beside its transfers. */
#include "collectives/cpu/executor.h"

#include <stdlib.h>
#include <string.h>

#include "collectives/cpu/run.h"
#include "collectives/exec/blame.h"

struct cpu {
    struct workshop *shop;
    chorale_outlet outlet;
    struct batch batch;
    uint32_t calls_finished; /* of the batch */
    uint64_t calls_started;  /* ever */
    uint64_t warned_ns;
    uint32_t awaited_peer; /* with the call: the last thing that a poll found blocked */
    struct chorale_signature awaited_call;
    struct run run;
    struct queue_state queues[CHORALE_MAX_TRANSFERS];
};

static chorale_status cpu_open(struct workshop *shop, void **state)
{
    struct cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return fail_memory("the CPU executor");
    if (shop->links.posted)
        cpu->outlet = (chorale_outlet){shop->links.posted->post, shop->links.posted_state};
    cpu->shop = cpu->run.shop = shop;
    cpu->run.outlet = &cpu->outlet;
    cpu->run.courier.slots = shop->layout.channels[CHANNEL_UP].depth *
                             (uint32_t)max_u64(shop->job.topology.largest_node - 1, 1);
    *state = cpu;
    return CHORALE_OK;
}

static chorale_status start_next_call(struct cpu *cpu)
{
    if (cpu->calls_finished == cpu->batch.call_count)
        return CHORALE_OK;
    return run_start(&cpu->run, &cpu->batch.calls[cpu->calls_finished], cpu->calls_started++);
}

static chorale_status cpu_submit(void *state, const struct batch *batch)
{
    struct cpu *cpu = state;
    cpu->batch = *batch;
    cpu->calls_finished = 0;
    chorale_status status = CHORALE_OK;
    for (uint32_t i = 0; i < batch->transfer_count && status == CHORALE_OK; i++) {
        cpu->queues[i] = (struct queue_state){0};
        status = wiring_require(&cpu->shop->wiring, batch->transfers[i].peer);
    }
    return status == CHORALE_OK ? start_next_call(cpu) : status;
}

/* Done only if both are. */
static enum progress combine(enum progress a, enum progress b)
{
    return a == PROGRESS_DONE ? b : b == PROGRESS_DONE || a > b ? a : b;
}

static enum progress advance_calls(struct cpu *cpu)
{
    if (cpu->calls_finished == cpu->batch.call_count)
        return PROGRESS_DONE;
    enum progress progress = run_advance(&cpu->run);
    cpu->awaited_peer = cpu->run.awaited_peer;
    cpu->awaited_call = cpu->run.signature;
    if (progress != PROGRESS_DONE || ++cpu->calls_finished == cpu->batch.call_count)
        return progress;
    return start_next_call(cpu) == CHORALE_OK ? PROGRESS_SOME : PROGRESS_NONE;
}

static enum progress advance_transfers(struct cpu *cpu, bool sends)
{
    const struct batch *batch = &cpu->batch;
    struct workshop *shop = cpu->shop;
    struct transfer_work work = {.list = batch->transfers,
                                 .states = cpu->queues,
                                 .links = shop->wiring.table,
                                 .lanes = &shop->layout.channels[CHANNEL_PAIR],
                                 .outlet = &cpu->outlet,
                                 .most_workers = 1};
    struct transfer_outcome outcome =
        transfers_advance((struct chorale_crew){.size = 1}, &work, sends ? 0 : batch->send_count,
                          sends ? batch->send_count : batch->transfer_count, sends);
    if (!outcome.transfer)
        return PROGRESS_DONE;
    if (outcome.state == CHORALE_TILE_MOVING)
        return PROGRESS_SOME;
    cpu->awaited_peer = outcome.transfer->peer;
    cpu->awaited_call = signature_of_waiting_transfer(outcome.transfer->bytes, sends);
    if (outcome.state == CHORALE_TILE_MISMATCH)
        blame_mismatch(&shop->job, cpu->awaited_peer, cpu->awaited_call, outcome.theirs);
    return PROGRESS_NONE;
}

/* Nobody drives the transport between calls, so a call lasts until its data has left. */
static enum progress advance_network(struct links *links, uint64_t idle_ns, enum progress rest)
{
    bool moved = links->posted->progress(links->posted_state);
    if (rest == PROGRESS_DONE && links->posted->is_flushed(links->posted_state, false))
        return PROGRESS_DONE;
    if (rest == PROGRESS_DONE && !moved)
        links_check_delivery(links, idle_ns);
    return moved || rest == PROGRESS_SOME ? PROGRESS_SOME : PROGRESS_NONE;
}

static enum progress cpu_poll(void *state, uint64_t idle_ns)
{
    struct cpu *cpu = state;
    enum progress progress = PROGRESS_DONE;
    if (cpu->batch.transfer_count) {
        progress = advance_transfers(cpu, true);
        progress = combine(progress, advance_transfers(cpu, false));
    }
    progress = combine(progress, advance_calls(cpu));
    if (progress == PROGRESS_NONE && idle_ns)
        blame_wait(&cpu->shop->job, cpu->awaited_peer, cpu->awaited_call, idle_ns, &cpu->warned_ns);
    if (cpu->shop->links.posted)
        progress = advance_network(&cpu->shop->links, idle_ns, progress);
    if (progress == PROGRESS_DONE)
        cpu->batch.call_count = cpu->batch.transfer_count = cpu->calls_finished = 0;
    return progress;
}

const struct executor_ops cpu_executor = {
    .blocks = true, .open = cpu_open, .submit = cpu_submit, .poll = cpu_poll, .close = free};
