#include "collectives/algorithms/algorithms.h"

#include "lib/base.h"

const struct collective_traits collective_traits[SEND_RECV] = {
    [ALLREDUCE] = {"allreduce", HOLDS_ONE, HOLDS_ONE, .reduces = true},
    [REDUCE] = {"reduce", HOLDS_ONE, HOLDS_ONE, ROOT_RECEIVES, .reduces = true},
    [REDUCE_SCATTER] = {"reduce_scatter", HOLDS_ALL, HOLDS_ONE, .reduces = true},
    [REDUCE_SCATTERV] = {"reduce_scatterv", HOLDS_ALL, HOLDS_ONE, .reduces = true, .lists = 1},
    [ALLGATHER] = {"allgather", HOLDS_ONE, .output = HOLDS_ALL},
    [ALLGATHERV] = {"allgatherv", HOLDS_ONE, HOLDS_ALL, .lists = 1},
    [BROADCAST] = {"broadcast", HOLDS_ONE, HOLDS_ONE, .root = ROOT_SENDS},
    [GATHER] = {"gather", HOLDS_ONE, HOLDS_ALL, .root = ROOT_RECEIVES},
    [SCATTER] = {"scatter", HOLDS_ALL, HOLDS_ONE, .root = ROOT_SENDS},
    [ALLTOALL] = {"alltoall", HOLDS_ALL, .output = HOLDS_ALL},
    [ALLTOALLV] = {"alltoallv", HOLDS_ALL, HOLDS_ALL, .lists = 2},
    [BARRIER] = {.name = "barrier"},
};

uint64_t call_input_bytes(const struct call *call, uint32_t ranks)
{
    uint32_t parts = collective_traits[call->collective].input == HOLDS_ALL ? ranks : 1;
    return call->count * chorale_type_bytes(call->type) * parts;
}

static void lay_out(const struct rank_table *rank_table, const struct call *call, struct plan *plan)
{
    const struct collective_traits *traits = &collective_traits[call->collective];
    bool by_rank = traits->input == HOLDS_ALL || traits->output == HOLDS_ALL;
    plan->part_bytes = call->count * chorale_type_bytes(call->type);
    plan->message_bytes = plan->part_bytes * (by_rank ? rank_table->size : 1);
    plan->extent_count = traits->lists * rank_table->size;
    plan->output_list = traits->lists == 2 ? rank_table->size : 0;
    for (uint32_t i = 0; i < plan->extent_count; i++)
        plan->part_bytes = max_u64(plan->part_bytes, call->extents[i].bytes);

    uint64_t own_offset = traits->lists ? call->extents[rank_table->rank].offset
                          : by_rank     ? rank_table->rank * plan->part_bytes
                                        : 0;
    plan->input_origin = traits->input == HOLDS_ONE ? own_offset : 0;
    plan->output_origin = traits->output == HOLDS_ONE ? own_offset : 0;
}

void plan_call(const struct planner *planner, const struct call *call, struct plan *plan)
{
    /* A barrier is an allreduce of nothing, whose signatures still make the round. */
    static algorithm *const algorithms[SEND_RECV] = {
        [ALLREDUCE] = plan_allreduce,
        [REDUCE] = plan_reduce,
        [REDUCE_SCATTER] = plan_reduce_scatter,
        [REDUCE_SCATTERV] = plan_reduce_scatter,
        [ALLGATHER] = plan_allgather,
        [ALLGATHERV] = plan_allgather,
        [BROADCAST] = plan_broadcast,
        [GATHER] = plan_gather,
        [SCATTER] = plan_scatter,
        [ALLTOALL] = plan_alltoall,
        [ALLTOALLV] = plan_alltoall,
        [BARRIER] = plan_allreduce,
    };
    plan->step_count = 0;
    plan->has_part_ranks = plan->is_symmetric = plan->is_round_trip = false;
    lay_out(&planner->rank_table, call, plan);
    algorithms[call->collective](planner, call, plan);
    plan->is_symmetric &= planner->rank_table.size > 1 && !plan->extent_count;
}

static bool is_nobody(const struct side *side)
{
    return side->count == 1 && side->self == 0 && side->own == SELF_NOTHING;
}

void plan_add_step(struct plan *plan, const struct step *step)
{
    if (!is_nobody(&step->from) && !is_nobody(&step->to))
        plan->steps[plan->step_count++] = *step;
}
