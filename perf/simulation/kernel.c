#include "perf/simulation/kernel.h"

#include <stdlib.h>

#include "perf/simulation/fabric.h"

struct queued_move {
    struct task task;
    struct model_rank *rank;
    uint32_t flow_count, notice_count;
    struct flow flows[MAX_FAN];
    struct model_notice notices[2 * MAX_FAN];
};

static void serve_move(struct task *task)
{
    struct queued_move *move = (struct queued_move *)task;
    engine_wait_for_flows(move->flows, move->flow_count);
    for (uint32_t i = 0; i < move->notice_count; i++)
        fabric_send(move->notices[i]);
    move->rank->moves_queued--;
    kernel_dispatch(move->rank);
    free(move);
}

static struct lane_end *lane_end_of(const struct model_rank *rank, const struct step *step,
                                    const struct lane_use *use)
{
    return &rank->links[use->link]->ends[step_side(step, use->sends)->lane_class][use->sends];
}

/* S1 or R1 of lane.h. */
static bool lanes_are_ready(const struct model_rank *rank, const struct step *step,
                            const struct joint_move *move)
{
    for (const struct lane_use *use = move->uses; use < move->uses + move->use_count; use++) {
        const struct lane_end *end = lane_end_of(rank, step, use);
        if (end->pieces >= end->semaphore + (use->sends ? end->depth : 0))
            return false;
    }
    return true;
}

static void add_store(const struct model_link *link, uint32_t bytes, struct queued_move *queued)
{
    struct flow flow = {link->owner->nvlink_port, link->far->owner->nvlink_port, bytes};
    if (queued->flow_count && queued->flows[queued->flow_count - 1].to == flow.to)
        queued->flows[queued->flow_count - 1].bytes += bytes;
    else
        queued->flows[queued->flow_count++] = flow;
}

static void queue_move(struct model_rank *rank, const struct step *step,
                       const struct joint_move *move)
{
    struct queued_move *queued = allocate_or_exit(1, sizeof *queued);
    queued->rank = rank;
    for (const struct lane_use *use = move->uses; use < move->uses + move->use_count; use++) {
        struct model_link *link = rank->links[use->link];
        struct lane_end *end = lane_end_of(rank, step, use);
        uint32_t bytes;
        if (link->medium == NVLINK && use->sends && use->bytes)
            add_store(link, use->bytes, queued);
        if (open_piece_add(&rank->call, step, use, &end->open, &bytes))
            queued->notices[queued->notice_count++] = (struct model_notice){
                link, step_side(step, use->sends)->lane_class, bytes, ++end->pieces, use->sends};
    }
    rank->moves_queued++;
    server_queue(&rank->kernel, &queued->task);
}

static bool step_is_done(const struct model_rank *rank, uint32_t index)
{
    return cursor_is_done(rank->cursors[index], &rank->call.tiling);
}

static bool advance_step(struct model_rank *rank, uint32_t index)
{
    const struct step *step = &rank->call.plan.steps[index];
    struct joint_move *move = &rank->next_moves[index];
    if (step_is_done(rank, index) || !lanes_are_ready(rank, step, move))
        return false;
    queue_move(rank, step, move);
    cursor_advance(&rank->cursors[index], step, &rank->call.tiling, move->items);
    joint_move_at(&rank->call, step, rank->cursors[index], move);
    return true;
}

static void begin_call(struct model_rank *rank)
{
    for (uint32_t i = 0; i < rank->call.plan.step_count; i++) {
        rank->cursors[i] = (struct cursor){0};
        joint_move_at(&rank->call, &rank->call.plan.steps[i], rank->cursors[i],
                      &rank->next_moves[i]);
    }
}

static bool call_is_done(const struct model_rank *rank)
{
    for (uint32_t i = 0; i < rank->call.plan.step_count; i++)
        if (!step_is_done(rank, i))
            return false;
    return !rank->moves_queued;
}

void kernel_dispatch(struct model_rank *rank)
{
    struct model *model = rank->model;
    if (rank->calls_done < model->calls && call_is_done(rank)) {
        model->end_us = engine_now_us();
        if (++rank->calls_done < model->calls)
            begin_call(rank);
    }
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (uint32_t i = 0; i < rank->call.plan.step_count; i++)
            has_moved |= advance_step(rank, i);
    }
    server_wake(&rank->kernel);
}

void kernel_start(struct model_rank *rank)
{
    server_init(serve_move, &rank->kernel);
    begin_call(rank);
    kernel_dispatch(rank);
}
