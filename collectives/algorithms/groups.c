/* Plans for a node whose GPUs form groups that share a PCIe link to the rest, such as a switch's or
 * a socket's. They win once that link limits a call.
 *
 * Data that is only copied goes down a hierarchy of the groups, and so enters each group once. A
 * reduction must add the ranks in order, so it cannot sum the groups apart. Instead its running
 * result goes along a chain: each group adds its ranks to what the one before has sent. A type that
 * accumulates in a wider one cannot be passed on like that, so it is reduced as on any node. */
#include "collectives/algorithms/hierarchy.h"

#include <chorale/device/detail/tile.h>

#include "lib/names.h"

bool groups_can_chain(const struct call *call)
{
    return call->op != OP_PREMUL_SUM &&
           (!type_is_narrow(call->type) || call->op == CHORALE_MIN || call->op == CHORALE_MAX);
}

/* Adds the steps up to this rank's reduction, which the last group has yet to add. Member i of each
 * group owns the parts whose index is i modulo the group's size. */
static struct step reduce_along_chain(const struct rank_table *table, uint32_t parts,
                                      struct plan *plan)
{
    struct team group = table->levels[0].team, column = table->column;
    bool is_last = column.self + 1 == column.count;
    plan_add_step(plan, &(struct step){.to = side_of_each(group, LANES_UP, SELF_NOTHING),
                                       .parts = {0, 1, parts}});
    struct step step = {.from = side_of_team(table->chain, LANES_UP, SELF_BUFFER),
                        .parts = {group.self, group.count, parts / group.count},
                        .reduces = true,
                        .scales = column.self ? SCALES_ALL_BUT_FIRST : SCALES_ALL,
                        .divides = is_last};
    if (is_last)
        return step;
    step.to = side_of_one(column, column.self + 1, LANES_UP, SELF_NOTHING);
    plan_add_step(plan, &step);
    return (struct step){.parts = step.parts};
}

/* The result goes back along the chain, so each link between groups carries the message once each
 * way. */
static void chain_allreduce(const struct rank_table *table, struct plan *plan)
{
    struct team group = table->levels[0].team, column = table->column;
    struct step step = reduce_along_chain(table, group.count, plan);
    if (!step.reduces)
        step.from = side_of_one(column, column.self + 1, LANES_DOWN, SELF_NOTHING);
    step.to = side_of_team(table->chain, LANES_DOWN, SELF_BUFFER);
    plan_add_step(plan, &step);
    plan_add_step(plan, &(struct step){.from = side_of_each(group, LANES_DOWN, SELF_NOTHING),
                                       .parts = {0, 1, group.count}});
}

static void chain_reduce_scatter(const struct rank_table *table, struct plan *plan)
{
    struct team column = table->column;
    struct step step = reduce_along_chain(table, table->size, plan);
    if (step.reduces)
        step.to = side_of_each(column, LANES_DOWN, SELF_BUFFER);
    else
        step =
            (struct step){.from = side_of_one(column, column.count - 1, LANES_DOWN, SELF_NOTHING),
                          .parts = {table->rank, 0, 1}};
    plan_add_step(plan, &step);
}

static void chain_reduce(const struct rank_table *table, uint32_t root, struct plan *plan)
{
    uint32_t members = table->levels[0].team.count, first_owner = table->size - members;
    struct step step = reduce_along_chain(table, members, plan);
    step.to = side_of_one(team_of_all(table), root, LANES_DOWN, SELF_BUFFER);
    if (step.reduces)
        plan_add_step(plan, &step);
    struct team owners = {first_owner, members, table->rank - first_owner, false};
    if (table->rank == root)
        plan_add_step(plan, &(struct step){.from = side_of_each(owners, LANES_DOWN, SELF_NOTHING),
                                           .parts = {0, 1, members}});
}

static void reduce_flat_and_gather_by_groups(const struct rank_table *table, struct plan *plan)
{
    struct hierarchy hierarchy;
    hierarchy_start_by_rank(table, plan, &hierarchy);
    plan_add_step(plan,
                  &(struct step){.to = side_of_each(team_of_all(table), LANES_UP, SELF_NOTHING),
                                 .parts = hierarchy.parts[0]});
    hierarchy_down(&hierarchy,
                   (struct step){.from = side_of_team(team_of_all(table), LANES_UP, SELF_BUFFER),
                                 .parts = hierarchy.parts[hierarchy.levels],
                                 .reduces = true,
                                 .scales = SCALES_ALL,
                                 .divides = true},
                   hierarchy.levels);
}

bool groups_suit(const struct call *call)
{
    enum collective collective = call->collective;
    return collective == ALLREDUCE || collective == ALLGATHER || collective == BROADCAST ||
           ((collective == REDUCE || collective == REDUCE_SCATTER) && groups_can_chain(call));
}

void plan_by_groups(const struct planner *planner, const struct call *call, struct plan *plan)
{
    const struct rank_table *table = &planner->rank_table;
    bool chains = collective_traits[call->collective].reduces && groups_can_chain(call);
    if (call->collective == ALLREDUCE || call->collective == REDUCE)
        plan->part_bytes = chorale_tile_stride(plan->message_bytes,
                                               chains ? table->levels[0].team.count : table->size);
    if (call->collective == ALLGATHER)
        plan_allgather(planner, call, plan);
    else if (call->collective == BROADCAST)
        plan_broadcast(planner, call, plan);
    else if (call->collective == REDUCE)
        chain_reduce(table, call->root, plan);
    else if (call->collective == REDUCE_SCATTER)
        chain_reduce_scatter(table, plan);
    else if (chains)
        chain_allreduce(table, plan);
    else
        reduce_flat_and_gather_by_groups(table, plan);
    plan->is_round_trip = true;
    plan->is_by_level = plan->gathers_output = false;
}
